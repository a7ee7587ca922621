//! Where a stack begins, and why it ends.

use std::ops::Range;

use unspool_capture::{JitNames, StackEnd};

use crate::event::{Moment, RawStack, UserStack};
use crate::processes::{Life, Memory, Process};

/// The most frames in a row that the preloaded library has, or an allocator within it.
const MAX_OWN_FRAMES: usize = 8;

/// The true reason, where the walker cannot know it. `is_lone` says that it found one frame.
#[inline]
pub(super) fn judge(
    end: StackEnd,
    raw: &RawStack<'_>,
    process: &Process,
    is_lone: bool,
) -> StackEnd {
    use StackEnd::*;
    let is_glimpse = matches!(raw.user, UserStack::Glimpse(_));
    match end {
        // It is in `clone`, where the tables cannot say that it is the child.
        _ if is_lone && raw.moment == Moment::Newborn => Whole,
        // A link register of 0 is no root, and the file is not to blame for a register that is unknown.
        Whole if is_glimpse && is_lone => WaitNotSeen,
        NoUnwindInfo | BadUnwindInfo | StackNotReadable | OtherStack if is_glimpse => WaitNotSeen,
        NoMapping if process.life == Life::Starting && !raw.moment.is_in_user_mode() => NoUserStack,
        NoMapping if process.memory.has_lost() => MappingsLost,
        _ => end,
    }
}

/// Has a stack start at the call of the preloaded library, and returns its length.
#[inline]
pub(super) fn drop_own_frames(memory: &Memory, frames: &mut [u64]) -> usize {
    let file_at = |depth: usize| Some(&memory.placement_at(*frames.get(depth)?)?.range);
    let Some(library) = file_at(0) else {
        return frames.len();
    };
    let from = |depth: usize| frames.iter().skip(depth).take(MAX_OWN_FRAMES);
    let run = |depth, file: &Range<u64>| from(depth).take_while(|it| file.contains(it)).count();
    let mut own = run(0, library);
    // An allocator's function that the library has called may have called it in turn.
    if from(own).any(|it| library.contains(it)) {
        let inner = own + file_at(own).map_or(0, |allocator| run(own, allocator));
        own = Some(run(inner, library))
            .filter(|&outer| outer > 0)
            .map_or(own, |outer| inner + outer);
    }
    drop_innermost(frames, own)
}

/// Returns the length of what is left.
#[inline]
pub(super) fn drop_innermost(frames: &mut [u64], count: usize) -> usize {
    frames.copy_within(count.., 0);
    // A stack's first address is looked up as it is.
    frames[0] -= u64::from((1..JitNames::FIRST_ADDRESS).contains(&frames[0]));
    frames.len() - count
}

//! The unwinder's side: putting a poll's frames into a sample.

use unspool_capture::Lack;

use crate::Cause;
use crate::polling::{GROUP_END, History, PERIOD, Poll};
use crate::python::placing::Placer;

/// The start of a stack that was cut off is no further than this from its end. If that shows no Python,
/// the distance must rule out another thread's stack.
const MAX_UNSEEN: u64 = 4 << 20;
const MAX_UNSEEN_IF_UNSURE: u64 = 96 << 10;

/// Adds the frames of the poll that a sample gets, and says what the sample lacks. `seam` stands
/// between frames of two moments.
pub fn place(history: &History, mut placer: Placer<'_, '_>, seam: u64) -> Option<Lack> {
    if history.is_unreadable {
        return Some(Lack::NoAccess);
    }
    let (sample, is_wait) = (placer.sample, placer.sample.cause == Cause::Wait);
    // A wait is sampled as it ends.
    let time = placer
        .out
        .time
        .saturating_sub(u64::from(is_wait) * 2 * PERIOD);
    let (count, pointers) = (sample.frames.len(), sample.stack_pointers);
    let is_call = |placer: &Placer<'_, '_>, depth| placer.interpreter.is_at(sample, depth);
    let unseen = match (sample.is_whole, (0..count).any(|it| is_call(&placer, it))) {
        (true, _) => 0,
        (_, true) => MAX_UNSEEN,
        _ => MAX_UNSEEN_IF_UNSURE,
    };
    let anchors = |depth: usize| match depth + 1 == count {
        true => pointers[depth]..pointers[depth].saturating_add(unseen),
        false => pointers[depth]..pointers[depth + 1],
    };
    // A thread that ran at a tick may be asleep at the next poll, and that says nothing of the tick.
    let fits = |it: &Poll| it.distance(time) == 0 || it.is_active != is_wait;
    let poll_at = |depth| Some((depth, history.nearest(anchors(depth), time, &fits)?));
    let depths = (0..count.min(pointers.len())).filter(|&it| pointers[it] != 0);
    let found = depths
        .filter_map(poll_at)
        .min_by_key(|it| it.1.distance(time));

    let Some((outermost, poll)) = found else {
        placer.place(None);
        return None;
    };
    let calls = (0..=outermost).filter(|&it| is_call(&placer, it)).count();
    let groups = poll.frames.iter().filter(|&&it| it == GROUP_END).count();
    let is_cut = outermost + 1 == count;
    let is_same = (poll.from..poll.until).contains(&time)
        && !poll.is_torn
        && (groups == calls || is_cut && groups > calls);
    // Groups and calls are paired from the end of the stack that is known.
    let (spare_calls, mut spare_groups) = match is_cut {
        true => (0, 0),
        false => (calls.saturating_sub(groups), groups.saturating_sub(calls)),
    };
    let end = outermost + usize::from(is_cut);
    let call_from = |placer: &Placer<'_, '_>, first, skipped| {
        (first..=outermost)
            .filter(|&it| is_call(placer, it))
            .nth(skipped)
    };
    let mut depth = call_from(&placer, 0, spare_calls).unwrap_or(end);
    if !is_same && depth > 0 {
        placer.out.insert(depth, seam);
    }
    if poll.is_torn {
        placer.mark(depth);
    }
    let mut is_past_end = false;
    for &frame in &poll.frames {
        if depth == count && !std::mem::replace(&mut is_past_end, true) {
            placer.insert(depth, placer.gaps[1], 0);
        }
        match frame {
            GROUP_END if spare_groups > 0 => spare_groups -= 1,
            GROUP_END => depth = call_from(&placer, depth + 1, 0).unwrap_or(end),
            _ => history
                .addresses
                .get(frame as usize)
                .into_iter()
                .for_each(|&it| placer.out.insert(depth, it)),
        }
    }
    placer.place_from(outermost + 1);
    Some(Lack::ReadApart)
}

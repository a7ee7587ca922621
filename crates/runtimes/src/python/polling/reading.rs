//! Reading the frames of a thread that goes on running.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use unspool_capture::MAX_ADDRESSES;

use crate::bytes::number;
use crate::memory::{Circle, Memory, linked};
use crate::python::heap::{PyHeap, is_pointer};
use crate::python::probe::MAX_STATE;

/// From 3.11 on frames follow one another, and are read in pieces of this size.
const PIECE: u64 = 4096;
/// How often the frames before the moment are read, until they come to an end.
const TRIES: usize = 4;
const FRAME_SIZE: usize = 112;
/// `f_state` in 3.10, and its value for a frame on a stack.
const RUN_STATE: usize = 108;
const EXECUTING: u8 = 0;

#[derive(Clone)]
pub struct RawFrame {
    pub address: u64,
    pub code: u64,
    pub instruction: u64,
    pub bytes: [u8; FRAME_SIZE],
}

impl RawFrame {
    pub fn place(&self) -> (u64, u64, u64) {
        (self.address, self.code, self.instruction)
    }
}

/// Each piece as it was at its first use. The frames that share one are seen at one moment.
#[derive(Clone)]
struct Snapshot<'a> {
    heap: &'a PyHeap<'a>,
    state: u64,
    /// In the order of their first use, which is from the innermost frame outwards.
    pieces: IndexMap<u64, Vec<u8>, FxBuildHasher>,
}

impl Snapshot<'_> {
    fn frame(&mut self, address: u64) -> Option<RawFrame> {
        let size = if self.heap.version.minor == 10 {
            8
        } else {
            PIECE
        };
        let memory = self.heap.memory;
        let read = |&start: &u64| memory.some_bytes(start, size as usize + FRAME_SIZE);
        let piece = self
            .pieces
            .entry(address & !(size - 1))
            .or_insert_with_key(read);
        let (mut bytes, rest) = ([0; FRAME_SIZE], piece.get((address % size) as usize..)?);
        let length = rest.len().min(FRAME_SIZE);
        bytes[..length].copy_from_slice(&rest[..length]);
        let layout = &self.heap.version.layout;
        Some(RawFrame {
            address,
            code: number(&bytes, layout.code, 8)?,
            instruction: number(&bytes, layout.instruction, 8)?,
            bytes,
        })
    }

    /// Outermost first, if they come to an end.
    fn chain(&mut self, mut next: u64) -> Option<Vec<RawFrame>> {
        let (mut frames, mut circle) = (Vec::new(), Circle::default());
        // From 3.15 on, the last frame lies in the thread's state.
        while next != 0 && next.wrapping_sub(self.state) >= MAX_STATE {
            (is_pointer(next) && frames.len() < MAX_ADDRESSES && !circle.closes_at(next))
                .then_some(())?;
            let frame = self.frame(next)?;
            next = number(&frame.bytes, self.heap.version.layout.previous, 8)?;
            frames.push(frame);
        }
        frames.reverse();
        // In 3.10 a frame that has returned loses its caller, and would pass for the outermost.
        let has_returned =
            |it: &RawFrame| self.heap.version.minor == 10 && it.bytes[RUN_STATE] != EXECUTING;
        (!frames.first().is_some_and(has_returned)).then_some(frames)
    }
}

/// The innermost frame of the thread that has this state.
fn current(heap: &PyHeap<'_>, state: u64) -> Option<u64> {
    let layout = &heap.version.layout;
    let holder = match layout.current_frame {
        ..16 => heap.memory.word(state, layout.cframe)?,
        _ => state,
    };
    heap.memory.word(holder, layout.current_frame)
}

/// The frames that a thread had at one moment, outermost first, and whether that is all of them.
///
/// They are read before that moment and after it. A frame counts if its caller was the same both times:
/// it was then there too, or that caller has just made it.
pub fn frames(heap: &PyHeap<'_>, state: u64) -> Option<(Vec<RawFrame>, bool)> {
    let pieces = IndexMap::default();
    let mut before = Snapshot {
        heap,
        state,
        pieces,
    };
    let earlier = (0..TRIES).find_map(|_| {
        before.pieces.clear();
        before.chain(current(heap, state)?)
    });
    let mut after = before.clone();
    // The innermost frames change the soonest, so their reads are the closest to the moment.
    let reread = |(&start, bytes): (&u64, &mut Vec<u8>)| drop(heap.memory.read_at(bytes, start));
    if heap.version.minor == 10 {
        after.pieces.clear();
        let address = current(heap, state)?;
        before.pieces.swap_remove(&address);
        before.frame(address);
    } else {
        before.pieces.iter_mut().rev().for_each(reread);
    }
    let innermost = current(heap, state)?;
    after.pieces.iter_mut().for_each(reread);
    let [last, first] = [&mut after, &mut before].map(|it| it.chain(innermost));
    let is_whole = last.is_some();
    let mut frames = last.unwrap_or_default();
    let pairs = first
        .as_ref()
        .or(earlier.as_ref())
        .into_iter()
        .flatten()
        .zip(&frames);
    let same = pairs
        .take_while(|(a, b)| (a.address, a.code) == (b.address, b.code))
        .count();
    let is_all = is_whole && same + 1 >= frames.len();
    frames.truncate(same + usize::from(is_all));
    if !is_all && let Some(mut callers) = earlier {
        // A frame that is still at the same call has not returned.
        let stays = |it: &&RawFrame| {
            after
                .frame(it.address)
                .is_some_and(|now| now.place() == it.place())
        };
        callers.truncate(callers.iter().take_while(stays).count());
        frames = std::cmp::max_by_key(callers, frames, Vec::len);
    }
    Some((frames, is_all))
}

/// Before 3.12, the outermost of the records that calls of the interpreter have on the native stack.
pub fn outermost_record(heap: &PyHeap<'_>, state: u64) -> Option<u64> {
    let (memory, layout) = (heap.memory, &heap.version.layout);
    let next = |it| memory.word(it, layout.cframe_previous);
    let is_end = |it: u64| it.wrapping_sub(state) < MAX_STATE;
    // A record that is gone leads astray, and not to the one in the thread's state.
    (0..TRIES).find_map(|_| {
        let all = Vec::from_iter(linked(
            memory.word(state, layout.cframe),
            MAX_ADDRESSES,
            next,
        ));
        all.array_windows()
            .find(|&&[_, outer]| is_end(outer))
            .map(|it| it[0])
    })
}

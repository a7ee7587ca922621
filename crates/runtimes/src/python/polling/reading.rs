//! Reading the frames of a thread that goes on running.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use unspool_capture::MAX_ADDRESSES;

use crate::bytes::number;
use crate::memory::{Memory, linked};
use crate::python::heap::{PyHeap, is_pointer};
use crate::python::probe::MAX_STATE;

const PAGE: u64 = 4096;
const FRAME_SIZE: usize = 112;

#[derive(Clone)]
pub struct RawFrame {
    pub address: u64,
    pub code: u64,
    pub instruction: u64,
    pub bytes: [u8; FRAME_SIZE],
}

/// Each page as it was at its first use. Most frames share one, so they are seen at one moment.
struct Snapshot<'a> {
    heap: &'a PyHeap<'a>,
    state: u64,
    pages: FxHashMap<u64, Vec<u8>>,
}

impl Snapshot<'_> {
    fn frame(&mut self, address: u64) -> Option<RawFrame> {
        let page = match self.pages.entry(address & !(PAGE - 1)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let bytes = self
                    .heap
                    .memory
                    .some_bytes(*new.key(), PAGE as usize + FRAME_SIZE);
                new.insert(bytes)
            }
        };
        let (mut bytes, rest) = ([0; FRAME_SIZE], page.get((address % PAGE) as usize..)?);
        bytes
            .iter_mut()
            .zip(rest)
            .for_each(|(to, from)| *to = *from);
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
        let mut frames = Vec::new();
        // From 3.15 on, the last frame lies in the thread's state.
        while next != 0 && next.wrapping_sub(self.state) >= MAX_STATE {
            (is_pointer(next) && frames.len() < MAX_ADDRESSES).then_some(())?;
            let frame = self.frame(next)?;
            next = number(&frame.bytes, self.heap.version.layout.previous, 8)?;
            frames.push(frame);
        }
        frames.reverse();
        Some(frames)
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
    let [mut before, mut after] = [(); 2].map(|()| Snapshot {
        heap,
        state,
        pages: FxHashMap::default(),
    });
    let earlier = before.chain(current(heap, state)?);
    // The innermost frames change the soonest, so their reads are the closest to the moment.
    let page = current(heap, state)? & !(PAGE - 1);
    before.pages.remove(&page);
    before.frame(page);
    let innermost = current(heap, state)?;
    let (last, first) = (after.chain(innermost), before.chain(innermost));
    let is_whole = last.is_some();
    let mut frames = last
        .or_else(|| after.chain(current(heap, state)?))
        .unwrap_or_default();
    let pairs = first.or(earlier).into_iter().flatten().zip(&frames);
    let same = pairs
        .take_while(|(a, b)| (a.address, a.code) == (b.address, b.code))
        .count();
    let is_all = is_whole && same + 1 >= frames.len();
    frames.truncate(same + usize::from(is_all));
    Some((frames, is_all))
}

/// Before 3.12, the outermost of the records that calls of the interpreter have on the native stack.
pub fn outermost_record(heap: &PyHeap<'_>, state: u64) -> Option<u64> {
    let (memory, layout) = (heap.memory, &heap.version.layout);
    let next = |it| memory.word(it, layout.cframe_previous);
    let all = linked(memory.word(state, layout.cframe), MAX_ADDRESSES, next);
    all.take_while(|it| it.wrapping_sub(state) >= MAX_STATE)
        .last()
}

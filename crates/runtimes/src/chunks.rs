//! Counting the chunks that glibc's allocator has given out, by a walk over its heaps from outside.
//!
//! Each chunk starts with the size of the one before it, if that is free, and its own. The program runs on meanwhile,
//! so a walk counts only if all of those agree and it ends where its heap does.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use unspool_capture::census::{CLASSES, class};

use crate::memory::Memory;

/// The flags in a chunk's size.
const PREVIOUS_IN_USE: u64 = 1;
const FOREIGN: u64 = 2 | 8;
const FLAGS: u64 = 15;
/// The least chunk. The heap of a thread may end in smaller ones.
const LEAST: u64 = 32;
const PAGE: u64 = 4096;
/// The heap of a thread starts at a multiple of this, and is no larger.
const THREAD_HEAP: u64 = 64 << 20;
/// So much is read at once. The first chunk is in the first piece, after an arena or the variables of the main thread.
const PIECE: usize = 64 << 10;
/// The most words that are tried for the first chunk's size.
const MAX_STARTS: usize = 8;
/// The most places at which a thread's heap is sought, and the most bytes that a census reads.
const MAX_PLACES: usize = 1 << 12;
const MAX_READ: u64 = 16 << 30;

/// The bytes in use, with the chunks that the allocator only keeps at hand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally {
    /// Of all sizes.
    pub all: u64,
    /// By [class].
    pub classes: [u64; CLASSES],
}

struct Walker<'a> {
    memory: &'a dyn FileExt,
    /// What was read last, and from where.
    piece: Vec<u8>,
    start: u64,
    read: u64,
}

impl Walker<'_> {
    fn load(&mut self, address: u64) {
        self.read += PIECE as u64;
        self.start = address;
        self.piece = match self.read <= MAX_READ {
            true => self.memory.some_bytes(address, PIECE),
            false => Vec::new(),
        };
    }

    fn loaded(&self, address: u64) -> Option<[u64; 2]> {
        let rest = self
            .piece
            .get(address.checked_sub(self.start)? as usize..)?;
        Some(rest.as_chunks().0.first_chunk()?.map(u64::from_le_bytes))
    }

    fn header(&mut self, address: u64) -> Option<[u64; 2]> {
        self.loaded(address).or_else(|| {
            self.load(address);
            self.loaded(address)
        })
    }

    /// Adds the chunks from this one on.
    fn walk(&mut self, mut at: u64, end: u64, mut tally: Tally) -> Option<Tally> {
        let mut last = 0;
        loop {
            let [before, word] = self.header(at)?;
            let size = word & !FLAGS;
            if word & PREVIOUS_IN_USE != 0 {
                tally.all = tally.all.saturating_add(last);
                class(last).inspect(|&it| tally.classes[it] += last);
            } else if before != last {
                return None;
            }
            if size < LEAST || word & FOREIGN != 0 {
                return (end.saturating_sub(at) <= LEAST).then_some(tally);
            }
            (at, last) = (at.checked_add(size)?, size);
            // The last chunk is free, and may have grown since the heap's end was read.
            if at >= end {
                return (at.is_multiple_of(PAGE) && at - end <= THREAD_HEAP).then_some(tally);
            }
        }
    }

    fn add(&mut self, heap: Range<u64>, tally: &Tally) -> Option<Tally> {
        self.load(heap.start);
        let length = heap.end.saturating_sub(heap.start);
        let may_be_first = |&at: &u64| {
            self.loaded(at).is_some_and(|[_, word]| {
                word & (PREVIOUS_IN_USE | FOREIGN) == PREVIOUS_IN_USE
                    && (LEAST..=length).contains(&(word & !FLAGS))
            })
        };
        let places = heap.clone().take(PIECE).step_by(16);
        let starts = Vec::from_iter(places.filter(may_be_first).take(MAX_STARTS));
        starts.into_iter().find_map(|start| {
            self.load(start);
            self.walk(start, heap.end, tally.clone())
        })
    }

    /// The heap of a thread that starts here, if one does.
    fn thread_heap(&self, start: u64) -> Option<Range<u64>> {
        let [arena, previous, size, writable] = self.memory.words(start)?;
        let is_heap = (LEAST..=2 * LEAST).contains(&(arena % THREAD_HEAP))
            && previous % THREAD_HEAP == 0
            && (size | writable) % PAGE == 0
            && (1..=writable).contains(&size)
            && writable <= THREAD_HEAP;
        Some(start..start.checked_add(size)?).filter(|_| is_heap)
    }
}

/// Counts the heap at the program's break, and those of threads in these anonymous mappings.
/// None if one is not glibc's, or has changed at the wrong moment.
pub fn count(
    memory: &dyn FileExt,
    at_break: Option<Range<u64>>,
    anonymous: impl Iterator<Item = Range<u64>>,
) -> Option<Tally> {
    let mut walker = Walker {
        memory,
        piece: Vec::new(),
        start: 0,
        read: 0,
    };
    let empty = Tally {
        all: 0,
        classes: [0; CLASSES],
    };
    let mut tally = at_break.map_or(Some(empty.clone()), |it| walker.add(it, &empty))?;
    let places =
        anonymous.flat_map(|it| it.start.div_ceil(THREAD_HEAP)..it.end.div_ceil(THREAD_HEAP));
    let places = Vec::from_iter(places.take(MAX_PLACES + 1));
    (places.len() <= MAX_PLACES).then_some(())?;
    for place in places {
        if let Some(heap) = walker.thread_heap(place * THREAD_HEAP) {
            tally = walker.add(heap, &tally)?;
        }
    }
    (tally.all > 0).then_some(tally)
}

//! The frames of a thread's last stack, which its next one mostly shares.
//!
//! A trail is only a nearer copy of rules that the cache has given. With the rule at hand before
//! the return address has been read, the reads of a stack overlap.

use crate::rule::Rule;

/// A deeper stack leaves a trail of its innermost frames only.
const MAX_MARKS: usize = 512;
/// How many threads' trails are kept.
const TRAILS: usize = 64;
/// Addresses this close are taken to be in one thread's stack.
const STACK_BITS: u32 = 20;

/// A frame that was passed by a plain rule.
#[derive(Clone, Copy, Default)]
pub(crate) struct TrailMark {
    pub sp: u64,
    pub pc: u64,
    pub rule: Rule,
}

pub(crate) struct Trail {
    tag: u64,
    /// The serial and the load bias of the file in which a return address was last looked up.
    pub likely_file: (u32, u64),
    /// Innermost first.
    marks: Vec<TrailMark>,
}

impl Trail {
    fn new() -> Self {
        Self {
            tag: 0,
            likely_file: (0, 0),
            marks: Vec::with_capacity(MAX_MARKS),
        }
    }

    #[inline(always)]
    pub fn marks(&self) -> &[TrailMark] {
        &self.marks
    }

    /// Adds as many as fit.
    #[inline(always)]
    pub fn extend(&mut self, marks: &[TrailMark]) {
        match marks.get(..MAX_MARKS - self.marks.len()) {
            Some(first) => self.marks.extend_from_slice(first),
            None => self.marks.extend_from_slice(marks),
        }
    }
}

pub(crate) struct Trails {
    kept: [Trail; TRAILS],
    /// The one that the present walk follows, and the one that it leaves.
    pub last: Trail,
    pub next: Trail,
    /// Where `next` is to be kept.
    slot: usize,
}

impl Trails {
    pub fn new() -> Self {
        Self {
            kept: std::array::from_fn(|_| Trail::new()),
            last: Trail::new(),
            next: Trail::new(),
            slot: 0,
        }
    }

    /// Puts the trail of the last walk away, and takes out the one for a stack.
    #[inline]
    pub fn begin(&mut self, tag: u64, sp: u64) {
        std::mem::swap(&mut self.kept[self.slot], &mut self.next);
        let hash = (tag | sp >> STACK_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.slot = (hash >> (64 - TRAILS.ilog2())) as usize;
        std::mem::swap(&mut self.kept[self.slot], &mut self.last);
        if self.last.tag != tag {
            self.last.marks.clear();
        }
        self.next.marks.clear();
        (self.next.tag, self.next.likely_file) = (tag, self.last.likely_file);
    }

    pub fn forget(&mut self) {
        self.next.marks.clear();
        self.kept.iter_mut().for_each(|trail| trail.marks.clear());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STACK: u64 = 0x7ffc_0000_1000;

    /// Walks `frames` frames, and returns the addresses of the trail that it had.
    fn walk(trails: &mut Trails, tag: u64, frames: u64) -> Vec<u64> {
        trails.begin(tag << 48, STACK);
        let mark = |pc| TrailMark {
            pc: tag * 1000 + pc,
            ..TrailMark::default()
        };
        (0..frames).for_each(|pc| trails.next.extend(&[mark(pc)]));
        trails.last.marks().iter().map(|mark| mark.pc).collect()
    }

    #[test]
    fn a_walk_gets_only_the_last_trail_of_its_own_process() {
        let trails = &mut Trails::new();
        for tag in 1..1000 {
            assert_eq!(walk(trails, tag, 2), []);
            assert_eq!(walk(trails, tag, 600), [tag * 1000, tag * 1000 + 1]);
            let innermost = (tag * 1000..).take(MAX_MARKS);
            assert_eq!(walk(trails, tag, 1), Vec::from_iter(innermost));
        }
        trails.forget();
        assert!((1..1000).rev().all(|tag| walk(trails, tag, 1).is_empty()));
    }
}

//! The frames of a thread's last stack, which its next one mostly shares.
//!
//! A trail is only a hint of where to read, and a nearer copy of rules that the cache has given.
//! With the rule at hand before the return address has been read, the reads of a stack overlap.

use crate::rule::Rule;

/// A deeper stack leaves a trail of its innermost frames only.
const MAX_MARKS: usize = 63;
/// How many threads' trails are kept.
const TRAILS: usize = 64;
/// Addresses this close are taken to be in one thread's stack.
const STACK_BITS: u32 = 20;

/// A frame that was passed by a plain rule.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub sp: u64,
    pub pc: u64,
    pub rule: Rule,
}

/// Marks, innermost first, and then one that no frame matches or passes.
#[derive(Clone)]
pub(crate) struct Trail {
    tag: u64,
    len: usize,
    marks: [Mark; MAX_MARKS + 1],
}

impl Default for Trail {
    fn default() -> Self {
        Self {
            tag: 0,
            len: 0,
            marks: [Mark::default(); _],
        }
    }
}

impl Trail {
    #[inline(always)]
    pub fn marks(&self) -> &[Mark] {
        &self.marks[..self.len.min(MAX_MARKS)]
    }

    #[inline(always)]
    pub fn push(&mut self, mark: Mark) {
        self.marks[self.len.min(MAX_MARKS)] = mark;
        self.len += 1;
    }
}

pub(crate) struct Trails {
    kept: [Box<Trail>; TRAILS],
    pub last: Box<Trail>,
    pub next: Box<Trail>,
    slot: usize,
}

impl Trails {
    pub fn new() -> Self {
        Self {
            kept: std::array::from_fn(|_| Box::default()),
            last: Box::default(),
            next: Box::default(),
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
            self.last.len = 0;
        }
        (self.next.tag, self.next.len) = (tag, 0);
    }

    pub fn forget(&mut self) {
        self.next.len = 0;
        self.kept.iter_mut().for_each(|trail| trail.len = 0);
    }
}

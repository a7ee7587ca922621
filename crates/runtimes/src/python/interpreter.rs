//! Which native frames are calls of the function that runs bytecode.

use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::Walked;

/// That function has a few thousand calls.
const MAX_CALLS: usize = 3584;

pub struct Interpreter {
    code: Range<u64>,
    /// If no symbol gives those addresses: the return addresses of frames that have held an anchor.
    calls: FxHashSet<u64>,
}

impl Interpreter {
    /// The range is empty if it is not known.
    pub fn at(code: Range<u64>) -> Self {
        let room = if code.is_empty() { MAX_CALLS } else { 0 };
        Self {
            calls: FxHashSet::with_capacity_and_hasher(room, Default::default()),
            code,
        }
    }

    pub fn has_symbol(&self) -> bool {
        !self.code.is_empty()
    }

    pub fn is_at(&self, sample: &Walked<'_>, depth: usize) -> bool {
        let (address, back) = (sample.frames[depth], u64::from(depth > 0));
        match self.has_symbol() {
            true => self.code.contains(&address.wrapping_sub(back)),
            false => depth > 0 && self.calls.contains(&address),
        }
    }

    /// Notes that a frame has held an anchor.
    pub fn learn(&mut self, sample: &Walked<'_>, depth: usize) {
        if !self.has_symbol() && sample.is_whole && depth > 0 && self.calls.len() < MAX_CALLS {
            self.calls.insert(sample.frames[depth]);
        }
    }
}

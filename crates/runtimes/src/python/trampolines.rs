//! The code that `-X perf` and `-X perf_jit` put around each call of the interpreter.
//!
//! Each function gets a copy of a few instructions, with a frame of two words and mostly no frame
//! pointer. The copies have pages to themselves, which are known by what calls the interpreter.
//! Through tail calls another JIT's code can seem to do that too, so none counts until a frame of
//! that size has been seen to return into CPython.

use std::ops::Range;

use rustc_hash::FxHashSet;
use unspool_unwind::{CallerFrame, Departure, GeneratedFrame};

use super::interpreter::Interpreter;
use crate::Walked;

const FRAME_SIZE: u64 = 16;
const PAGE_BITS: u32 = 12;
/// With `-X perf_jit`, a page holds about ten functions.
const MAX_PAGES: usize = 1 << 16;
/// The rest of a return address may be a signature.
const ADDRESS_MASK: u64 = (1 << 48) - 1;

#[derive(Default)]
pub struct Trampolines {
    /// CPython's own code.
    callers: Range<u64>,
    pages: FxHashSet<u64>,
    are_proven: bool,
}

impl Trampolines {
    pub fn called_by(callers: Range<u64>) -> Self {
        Self {
            callers,
            ..Self::default()
        }
    }

    pub fn has(&self, address: u64) -> bool {
        self.are_proven && self.may_have(address)
    }

    fn may_have(&self, address: u64) -> bool {
        self.pages.contains(&(address >> PAGE_BITS))
    }

    /// Takes in those of a stack, and says whether that is news. The anchors come innermost first.
    pub fn learn(
        &mut self,
        sample: &Walked<'_>,
        interpreter: &Interpreter,
        anchors: impl Iterator<Item = u64>,
    ) -> bool {
        let Some(is_generated) = sample.is_generated else {
            return false;
        };
        let (before, mut anchors) = ((self.pages.len(), self.are_proven), anchors.peekable());
        let (frames, pointers) = (sample.frames, sample.stack_pointers);
        for (depth, &address) in frames.iter().enumerate().skip(1) {
            if self.may_have(address) {
                let is_from_cpython = |it: &u64| self.callers.contains(it);
                self.are_proven |= frames.get(depth + 1).is_some_and(is_from_cpython)
                    && pointers[depth + 1].wrapping_sub(pointers[depth]) == FRAME_SIZE;
            } else if is_generated(address) && self.pages.len() < MAX_PAGES {
                let callee = pointers[depth - 1]..pointers[depth];
                while anchors.next_if(|&it| it < callee.start).is_some() {}
                let holds_anchor = anchors.peek().is_some_and(|it| callee.contains(it));
                if interpreter.is_at(sample, depth - 1)
                    || (holds_anchor && self.callers.contains(&frames[depth - 1]))
                {
                    self.pages.insert(address >> PAGE_BITS);
                }
            }
        }
        before != (self.pages.len(), self.are_proven)
    }

    pub fn leave(&self, frame: &GeneratedFrame) -> Departure {
        let CallerFrame { pc, sp, fp } = frame.at;
        let has_record = fp == sp;
        // On aarch64 the return address is in its register until the record is made.
        if !self.may_have(pc) || sp == 0 || (cfg!(target_arch = "aarch64") && !has_record) {
            return Departure::NotMine;
        }
        // A stack is aligned to two words at a call, which shows whether the frame is there yet.
        let slot = sp | 8;
        match frame.word(slot).map(|it| it & ADDRESS_MASK) {
            Some(pc) if self.are_proven || self.callers.contains(&pc) => {
                let fp = match has_record {
                    true => frame.word(sp).unwrap_or(0),
                    false => fp,
                };
                let sp = slot.wrapping_add(8);
                Departure::ToNative(CallerFrame { pc, sp, fp })
            }
            None if self.are_proven => Departure::Missing(slot),
            _ => Departure::NotMine,
        }
    }
}

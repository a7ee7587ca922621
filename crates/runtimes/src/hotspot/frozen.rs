//! A virtual thread's frames on the heap.
//!
//! They are laid out as on a stack, but where an interpreter's frame would point into that, it has the
//! distance in words.

use unspool_unwind::{Caller, Generated};

use super::notes::Chunk;
use super::talk::{Step, Where};

/// Where an interpreter's frame has its caller's stack pointer, and its first local variable.
const CALLERS_SP: u64 = 8;
const LOCALS: u64 = 56;

/// One of them. It counts for the frame on the stack that would bring it back.
#[derive(Clone, Copy)]
pub struct Frozen<'a> {
    stack: &'a dyn Generated,
    pc: u64,
    sp: u64,
    /// The word that has its frame pointer, just below its return address.
    link: u64,
    end: u64,
}

impl<'a> Frozen<'a> {
    /// A chunk's innermost, unless the JVM was just changing that.
    pub fn first(stack: &'a dyn Generated, chunk: &Chunk) -> Option<Self> {
        let sp = chunk.frames.start;
        let first = Self::at(stack, sp, sp.wrapping_sub(16), chunk.frames.end);
        first.filter(|it| it.pc == chunk.pc)
    }

    fn at(stack: &'a dyn Generated, sp: u64, link: u64, end: u64) -> Option<Self> {
        let pc = stack.word(link.wrapping_add(8))?;
        Some(Self {
            stack,
            pc,
            sp,
            link,
            end,
        })
    }

    fn follow(&self, base: u64, slot: u64) -> Option<u64> {
        Some(base.wrapping_add(self.stack.word(slot)?.wrapping_mul(8)))
    }

    /// Its caller, or none after the chunk's last. `step` is the one for a frame on a stack.
    pub fn caller(&self, step: Step) -> Option<Option<Self>> {
        let (sp, link, is_last) = match step.sp {
            Where::Sp(size) => {
                let sp = self.sp.wrapping_add_signed(size);
                (sp, sp.wrapping_sub(16), sp.saturating_add(16) >= self.end)
            }
            _ => {
                let fp = self.pointers().fp;
                let place = |below| self.follow(fp, fp.wrapping_sub(below));
                (
                    place(CALLERS_SP)?,
                    fp,
                    place(LOCALS)?.saturating_add(8) >= self.end,
                )
            }
        };
        match is_last {
            true => Some(None),
            false if link > self.link => Self::at(self.stack, sp, link, self.end).map(Some),
            false => None,
        }
    }
}

impl Generated for Frozen<'_> {
    fn depth(&self) -> usize {
        self.stack.depth()
    }

    fn pointers(&self) -> Caller {
        let (pc, sp) = (self.pc, self.sp);
        let fp = self.follow(self.link, self.link).unwrap_or(0);
        Caller { pc, sp, fp }
    }

    fn is_interrupted(&self) -> bool {
        false
    }

    fn register(&self, _number: u16) -> Option<u64> {
        None
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.stack.word(address)
    }
}

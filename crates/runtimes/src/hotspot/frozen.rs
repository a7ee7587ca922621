//! A virtual thread's frames on the heap.
//!
//! They are laid out as on a stack, but where an interpreter's frame would point into that, it has the
//! distance in words.

use unspool_unwind::{CallerFrame, GeneratedFrame};

use super::isa::ISA;
use super::notes::Chunk;
use super::talk::{WayOut, Where};

/// Where an interpreter's frame has its caller's stack pointer, and its first local variable.
const CALLERS_SP: u64 = 8;
const LOCALS: u64 = 56 + 8 * ISA.padding;

/// One of them. It counts for the frame on the stack that would bring it back.
#[derive(Clone, Copy)]
pub struct Frozen<'a> {
    pub frame: GeneratedFrame<'a>,
    /// The word that has its frame pointer, just below its return address.
    link: u64,
    end: u64,
}

impl<'a> Frozen<'a> {
    /// A chunk's innermost, unless the JVM was just changing that.
    pub fn first(stack: &GeneratedFrame<'a>, chunk: &Chunk) -> Option<Self> {
        let sp = chunk.frames.start;
        let first = Self::at(stack, sp, sp.wrapping_sub(16), chunk.frames.end);
        first.filter(|it| it.frame.at.pc == chunk.pc)
    }

    fn at(stack: &GeneratedFrame<'a>, sp: u64, link: u64, end: u64) -> Option<Self> {
        let (pc, fp) = (
            stack.word(link.wrapping_add(8))?,
            follow(stack, link, link).unwrap_or(0),
        );
        let frame = GeneratedFrame {
            at: CallerFrame { pc, sp, fp },
            is_interrupted: false,
            register: &|_| None,
            ..*stack
        };
        Some(Self { frame, link, end })
    }

    /// Its caller, or none after the chunk's last. `step` is the one for a frame on a stack.
    pub fn caller(&self, step: WayOut) -> Option<Option<Self>> {
        let (sp, link, is_last) = match step.sp {
            Where::Sp(size) => {
                let sp = self.frame.at.sp.wrapping_add_signed(size);
                (sp, sp.wrapping_sub(16), sp.saturating_add(16) >= self.end)
            }
            _ => {
                let fp = self.frame.at.fp;
                let place = |below| follow(&self.frame, fp, fp.wrapping_sub(below));
                let (sp, locals) = (place(CALLERS_SP)?, place(LOCALS)?);
                (sp, fp, locals.saturating_add(8) >= self.end)
            }
        };
        match is_last {
            true => Some(None),
            false if link > self.link => Self::at(&self.frame, sp, link, self.end).map(Some),
            false => None,
        }
    }
}

fn follow(stack: &GeneratedFrame, base: u64, slot: u64) -> Option<u64> {
    Some(base.wrapping_add(stack.word(slot)?.wrapping_mul(8)))
}

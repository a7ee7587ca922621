//! Going on past the end of the copy with the frames that the kernel found.
//!
//! The kernel follows frame pointers blindly. Its next address is a frame's true caller only if
//! the record that it came from is that frame's own, so that is proved for each frame in turn.

use std::convert::Infallible;

use super::{CpuFrame, End, Halt, OrHalt, Walk, locate};
use crate::arch::Isa;
use crate::rule::{Rule, RuleKind};
use crate::space::{AddressSpace, Place};
use crate::tables::CfiCoverage;

impl<A: Isa, S: AddressSpace> Walk<'_, A, S> {
    /// `frame` has been written, and has its record at its frame pointer, outside the copy.
    /// `end` is why the stack stops unless the chain leads to the outermost frame.
    #[inline(never)]
    pub(super) fn continue_by_chain(
        &mut self,
        frames: &mut [u64],
        frame: &CpuFrame,
        end: End,
    ) -> Halt<S::Pending> {
        let Err(halt) = self.follow_chain(frames, *frame, end);
        halt
    }

    fn chain_address(&self, index: usize) -> Option<u64> {
        Some(self.unsigned(u64::from_le_bytes(*self.snapshot.chain.get(index)?)))
    }

    /// The index of the address that the kernel read from the record at `wanted`, provided that
    /// it agrees with the copy all the way there.
    fn index_in_chain(&self, wanted: u64) -> Option<usize> {
        let mut record = self.first.fp;
        for index in 1..self.snapshot.chain.len() {
            if record == wanted {
                return Some(index);
            }
            let copied = self.unsigned(self.word(record.wrapping_add(A::WORD))?);
            record = self
                .word(record)
                .filter(|_| Some(copied) == self.chain_address(index))?;
        }
        None
    }

    fn follow_chain(
        &mut self,
        frames: &mut [u64],
        mut frame: CpuFrame,
        end: End,
    ) -> OrHalt<Infallible, S> {
        use RuleKind::{Generated, StackSwitch, Uncovered};
        let is_guessed = |rule: Rule| matches!(rule.kind, Uncovered | Generated | StackSwitch);
        let mut index = self.index_in_chain(frame.fp).ok_or(end)?;
        let mut rule = self.rule(&frame)?.ok_or(end)?;
        loop {
            let caller = CpuFrame::returning_to(self.chain_address(index).ok_or(end)?, 0, 0);
            if is_guessed(rule) && self.check_record(&frame, rule, caller)?.is_none() {
                return Err(end.into());
            }
            (frame, index) = (caller, index + 1);
            rule = self.rule(&frame)?.ok_or(end)?;
            self.push(frames, &frame)?;
            let goes_on = match rule.kind {
                RuleKind::Outermost => return Err(End::Whole.into()),
                RuleKind::FromSp | RuleKind::FromFp => self.keeps_frame_record(&frame, rule)?,
                RuleKind::Go => rule.offset > 0 && A::WORD == 8,
                _ => is_guessed(rule) && self.may_have_record(&frame, rule)?,
            };
            if !goes_on {
                return Err(end.into());
            }
        }
    }

    /// Whether a frame with CFI has its frame pointer at a record of its own.
    pub(super) fn keeps_frame_record(&mut self, frame: &CpuFrame, rule: Rule) -> OrHalt<bool, S> {
        if rule.fp_slot != -1 {
            return Ok(false);
        }
        if rule.kind == RuleKind::FromFp {
            let record = (i64::from(rule.return_slot) - 1) * A::WORD as i64;
            return Ok(i64::from(rule.offset) + record == 0);
        }
        // On aarch64 CFI stays with the stack pointer even when there is a record, so the code decides.
        let pc = frame.instruction();
        let Place::File { image, address } = locate(self.space, pc)? else {
            return Ok(false);
        };
        let (CfiCoverage::Covered(_, fde), Some(_)) = (image.coverage(address), A::LINK) else {
            return Ok(false);
        };
        let ran = address.wrapping_sub(fde.initial_address());
        self.has_prologue(pc.wrapping_sub(ran), ran)
    }
}

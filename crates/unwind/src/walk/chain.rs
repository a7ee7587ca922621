//! Going on past the end of the copy with the frames that the kernel found.
//!
//! The kernel follows frame pointers blindly. Its next address is a frame's true caller only if
//! the record that it came from is that frame's own, so that is proved for each frame in turn.

use std::convert::Infallible;

use super::lookup::MAX_SCAN;
use super::{End, Frame, Halt, Step, Walk};
use crate::arch::Backend;
use crate::rule::{Kind, Rule};
use crate::space::{AddressSpace, Place};
use crate::tables::Coverage;

impl<A: Backend, S: AddressSpace> Walk<'_, A, S> {
    /// `frame` has been written, and has its record at its frame pointer, outside the copy.
    /// `end` is why the stack stops unless the chain leads to the outermost frame.
    #[inline(never)]
    pub(super) fn continue_by_chain(
        &mut self,
        frames: &mut [u64],
        frame: &Frame,
        end: End,
    ) -> Halt<S::Pending> {
        let Err(halt) = self.follow_chain(frames, *frame, end);
        halt
    }

    fn chain_address(&self, index: usize) -> Option<u64> {
        self.snapshot
            .chain
            .get(index)
            .map(|word| self.unsigned(u64::from_le_bytes(*word)))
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
        mut frame: Frame,
        end: End,
    ) -> Step<Infallible, S> {
        let mut index = self.index_in_chain(frame.fp).ok_or(end)?;
        let mut rule = self.rule(&frame)?.ok_or(end)?;
        loop {
            let caller = Frame::returning_to(self.chain_address(index).ok_or(end)?, 0, 0);
            let is_guess = matches!(
                rule.kind,
                Kind::Uncovered | Kind::Generated | Kind::StackSwitch
            );
            if is_guess && !self.owns_record(&frame, rule, caller)? {
                return Err(end.into());
            }
            (frame, index) = (caller, index + 1);
            rule = self.rule(&frame)?.ok_or(end)?;
            self.push(frames, &frame)?;
            let goes_on = match rule.kind {
                Kind::Outermost => return Err(End::Whole.into()),
                Kind::FromSp | Kind::FromFp => self.keeps_frame_record(&frame, rule)?,
                Kind::Go => rule.offset > 0 && A::WORD == 8,
                Kind::Uncovered | Kind::Generated | Kind::StackSwitch => {
                    self.may_have_record(&frame, rule)?
                }
                _ => false,
            };
            if !goes_on {
                return Err(end.into());
            }
        }
    }

    /// Whether a frame with CFI has its frame pointer at a record of its own.
    pub(super) fn keeps_frame_record(&mut self, frame: &Frame, rule: Rule) -> Step<bool, S> {
        if rule.fp_slot != -1 {
            return Ok(false);
        }
        if rule.kind == Kind::FromFp {
            return Ok(
                i64::from(rule.offset) + (i64::from(rule.return_slot) - 1) * A::WORD as i64 == 0,
            );
        }
        // On aarch64 CFI stays with the stack pointer even when there is a record, so the code decides.
        let pc = frame.instruction();
        let Place::File { image, address } = self.space.locate(pc).map_err(Halt::Pending)? else {
            return Ok(false);
        };
        let (Coverage::Covered(_, fde), Some(_)) = (image.coverage(address), A::LINK) else {
            return Ok(false);
        };
        let ran = address.wrapping_sub(fde.initial_address());
        Ok(self.scan(
            pc.wrapping_sub(ran),
            ran.min(MAX_SCAN as u64),
            A::sets_frame_pointer,
        )? == Some(true))
    }
}

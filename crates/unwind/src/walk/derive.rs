//! Frames whose rule comes from their own instructions.

use super::{CpuFrame, Halt, OrHalt, Walk, locate, registers};
use crate::arch::Isa;
use crate::arch::effect::{Base, Relative};
use crate::paths::{Exit, Explorer, FpValue, Outlook};
use crate::rule::{Rule, RuleKind};
use crate::space::{AddressSpace, Place};

/// Compilers keep the stack aligned to this at every call.
const CALL_ALIGNMENT: u64 = 16;
const MAX_START_FRAME: u64 = 96;
const RBX: u16 = 3;

impl<A: Isa, S: AddressSpace> Walk<'_, A, S> {
    pub(super) fn outlook(&mut self, frame: &CpuFrame) -> OrHalt<Outlook, S> {
        let place = locate(self.space, frame.pc)?;
        let (Place::File { image, address }, None) = (place, A::LINK) else {
            return Ok(Outlook::default());
        };
        let key = (image.serial, address);
        let read = |address| {
            let mut code = [0; _];
            let is_read = self.space.read_code(address, &mut code);
            Ok(is_read.map_err(Halt::Pending)?.then_some(code))
        };
        // Most recordings never get here, and are spared the decoder's tables.
        let explorer = self.walker.explorer.get_or_insert_with(Explorer::default);
        explorer.outlook(key, frame.pc, A::WORD, read)
    }

    /// The caller that the code will return to, if a call precedes that address.
    pub(super) fn derive(&mut self, frame: &CpuFrame) -> OrHalt<Option<CpuFrame>, S> {
        let exit = self.outlook(frame)?.exit;
        exit.map_or(Ok(None), |exit| self.leave_by(frame, exit))
    }

    /// The caller of the sample's own frame, if either is in generated code and the instructions show
    /// that the frame pointer is not this frame's. Following that would skip the caller.
    pub(super) fn near_generated(
        &mut self,
        frame: &CpuFrame,
        rule: Rule,
    ) -> OrHalt<Option<CpuFrame>, S> {
        if A::LINK.is_some() || self.depth != 1 {
            return Ok(None);
        }
        let exit = if rule.kind == RuleKind::Generated {
            let Some(code @ [_, ..]) = self.snapshot.collected.map(|it| it.code) else {
                return Ok(None);
            };
            let explorer = self.walker.explorer.get_or_insert_with(Explorer::default);
            let outlook = explorer.outlook_within(code, 0);
            let proved = outlook.exit.filter(|it| it.is_proved);
            proved.or(outlook.before_record)
        } else {
            let mut is_near = false;
            let [second, record] = [frame.sp, frame.fp].map(|it| it.wrapping_add(A::WORD));
            for slot in [frame.sp, second, record] {
                if let Some(address) = self.word(slot) {
                    is_near |= matches!(locate(self.space, address)?, Place::Generated);
                }
            }
            if !is_near {
                return Ok(None);
            }
            let outlook = self.outlook(frame)?;
            let proved = outlook.exit.filter(|it| it.is_proved);
            proved.or(outlook.before_record).or(outlook.by_jump)
        };
        let exit = exit.filter(|it| it.return_slot.0 == Base::Sp);
        exit.map_or(Ok(None), |exit| self.leave_by(frame, exit))
    }

    fn leave_by(&mut self, frame: &CpuFrame, exit: Exit) -> OrHalt<Option<CpuFrame>, S> {
        let at = |(base, offset): Relative| {
            let start = match base {
                Base::Sp => frame.sp,
                Base::Fp => frame.fp,
                // Only the sample's own frame has it. No slot at 0 is plausible.
                Base::Bx => registers::sampled::<A>(self.snapshot, RBX)
                    .filter(|_| self.depth == 1)
                    .unwrap_or(0),
            };
            start.wrapping_add_signed(offset)
        };
        let slot = at(exit.return_slot);
        let top = slot.wrapping_add(A::WORD);
        // Falling from a call that never returns into the next function is off by one word.
        let is_proved = exit.is_proved && frame.interrupted;
        let is_plausible = slot >= frame.sp && (is_proved || top.is_multiple_of(CALL_ALIGNMENT));
        let Some(pc) = self.word(slot).filter(|_| is_plausible) else {
            return Ok(None);
        };
        let fp = match exit.fp {
            FpValue::Address(spot) => at(spot),
            FpValue::Word(spot) => self.word(at(spot)).unwrap_or(0),
            FpValue::Unknown => 0,
        };
        let caller = CpuFrame::returning_to(pc, top, fp);
        if self.site(&caller)?.is_none() {
            return Ok(None);
        }
        if !is_proved {
            self.unproven.get_or_insert(self.depth);
        }
        Ok(Some(caller))
    }

    /// The caller of start-up code that never returns, such as musl's, if the first return address
    /// above its small frame is that of the outermost function.
    pub(super) fn below_outermost(&mut self, frame: &CpuFrame) -> OrHalt<Option<CpuFrame>, S> {
        if A::LINK.is_some() || frame.interrupted || self.outlook(frame)?.exit.is_some() {
            return Ok(None);
        }
        for size in (CALL_ALIGNMENT..=MAX_START_FRAME).step_by(CALL_ALIGNMENT as usize) {
            let top = frame.sp.wrapping_add(size);
            let Some(pc) = self.word(top.wrapping_sub(A::WORD)) else {
                break;
            };
            let caller = CpuFrame::returning_to(pc, top, 0);
            if let Some((rule, _)) = self.site(&caller)? {
                return Ok((rule.kind == RuleKind::Outermost).then_some(caller));
            }
        }
        Ok(None)
    }

    /// For a function that gets its stack pointer back from another register, whether the record at
    /// its frame pointer is its own at this moment.
    pub(super) fn realigned_with_record(&mut self, frame: &CpuFrame) -> OrHalt<Option<bool>, S> {
        let outlook = self.outlook(frame)?;
        let fp = outlook.fp_at_lost_exit.filter(|_| outlook.exit.is_none());
        Ok(fp.map(|fp| fp == FpValue::Word((Base::Fp, 0))))
    }
}

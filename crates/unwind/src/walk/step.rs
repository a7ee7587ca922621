//! From one frame to the next, by a compact rule.

use std::convert::Infallible;

use super::registers::Registers;
use super::{CpuFrame, End, MAX_PLACED, OrHalt, Walk};
use crate::arch::Isa;
use crate::rule::{Rule, RuleKind};
use crate::space::AddressSpace;
use crate::tables::go::GoRole;
use crate::trail::TrailMark;

/// A larger piece was copied for want of a frame's shape.
const LONE_WORD: usize = 8;

impl<A: Isa, S: AddressSpace> Walk<'_, A, S> {
    /// Writes frames until something halts the walk.
    pub(super) fn follow(&mut self, frames: &mut [u64]) -> OrHalt<Infallible, S> {
        let mut frame = self.first;
        if frame.interrupted
            && let Some(pc) = self.lone_frame()?
        {
            frame.pc = pc;
            self.rule(&frame)?.ok_or(End::NoMapping)?;
            self.push(frames, &frame)?;
            return Err(End::Whole.into());
        }
        loop {
            // Code that starts a thread or a coroutine often ends its stack with a null address.
            if frame.pc == 0 && !frame.interrupted {
                return Err(End::Whole.into());
            }
            let rule = self.rule(&frame)?.ok_or(End::NoMapping)?;
            if self.teaches {
                self.space.learn(frame.instruction(), rule.shape::<A>());
            }
            // No call precedes an entry, so the byte before it is another function's.
            frame.pc += u64::from(rule.kind == RuleKind::Entry);
            self.push(frames, &frame)?;
            frame = self.step(frames, &frame, rule)?;
            if self.all_registers.is_none() && !frame.interrupted && frame.sp != 0 {
                self.hurry(frames, &mut frame);
            }
        }
    }

    /// Passes the frames whose rules are cached and plain, which is nearly all of them, and stops
    /// short of any that needs a second thought. It must agree with `by_offsets`.
    #[inline(always)]
    fn hurry(&mut self, frames: &mut [u64], frame: &mut CpuFrame) {
        loop {
            let marks = self.walker.cache.trails.last.marks();
            while marks.get(self.passed).is_some_and(|it| it.sp < frame.sp) {
                self.passed += 1;
            }
            if (marks.get(self.passed)).is_some_and(|it| (it.pc, it.sp) == (frame.pc, frame.sp)) {
                self.retrace(frames, frame);
            }
            let CpuFrame { pc, sp, fp, .. } = *frame;
            let rule = (self.walker.cache).of_process_or_prepare(self.tag, pc.wrapping_sub(1));
            let rule = rule.filter(|it| matches!(it.kind, RuleKind::FromSp | RuleKind::FromFp));
            let (Some(rule), Some(slot)) = (rule, frames.get_mut(self.depth)) else {
                return;
            };
            let base = std::hint::select_unpredictable(rule.kind == RuleKind::FromSp, sp, fp);
            let top = base.wrapping_add_signed(rule.offset.into());
            let (return_slot, fp_slot) = Self::slots(top, rule);
            let saved_fp = self.word(fp_slot).unwrap_or(0);
            let (Some(caller), true) = (self.word(return_slot), top > sp) else {
                return;
            };
            if self.teaches && self.memory.window_size() > LONE_WORD {
                self.space.learn(pc.wrapping_sub(1), rule.shape::<A>());
                self.space.learn_slot(return_slot);
            }
            *slot = pc;
            self.walker.stack_pointers[self.depth % MAX_PLACED] = sp;
            (self.walker.cache.trails.next).extend(&[TrailMark { sp, pc, rule }]);
            self.depth += 1;
            let fp = std::hint::select_unpredictable(rule.fp_slot == 0, fp, saved_fp);
            *frame = CpuFrame::returning_to(self.unsigned(caller), top, fp);
        }
    }

    /// As `hurry`, for the frames that the last stack had in the same places, in half the
    /// instructions. Only their rules are reused: each return address is read from this stack.
    #[inline(never)]
    fn retrace(&mut self, frames: &mut [u64], frame: &mut CpuFrame) {
        let (memory, mask) = (&self.memory, self.unsigned(u64::MAX));
        let largest_piece = if self.teaches { LONE_WORD } else { usize::MAX };
        let trails = &mut self.walker.cache.trails;
        let marks = &trails.last.marks()[self.passed..];
        let places = (self.walker.stack_pointers.get_mut(self.depth..)).unwrap_or_default();
        let slots = frames[self.depth..].iter_mut().zip(places);
        let (mut pc, mut sp, mut count) = (frame.pc, frame.sp, 0);
        // Few frames need the frame pointer, so it is read only then, from where it was last saved.
        let mut saved_at = None;
        let fp = |saved_at| match saved_at {
            Some(slot) => memory.word::<A>(slot).unwrap_or(0),
            None => frame.fp,
        };
        for (mark, (slot, place)) in marks.iter().zip(slots) {
            if mark.pc != pc || mark.sp != sp {
                break;
            }
            let base = match mark.rule.kind {
                RuleKind::FromSp => sp,
                _ => fp(saved_at),
            };
            let top = base.wrapping_add_signed(mark.rule.offset.into());
            let (return_slot, fp_slot) = Self::slots(top, mark.rule);
            let Some(caller) = memory.word::<A>(return_slot) else {
                break;
            };
            if top <= sp || memory.window_size() > largest_piece {
                break;
            }
            (*slot, *place, count) = (pc, sp, count + 1);
            (pc, sp) = (caller & mask, top);
            if mark.rule.fp_slot != 0 {
                saved_at = Some(fp_slot);
            }
        }
        trails.next.extend(&marks[..count]);
        (self.passed, self.depth) = (self.passed + count, self.depth + count);
        *frame = CpuFrame::returning_to(pc, sp, fp(saved_at));
    }

    #[inline(always)]
    fn slots(top: u64, rule: Rule) -> (u64, u64) {
        // On x86 the return address is nearly always just below the top, but not in every rule.
        let return_slot = top.wrapping_add_signed(i64::from(rule.return_slot) * A::WORD as i64);
        let fp_slot = return_slot.wrapping_add_signed(i64::from(rule.fp_slot) * A::WORD as i64);
        (return_slot, fp_slot)
    }

    fn step(&mut self, frames: &mut [u64], frame: &CpuFrame, rule: Rule) -> OrHalt<CpuFrame, S> {
        let restores_all = self.all_registers.is_some();
        let caller = match rule.kind {
            RuleKind::FromSp | RuleKind::FromFp => {
                let caller = self.by_offsets(frames, frame, rule)?;
                if restores_all && frame.sp != 0 {
                    return self.interpret(frame);
                }
                caller
            }
            RuleKind::Link if restores_all => return self.interpret(frame),
            RuleKind::Link => self.by_link(frame, rule)?,
            RuleKind::Throwing if self.is_entering_handler(frame)? => {
                self.while_entering_handler(frame)?
            }
            RuleKind::Swapping => return Err(End::OtherStack.into()),
            RuleKind::Complex | RuleKind::Throwing => return self.interpret(frame),
            RuleKind::Sigreturn => return self.leave_signal_frame(frame),
            RuleKind::Go | RuleKind::GoInjected => {
                self.has_left_goroutine |= rule.fp_slot == GoRole::Reschedules as i8;
                self.by_go_table(frames, frame, rule)?
            }
            RuleKind::StackSwitch => match self.across_go_switch(frames, frame, rule)? {
                Some(caller) => caller,
                None => self.guess(frames, frame, rule)?,
            },
            RuleKind::Generated | RuleKind::Uncovered | RuleKind::Frameless => {
                self.without_tables(frames, frame, rule)?
            }
            RuleKind::Outermost | RuleKind::Entry => return Err(End::Whole.into()),
            RuleKind::Unavailable => return Err(End::FileNotAvailable.into()),
            RuleKind::Corrupt => return Err(End::BadUnwindInfo.into()),
        };
        if restores_all {
            self.all_registers = Some(Registers::of_frame::<A>(&caller));
        }
        Ok(caller)
    }

    fn by_offsets(
        &mut self,
        frames: &mut [u64],
        frame: &CpuFrame,
        rule: Rule,
    ) -> OrHalt<CpuFrame, S> {
        let (_, fp_from_top) = Self::slots(0, rule);
        let top = match rule.kind {
            RuleKind::FromFp if frame.fp != 0 => frame.fp.wrapping_add_signed(rule.offset.into()),
            RuleKind::FromSp if frame.sp != 0 => frame.sp.wrapping_add_signed(rule.offset.into()),
            // On aarch64 a frame pointer does not tell where its caller's frame starts, but the
            // caller's own frame pointer tells where that ends.
            RuleKind::FromSp if self.keeps_frame_record(frame, rule)? => {
                frame.fp.wrapping_sub(fp_from_top)
            }
            _ => return Err(End::NoUnwindInfo.into()),
        };
        let (return_slot, fp_slot) = Self::slots(top, rule);
        if top <= frame.sp && !self.switched_stacks {
            return Err(End::BadUnwindInfo.into());
        }
        let has_record = rule.fp_slot == -1 && fp_slot == frame.fp;
        let caller = self.caller_in(return_slot, has_record, frames, frame)?;
        let fp = match rule.fp_slot {
            0 => frame.fp,
            // Compilers leave the rule standing after an epilogue has popped the register.
            _ if frame.interrupted && fp_slot < frame.sp => frame.fp,
            _ => self.word(fp_slot).unwrap_or(0),
        };
        Ok(CpuFrame::returning_to(self.unsigned(caller), top, fp))
    }

    /// Where the copy lacks the slot, a frame with a record goes on by the kernel's chain.
    #[inline(always)]
    fn caller_in(
        &mut self,
        slot: u64,
        has_record: bool,
        frames: &mut [u64],
        frame: &CpuFrame,
    ) -> OrHalt<u64, S> {
        let caller = self
            .word(slot)
            .ok_or_else(|| match self.why_missing(slot) {
                end if has_record => self.continue_by_chain(frames, frame, end),
                end => end.into(),
            })?;
        if self.teaches {
            self.space.learn_slot(slot);
        }
        Ok(caller)
    }

    fn by_link(&self, frame: &CpuFrame, rule: Rule) -> OrHalt<CpuFrame, S> {
        if !frame.interrupted || rule.offset < 0 {
            return Err(End::BadUnwindInfo.into());
        }
        let top = frame.sp.wrapping_add_signed(rule.offset.into());
        let caller = self.unsigned(frame.link);
        Ok(CpuFrame::returning_to(caller, top, frame.fp))
    }

    /// Go's frame record is just below the return address: at the frame's top on x86, and at its
    /// bottom on aarch64. The table does not say when it is built, but the frame pointer does.
    pub(super) fn by_go_table(
        &mut self,
        frames: &mut [u64],
        frame: &CpuFrame,
        rule: Rule,
    ) -> OrHalt<CpuFrame, S> {
        let size = rule.offset as u64;
        if A::LINK.is_some() && size == 0 {
            return Ok(self.after_injection(self.by_link(frame, rule)?, rule));
        }
        let sp = match frame.sp {
            0 => frame.fp.wrapping_add(A::WORD),
            sp => sp,
        };
        let (return_slot, top) = match A::LINK {
            Some(_) => (sp, sp.wrapping_add(size)),
            None => (sp.wrapping_add(size), sp.wrapping_add(size + A::WORD)),
        };
        let has_record = frame.fp == return_slot.wrapping_sub(A::WORD);
        let caller = self.caller_in(return_slot, has_record, frames, frame)?;
        let fp = if has_record {
            self.word(frame.fp).unwrap_or(top.wrapping_sub(A::WORD))
        } else {
            frame.fp
        };
        let caller = CpuFrame::returning_to(self.unsigned(caller), top, fp);
        Ok(self.after_injection(caller, rule))
    }

    fn after_injection(&self, mut caller: CpuFrame, rule: Rule) -> CpuFrame {
        if rule.kind == RuleKind::GoInjected {
            caller.interrupted = true;
            if A::LINK.is_some() {
                // The runtime made room for the link register before it faked the call.
                caller.link = self.word(caller.sp).unwrap_or(0);
                caller.sp = caller.sp.wrapping_add(16);
            }
        }
        caller
    }
}

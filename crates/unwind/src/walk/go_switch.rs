//! Going from one of a Go thread's stacks to the other, by the runtime's own records.
//!
//! The records are those of the thread's latest switch. Each is used once, and only where the
//! frame shows that it is the one which made that switch.

use super::{CpuFrame, End, GoThread, OrHalt, Walk};
use crate::arch::Isa;
use crate::rule::{Rule, RuleKind};
use crate::space::AddressSpace;
use crate::tables::go::GoRole;

/// The words that `asmcgocall` reserves on the system stack, in any version.
const CALL_OUT_WORDS: u64 = 10;

impl<A: Isa, S: AddressSpace> Walk<'_, A, S> {
    /// The caller of a function that switches stacks, if the records tell it.
    #[inline(never)]
    pub(super) fn across_go_switch(
        &mut self,
        frames: &mut [u64],
        frame: &CpuFrame,
        rule: Rule,
    ) -> OrHalt<Option<CpuFrame>, S> {
        let role = GoRole::of(rule);
        if role == GoRole::Grows && self.has_left_goroutine {
            return Err(End::Whole.into());
        }
        let (Some(go), true) = (self.go, frame.sp != 0) else {
            return Ok(None);
        };
        let size = rule.return_slot as u64;
        let (is_on_goroutine, is_parked) = (go.holds(frame.sp), go.holds(go.sp));
        let is_at_base = go.system_sp.wrapping_sub(frame.sp) < CALL_OUT_WORDS * A::WORD;
        let sp = match role {
            GoRole::CallsBack if is_on_goroutine => self.leave_callback(frame, size, go),
            // Before it switches, and after it has switched back, its frame is where it began.
            GoRole::CallsBack => frame.sp,
            GoRole::None => return Ok(None),
            _ if is_on_goroutine => frame.sp,
            GoRole::Visits if frame.sp != go.system_sp => frame.sp,
            GoRole::Visits if is_parked => self.resume_goroutine(go),
            GoRole::CallsOut if is_parked && is_at_base && self.called_out(frame, go) => {
                self.resume_goroutine(go)
            }
            GoRole::CallsOut => match self.before_aligning(frame) {
                Some(sp) => sp,
                None => return Ok(None),
            },
            GoRole::Grows if is_parked && is_at_base => {
                let sp = self.resume_goroutine(go);
                let caller = CpuFrame::returning_to(go.pc, sp, go.fp);
                // The function has yet to build its frame, and may have its link register.
                let entered = CpuFrame {
                    pc: caller.instruction(),
                    link: go.link,
                    interrupted: true,
                    ..caller
                };
                return Ok(self.site(&caller)?.map(|_| entered));
            }
            _ => return Ok(None),
        };
        let fp = match (A::LINK, size) {
            _ if frame.interrupted && sp == frame.sp => frame.fp,
            (None, 0) => frame.fp,
            (None, _) => sp.wrapping_add(size).wrapping_sub(A::WORD),
            (Some(_), _) => sp.wrapping_sub(A::WORD),
        };
        let own = CpuFrame { sp, fp, ..*frame };
        let caller = self.by_go_table(frames, &own, Rule::new(RuleKind::Go, size))?;
        Ok(self.site(&caller)?.map(|_| caller))
    }

    fn resume_goroutine(&mut self, go: GoThread) -> u64 {
        (self.go, self.switched_stacks) = (Some(GoThread { sp: 0, ..go }), true);
        go.sp
    }

    /// `asmcgocall` notes how deep the goroutine's stack was. Until then its frame pointer tells.
    fn called_out(&self, frame: &CpuFrame, go: GoThread) -> bool {
        let word = |index| self.word(frame.sp.wrapping_add(index * A::WORD));
        (frame.interrupted && frame.fp == go.fp)
            || (0..CALL_OUT_WORDS).any(|index| word(index) == Some(go.high - go.sp))
    }

    /// Called on the system stack, it only makes room, and notes its stack pointer and no goroutine.
    fn before_aligning(&self, frame: &CpuFrame) -> Option<u64> {
        // The room, and the words of those two notes.
        let versions: &[_] = match A::LINK {
            Some(_) => &[(16, 1, 0)],
            None => &[(64, 5, 6), (16, 0, 1)],
        };
        let word = |index: u64| self.word(frame.sp.wrapping_add(index * A::WORD));
        versions.iter().find_map(|&(room, sp, goroutine)| {
            let fits = |sp: &u64| sp.wrapping_sub(room) & !15 == frame.sp;
            word(sp).filter(|sp| fits(sp) && word(goroutine) == Some(0))
        })
    }

    /// `cgocallback` has a frame on each stack. That on the goroutine's starts where the call into
    /// C left off, and the other keeps the system stack's earlier record.
    fn leave_callback(&mut self, frame: &CpuFrame, size: u64, go: GoThread) -> u64 {
        let pushed = if A::LINK.is_some() { 0 } else { A::WORD };
        let kept_at = if A::LINK.is_some() { 2 * A::WORD } else { 0 };
        let earlier = GoThread {
            sp: frame.sp.wrapping_add(size).wrapping_add(pushed),
            system_sp: self.word(go.system_sp.wrapping_add(kept_at)).unwrap_or(0),
            fp: 0,
            ..go
        };
        (self.go, self.switched_stacks) = (Some(earlier), true);
        go.system_sp
    }
}

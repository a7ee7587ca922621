//! Frames that no table covers.
//!
//! Such a function either has a frame record, or has pushed nothing and still has its return
//! address at hand. Following the frame pointer of one that has no record would skip its caller,
//! and taking a stale word for a return address would invent one. So each guess is checked
//! against the code: a return address must follow a call, and that call must be able to lead here.
//! Before either is assumed, the function's own instructions are [followed](super::derive).

use super::lookup::MAX_SCAN;
use super::{CpuFrame, End, GoThread, Halt, OrHalt, Walk};
use crate::arch::{Isa, Leaf, PEEK};
use crate::rule::{Rule, RuleKind};
use crate::space::AddressSpace;

/// How much of a called function is searched for its prologue.
const PROLOGUE_SIZE: u64 = 48;
/// glibc ends the CFI of `clone` just before its system call, a few instructions from its return.
const MAX_UNCOVERED_TAIL: u64 = 16;
const MAX_COVERED_HEAD: u64 = 128;

#[derive(Clone, Copy)]
pub(super) struct Guess {
    caller: CpuFrame,
    /// Whether the call names this very function. Otherwise it could lead anywhere.
    is_direct: bool,
    caller_has_tables: bool,
}

impl<A: Isa, S: AddressSpace> Walk<'_, A, S> {
    #[inline(never)]
    pub(super) fn guess(
        &mut self,
        frames: &mut [u64],
        frame: &CpuFrame,
        rule: Rule,
    ) -> OrHalt<CpuFrame, S> {
        let is_switch = rule.kind == RuleKind::StackSwitch;
        let end = match is_switch {
            true => End::OtherStack,
            false => End::NoUnwindInfo,
        };
        if !is_switch && let Some(caller) = self.near_generated(frame, rule)? {
            return Ok(caller);
        }
        let (mut shape, mut leaf) = (None, None);
        if frame.interrupted {
            let shape = *shape.insert(self.leaf_shape(frame.pc)?);
            leaf = self.as_leaf(frame, rule, shape)?;
        }
        let may_have_record =
            !shape.is_some_and(|shape| shape.certain) && self.may_have_record(frame, rule)?;
        let direct = leaf.filter(|guess| guess.is_direct);
        let framed = match direct.is_none() && may_have_record {
            true => self.by_record(frame, rule)?,
            false => None,
        };
        // Following every path through an interpreter would double the cost of its samples. Only
        // on 32-bit x86, where any `main` realigns its stack, is a likely guess not enough.
        let is_likely = direct.is_some() || framed.is_some_and(|it| !it.caller_has_tables);
        let is_stub = shape.is_some() && self.code(frame.pc)?.is_some_and(|it| A::is_plt_stub(&it));
        if matches!(rule.kind, RuleKind::Uncovered | RuleKind::Frameless)
            && !is_stub
            && (A::WORD == 4 || !is_likely)
        {
            if let Some(caller) = self.derive(frame)? {
                return Ok(caller);
            }
            if framed.is_none()
                && let Some(caller) = self.below_outermost(frame)?
            {
                return Ok(caller);
            }
            match self.realigned_with_record(frame)? {
                Some(false) if framed.is_some() => return Err(end.into()),
                // The return address may be a copy, which does not tell where the frame ends.
                Some(_) => self.unproven = self.unproven.or(Some(self.depth + 1)),
                None => {}
            }
        }
        if let Some(guess) = direct {
            return Ok(guess.caller);
        }
        match (leaf, framed) {
            // Both are believable. Between code without tables, such as an interpreter's, the
            // record can at worst skip a frame of the same kind; otherwise there is no telling.
            (Some(leaf), Some(framed))
                if !framed.is_direct && leaf.caller_has_tables && framed.caller_has_tables =>
            {
                Err(end.into())
            }
            (_, Some(framed)) => Ok(framed.caller),
            (Some(leaf), None) if leaf.caller_has_tables || !may_have_record => {
                self.unproven.get_or_insert(self.depth);
                Ok(leaf.caller)
            }
            _ if may_have_record && self.word(frame.fp.wrapping_add(A::WORD)).is_none() => {
                let depth = self.depth;
                let why = self.why_missing(frame.fp.wrapping_add(A::WORD));
                match self.continue_by_chain(frames, frame, if is_switch { end } else { why }) {
                    // Unless the chain bore it out, the register may hold anything.
                    Halt::End(_) if self.depth == depth => Err(end.into()),
                    halt => Err(halt),
                }
            }
            _ => Err(end.into()),
        }
    }

    fn leaf_shape(&mut self, pc: u64) -> OrHalt<Leaf, S> {
        let (before, at) = (self.code(pc.wrapping_sub(PEEK as u64))?, self.code(pc)?);
        Ok(A::leaf(
            &before.unwrap_or_default(),
            &at.unwrap_or_default(),
        ))
    }

    pub(super) fn may_have_record(&mut self, frame: &CpuFrame, rule: Rule) -> OrHalt<bool, S> {
        match rule.kind {
            RuleKind::StackSwitch => {
                self.has_prologue(Self::stretch_start(frame, rule), rule.offset as u64)
            }
            kind => Ok(kind != RuleKind::Frameless),
        }
    }

    /// Where the code without tables that holds this frame's instruction starts.
    fn stretch_start(frame: &CpuFrame, rule: Rule) -> u64 {
        frame.instruction().wrapping_sub(rule.offset as u64)
    }

    /// The rule of a supposed caller and the target of its call if that names one. None if there is no call.
    pub(super) fn site(&mut self, caller: &CpuFrame) -> OrHalt<Option<(Rule, Option<u64>)>, S> {
        let Some(rule) = self.rule(caller)? else {
            return Ok(None);
        };
        if rule.kind == RuleKind::Generated && self.is_executable_stack(caller.pc)? {
            return Ok(None);
        }
        // Generated code cannot be read, and no call precedes a signal trampoline.
        if rule.kind == RuleKind::Generated
            || (matches!(rule.kind, RuleKind::Sigreturn | RuleKind::Complex)
                && self.signal_frame_at(caller.pc)?.is_some())
        {
            return Ok(Some((rule, None)));
        }
        let Some(code) = self.code(caller.pc.wrapping_sub(PEEK as u64))? else {
            return Ok(None);
        };
        let call = A::call_before(&code);
        if let Some(target) = call.direct.map(|it| caller.pc.wrapping_add_signed(it))
            && self.code::<1>(target)?.is_some()
        {
            return Ok(Some((rule, Some(target))));
        }
        // Go starts a goroutine by faking a call from its outermost function.
        Ok((call.indirect || rule.kind == RuleKind::Outermost).then_some((rule, None)))
    }

    /// On an executable stack, every pointer to a local would pass for generated code.
    fn is_executable_stack(&mut self, address: u64) -> OrHalt<bool, S> {
        const USUAL_STACK_SIZE: u64 = 8 << 20;
        let stack = CpuFrame {
            pc: self.first.sp,
            ..self.first
        };
        Ok(address.abs_diff(stack.pc) < USUAL_STACK_SIZE && self.rule(&stack)?.is_some())
    }

    fn has_tables_at(&mut self, address: u64) -> OrHalt<bool, S> {
        let entered = CpuFrame {
            pc: address,
            interrupted: true,
            ..CpuFrame::default()
        };
        Ok(self.rule(&entered)?.is_some_and(|it| it.kind.has_tables()))
    }

    fn as_leaf(&mut self, frame: &CpuFrame, rule: Rule, shape: Leaf) -> OrHalt<Option<Guess>, S> {
        let slot = frame.sp.wrapping_add(shape.pushed * A::WORD);
        let caller = match (A::LINK, self.word(slot)) {
            (Some(_), _) => CpuFrame::returning_to(self.unsigned(frame.link), frame.sp, frame.fp),
            (None, Some(pc)) => CpuFrame::returning_to(pc, slot.wrapping_add(A::WORD), frame.fp),
            (None, None) => return Ok(None),
        };
        let Some((caller_rule, target)) = self.site(&caller)? else {
            return Ok(None);
        };
        let builds_frame = |code: &[u8]| {
            !shape.certain && (A::sets_frame_pointer(code) || A::reserves_stack(code))
        };
        let (start, into_stretch) = (Self::stretch_start(frame, rule), rule.offset as u64);
        let mut is_direct = false;
        if let Some(target) = target {
            let ran = frame.pc.wrapping_sub(target);
            let in_stretch = ran <= into_stretch.min(MAX_SCAN as u64);
            let in_tail = rule.kind == RuleKind::Frameless
                && into_stretch <= MAX_UNCOVERED_TAIL
                && start.wrapping_sub(target) <= MAX_COVERED_HEAD;
            if in_stretch || in_tail {
                if self.scan(target, ran, builds_frame)? != Some(false) {
                    return Ok(None);
                }
                is_direct = in_stretch;
            } else if !shape.certain
                && self.has_tables_at(target)?
                && !self.code(target)?.is_some_and(|code| A::is_plt_stub(&code))
            {
                return Ok(None);
            }
        }
        if !is_direct && rule.kind != RuleKind::Generated {
            let length = into_stretch.min(MAX_SCAN as u64);
            let test = |code: &[u8]| builds_frame(A::since_last_return(code));
            if self.scan(frame.pc.wrapping_sub(length), length, test)? != Some(false) {
                return Ok(None);
            }
        }
        Ok(Some(Guess {
            caller,
            is_direct,
            caller_has_tables: caller_rule.kind.has_tables(),
        }))
    }

    fn by_record(&mut self, frame: &CpuFrame, rule: Rule) -> OrHalt<Option<Guess>, S> {
        let leads_back = |go: GoThread| go.holds(frame.fp) && !go.holds(frame.sp);
        let crosses = rule.kind == RuleKind::StackSwitch && self.go.is_some_and(leads_back);
        let in_order = frame.fp.is_multiple_of(A::WORD) && (frame.fp >= frame.sp || crosses);
        let record = self
            .word(frame.fp)
            .zip(self.word(frame.fp.wrapping_add(A::WORD)));
        let Some((fp, pc)) = record.filter(|_| in_order) else {
            return Ok(None);
        };
        // On aarch64 the record may be anywhere in its frame, so only it can show progress.
        let sp = A::LINK.map_or(frame.fp.wrapping_add(2 * A::WORD), |_| 0);
        let fp = if sp == 0 && fp <= frame.fp { 0 } else { fp };
        let caller = CpuFrame::returning_to(self.unsigned(pc), sp, fp);
        self.check_record(frame, rule, caller)
    }

    /// None unless a frame record that returns to `caller` can be this frame's own.
    pub(super) fn check_record(
        &mut self,
        frame: &CpuFrame,
        rule: Rule,
        caller: CpuFrame,
    ) -> OrHalt<Option<Guess>, S> {
        let Some((caller_rule, target)) = self.site(&caller)? else {
            return Ok(None);
        };
        let mut is_direct = false;
        if let Some(target) = target {
            if frame.instruction().wrapping_sub(target) <= rule.offset as u64 {
                is_direct = true;
            } else if self.has_tables_at(target)? && self.has_prologue(target, PROLOGUE_SIZE)? {
                // The record is that function's. One that builds none would have jumped here.
                return Ok(None);
            }
        }
        let caller_has_tables = caller_rule.kind.has_tables();
        if !is_direct && caller_has_tables && rule.kind == RuleKind::Uncovered {
            // The prologue that made a record seem possible may be that of the function before.
            let length = (rule.offset as u64).min(MAX_SCAN as u64);
            let is_bare = |code: &[u8]| {
                let own = A::since_last_epilogue(code);
                own.len() < code.len() && !A::sets_frame_pointer(own)
            };
            if self.scan(frame.instruction().wrapping_sub(length), length, is_bare)? == Some(true) {
                return Ok(None);
            }
        }
        Ok(Some(Guess {
            caller,
            is_direct,
            caller_has_tables,
        }))
    }
}

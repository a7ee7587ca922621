//! Frames that no table covers.
//!
//! Such a function either has a frame record, or has pushed nothing and still has its return
//! address at hand. Following the frame pointer of one that has no record would skip its caller,
//! and taking a stale word for a return address would invent one. So each guess is checked
//! against the code: a return address must follow a call, and that call must be able to lead here.
//! Before either is assumed, the function's own instructions are [followed](super::derive).

use super::lookup::MAX_SCAN;
use super::{End, Frame, GoThread, Step, Walk};
use crate::arch::{Backend, Leaf, PEEK};
use crate::rule::{Kind, Rule};
use crate::space::AddressSpace;

/// How much of a called function is searched for its prologue.
const PROLOGUE_SIZE: u64 = 48;
/// glibc ends the CFI of `clone` just before its system call, a few instructions from its return.
const MAX_UNCOVERED_TAIL: u64 = 16;
const MAX_COVERED_HEAD: u64 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    /// The call names this very function.
    Direct,
    /// The call could lead anywhere.
    Possible,
}

#[derive(Clone, Copy)]
struct Guess {
    caller: Frame,
    evidence: Evidence,
    caller_has_tables: bool,
}

/// What precedes a return address.
pub(super) enum Site {
    Anywhere,
    To(u64),
}

impl<A: Backend, S: AddressSpace> Walk<'_, A, S> {
    #[inline(never)]
    pub(super) fn guess(
        &mut self,
        frames: &mut [u64],
        frame: &Frame,
        rule: Rule,
    ) -> Step<Frame, S> {
        let end = if rule.kind == Kind::StackSwitch {
            End::OtherStack
        } else {
            End::NoUnwindInfo
        };
        if rule.kind != Kind::StackSwitch
            && let Some(caller) = self.near_generated(frame, rule)?
        {
            return Ok(caller);
        }
        let shape = if frame.interrupted {
            Some(self.leaf_shape(frame.pc)?)
        } else {
            None
        };
        let leaf = match shape {
            Some(shape) => self.as_leaf(frame, rule, shape)?,
            None => None,
        };
        let may_have_record =
            !shape.is_some_and(|shape| shape.certain) && self.may_have_record(frame, rule)?;
        let direct = leaf.filter(|guess| guess.evidence == Evidence::Direct);
        let framed = match direct.is_none() && may_have_record {
            true => self.by_record(frame, rule)?,
            false => None,
        };
        // Following every path through an interpreter would double the cost of its samples. Only
        // on 32-bit x86, where any `main` realigns its stack, is a likely guess not enough.
        let is_likely = direct.is_some() || framed.is_some_and(|it| !it.caller_has_tables);
        let is_stub = shape.is_some() && self.code(frame.pc)?.is_some_and(|it| A::is_plt_stub(&it));
        if matches!(rule.kind, Kind::Uncovered | Kind::Frameless)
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
                if framed.evidence == Evidence::Possible
                    && leaf.caller_has_tables
                    && framed.caller_has_tables =>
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
                let beyond = if rule.kind == Kind::StackSwitch {
                    end
                } else {
                    self.why_missing(frame.fp.wrapping_add(A::WORD))
                };
                let halt = self.continue_by_chain(frames, frame, beyond);
                // Unless the chain bore it out, the register may hold anything.
                Err(
                    if self.depth == depth && matches!(halt, super::Halt::End(_)) {
                        end.into()
                    } else {
                        halt
                    },
                )
            }
            _ => Err(end.into()),
        }
    }

    fn leaf_shape(&mut self, pc: u64) -> Step<Leaf, S> {
        let before = self
            .code(pc.wrapping_sub(PEEK as u64))?
            .unwrap_or([0; PEEK]);
        Ok(A::leaf(&before, &self.code(pc)?.unwrap_or([0; PEEK])))
    }

    pub(super) fn may_have_record(&mut self, frame: &Frame, rule: Rule) -> Step<bool, S> {
        Ok(match rule.kind {
            Kind::Frameless => false,
            Kind::StackSwitch => {
                let length = (rule.offset as u64).min(MAX_SCAN as u64);
                self.scan(
                    Self::stretch_start(frame, rule),
                    length,
                    A::sets_frame_pointer,
                )? == Some(true)
            }
            _ => true,
        })
    }

    /// Where the code without tables that holds this frame's instruction starts.
    fn stretch_start(frame: &Frame, rule: Rule) -> u64 {
        frame.instruction().wrapping_sub(rule.offset as u64)
    }

    /// The rule of a supposed caller and its call, if there is a call.
    pub(super) fn site(&mut self, caller: &Frame) -> Step<Option<(Rule, Site)>, S> {
        let Some(rule) = self.rule(caller)? else {
            return Ok(None);
        };
        if rule.kind == Kind::Generated && self.is_executable_stack(caller.pc)? {
            return Ok(None);
        }
        // Generated code cannot be read, and no call precedes a signal trampoline.
        if rule.kind == Kind::Generated
            || (matches!(rule.kind, Kind::Sigreturn | Kind::Complex)
                && self.signal_frame_at(caller.pc)?.is_some())
        {
            return Ok(Some((rule, Site::Anywhere)));
        }
        let Some(code) = self.code(caller.pc.wrapping_sub(PEEK as u64))? else {
            return Ok(None);
        };
        let call = A::call_before(&code);
        if let Some(target) = call
            .direct
            .map(|distance| caller.pc.wrapping_add_signed(distance))
            && self.code::<1>(target)?.is_some()
        {
            return Ok(Some((rule, Site::To(target))));
        }
        // Go starts a goroutine by faking a call from its outermost function.
        Ok((call.indirect || rule.kind == Kind::Outermost).then_some((rule, Site::Anywhere)))
    }

    /// On an executable stack, every pointer to a local would pass for generated code.
    fn is_executable_stack(&mut self, address: u64) -> Step<bool, S> {
        const USUAL_STACK_SIZE: u64 = 8 << 20;
        let stack = Frame {
            pc: self.first.sp,
            ..self.first
        };
        Ok(address.abs_diff(stack.pc) < USUAL_STACK_SIZE && self.rule(&stack)?.is_some())
    }

    fn has_tables_at(&mut self, address: u64) -> Step<bool, S> {
        let entered = Frame {
            pc: address,
            interrupted: true,
            ..Frame::default()
        };
        Ok(self
            .rule(&entered)?
            .is_some_and(|rule| rule.kind.has_tables()))
    }

    fn as_leaf(&mut self, frame: &Frame, rule: Rule, shape: Leaf) -> Step<Option<Guess>, S> {
        let slot = frame.sp.wrapping_add(shape.pushed * A::WORD);
        let caller = match (A::LINK, self.word(slot)) {
            (Some(_), _) => Frame::returning_to(self.unsigned(frame.link), frame.sp, frame.fp),
            (None, Some(pc)) => Frame::returning_to(pc, slot.wrapping_add(A::WORD), frame.fp),
            (None, None) => return Ok(None),
        };
        let Some((caller_rule, site)) = self.site(&caller)? else {
            return Ok(None);
        };
        let builds_frame = |code: &[u8]| {
            !shape.certain && (A::sets_frame_pointer(code) || A::reserves_stack(code))
        };
        let (start, into_stretch) = (Self::stretch_start(frame, rule), rule.offset as u64);
        let mut evidence = Evidence::Possible;
        if let Site::To(target) = site {
            let ran = frame.pc.wrapping_sub(target);
            let in_stretch = ran <= into_stretch.min(MAX_SCAN as u64);
            let in_tail = rule.kind == Kind::Frameless
                && into_stretch <= MAX_UNCOVERED_TAIL
                && start.wrapping_sub(target) <= MAX_COVERED_HEAD;
            if in_stretch || in_tail {
                if self.scan(target, ran, builds_frame)? != Some(false) {
                    return Ok(None);
                }
                evidence = if in_stretch {
                    Evidence::Direct
                } else {
                    Evidence::Possible
                };
            } else if !shape.certain
                && self.has_tables_at(target)?
                && !self.code(target)?.is_some_and(|code| A::is_plt_stub(&code))
            {
                return Ok(None);
            }
        }
        if evidence == Evidence::Possible && rule.kind != Kind::Generated {
            let length = into_stretch.min(MAX_SCAN as u64);
            let test = |code: &[u8]| builds_frame(A::since_last_return(code));
            if self.scan(frame.pc.wrapping_sub(length), length, test)? != Some(false) {
                return Ok(None);
            }
        }
        Ok(Some(Guess {
            caller,
            evidence,
            caller_has_tables: caller_rule.kind.has_tables(),
        }))
    }

    fn by_record(&mut self, frame: &Frame, rule: Rule) -> Step<Option<Guess>, S> {
        let leads_back = |go: GoThread| go.holds(frame.fp) && !go.holds(frame.sp);
        let crosses = rule.kind == Kind::StackSwitch && self.go.is_some_and(leads_back);
        let in_order = frame.fp.is_multiple_of(A::WORD) && (frame.fp >= frame.sp || crosses);
        let (Some(fp), Some(pc), true) = (
            self.word(frame.fp),
            self.word(frame.fp.wrapping_add(A::WORD)),
            in_order,
        ) else {
            return Ok(None);
        };
        // On aarch64 the record may be anywhere in its frame, so only it can show progress.
        let sp = if A::LINK.is_some() {
            0
        } else {
            frame.fp.wrapping_add(2 * A::WORD)
        };
        let caller = Frame::returning_to(
            self.unsigned(pc),
            sp,
            if sp == 0 && fp <= frame.fp { 0 } else { fp },
        );
        self.check_record(frame, rule, caller)
    }

    /// Whether a frame record that returns to `caller` can be this frame's own.
    pub(super) fn owns_record(
        &mut self,
        frame: &Frame,
        rule: Rule,
        caller: Frame,
    ) -> Step<bool, S> {
        Ok(self.check_record(frame, rule, caller)?.is_some())
    }

    fn check_record(&mut self, frame: &Frame, rule: Rule, caller: Frame) -> Step<Option<Guess>, S> {
        let Some((caller_rule, site)) = self.site(&caller)? else {
            return Ok(None);
        };
        let mut evidence = Evidence::Possible;
        if let Site::To(target) = site {
            if frame.instruction().wrapping_sub(target) <= rule.offset as u64 {
                evidence = Evidence::Direct;
            } else if self.has_tables_at(target)?
                && self.scan(target, PROLOGUE_SIZE, A::sets_frame_pointer)? == Some(true)
            {
                // The record is that function's. One that builds none would have jumped here.
                return Ok(None);
            }
        }
        let caller_has_tables = caller_rule.kind.has_tables();
        if evidence == Evidence::Possible && caller_has_tables && rule.kind == Kind::Uncovered {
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
            evidence,
            caller_has_tables,
        }))
    }
}

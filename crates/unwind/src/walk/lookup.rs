//! Finding the rule for an address, and reading the code around it.

use super::{CpuFrame, End, Halt, OrHalt, Walk, locate};
use crate::arch::{Isa, PEEK};
use crate::rule::{Rule, RuleKind, Shape};
use crate::space::{AddressSpace, Place};
use crate::tables::CfiCoverage;
use crate::tables::cfi::Fde;

/// The most code that is searched for a function's prologue.
pub(super) const MAX_SCAN: usize = 1024;

/// Pays for interpreting an entry.
pub(super) fn charge(work_left: &mut usize, fde: &Fde<'_>) -> Result<(), End> {
    let cost = fde.entry_len().saturating_add(fde.cie().entry_len());
    *work_left = work_left.checked_sub(cost).ok_or(End::BadUnwindInfo)?;
    Ok(())
}

impl<A: Isa, S: AddressSpace> Walk<'_, A, S> {
    /// The rule for a frame, or `None` if it is in no executable mapping.
    #[inline]
    pub(super) fn rule(&mut self, frame: &CpuFrame) -> OrHalt<Option<Rule>, S> {
        let address = frame.instruction();
        // An interrupted instruction seldom comes again, and would only push return addresses out.
        if frame.interrupted {
            return self.find_rule(address);
        }
        if let Some(rule) = self.walker.cache.of_process(self.tag, address) {
            return Ok(Some(rule));
        }
        let mut rule = self.find_rule(address)?;
        // Compilers do not call without a frame, so only these few are worth reading code for.
        let is_odd = |rule: Rule| match rule.kind {
            RuleKind::FromSp => A::LINK.is_none() && rule.offset as u64 == A::WORD,
            kind => matches!(kind, RuleKind::Uncovered | RuleKind::Frameless),
        };
        if rule.is_some_and(is_odd)
            && let Some(code) = self.code::<{ 2 * PEEK }>(frame.pc.wrapping_sub(PEEK as u64))?
        {
            let (before, at) = code.split_at(PEEK);
            if A::ends_coroutine(at) {
                rule = Some(Rule::of(RuleKind::Entry));
            } else if A::starts_thread(before) {
                rule = Some(Rule::of(RuleKind::Outermost));
            }
        }
        if let Some(rule) = rule {
            self.walker.cache.keep_for_process(self.tag, address, rule);
        }
        Ok(rule)
    }

    pub(super) fn shape(&mut self, pc: u64) -> Result<Shape, S::Pending> {
        match self.rule(&CpuFrame::returning_to(pc, 0, 0)) {
            Ok(Some(rule)) => Ok(rule.shape::<A>()),
            Err(Halt::Pending(pending)) => Err(pending),
            _ => Ok(Shape::Other),
        }
    }

    #[inline(never)]
    fn find_rule(&mut self, address: u64) -> OrHalt<Option<Rule>, S> {
        let (image, in_file) = match locate(self.space, address)? {
            Place::Unmapped => return Ok(None),
            Place::Generated => return Ok(Some(Rule::of(RuleKind::Generated))),
            Place::File { image, address } if image.arch == A::ARCH => (image, address),
            Place::File { .. } | Place::Unavailable => {
                return Ok(Some(Rule::of(RuleKind::Unavailable)));
            }
        };
        let (serial, mut holds) = (image.serial, 0..0);
        let mut may_swap = false;
        if self.depth > 0 {
            self.walker.cache.trails.next.likely_file = (serial, address.wrapping_sub(in_file));
        }
        if let Some(rule) = self.walker.cache.of_file(serial, in_file) {
            return Ok(Some(rule));
        }
        let mut rule = match image.go.as_ref().and_then(|table| table.rule(in_file)) {
            Some(_) if image.is_entry(in_file) => Rule::of(RuleKind::Outermost),
            Some(rule) => rule,
            None => match image.coverage(in_file) {
                // `_start` says that it has no caller only from its second instruction on.
                CfiCoverage::Covered(cfi, fde)
                    if image.is_entry(in_file)
                        && cfi.ends_with_no_caller(&fde, &mut self.walker.context) =>
                {
                    Rule::of(RuleKind::Outermost)
                }
                CfiCoverage::Covered(cfi, fde) => {
                    let affordable = charge(&mut self.work_left, &fde);
                    if affordable.is_err() && self.depth > 0 {
                        // The frames before it used up the allowance, so this is not remembered.
                        return Err(End::BadUnwindInfo.into());
                    }
                    let (long, context) = (&mut self.walker.long_entries, &mut self.walker.context);
                    let compile = |()| long.rule::<A>((serial, cfi, &fde), context, in_file);
                    match affordable.ok().and_then(compile) {
                        Some(_) if fde.is_signal_trampoline() => self.signal_rule(address)?,
                        Some((rule, _))
                            if A::LINK.is_none()
                                && rule.may_be_throwing()
                                && cfi.saves_result_register(&fde, context) =>
                        {
                            Rule::of(RuleKind::Throwing)
                        }
                        // Go's table takes precedence, and may know only a part of the row.
                        Some((rule, _)) if image.go.is_some() => rule,
                        Some((rule, addresses)) => {
                            let length = addresses.end.wrapping_sub(addresses.start);
                            may_swap = length == fde.len() && A::SWAP_SIZES.contains(&length);
                            holds = addresses;
                            rule
                        }
                        None => Rule::of(RuleKind::Corrupt),
                    }
                }
                CfiCoverage::Gap { since } if image.is_start_code(in_file, since) => {
                    Rule::of(RuleKind::Outermost)
                }
                CfiCoverage::Gap { since } => self.uncovered_rule(address, in_file - since)?,
                CfiCoverage::Corrupt => Rule::of(RuleKind::Corrupt),
            },
        };
        if may_swap {
            let ran = in_file - holds.start;
            let (start, length) = (address.wrapping_sub(ran), holds.end - holds.start);
            if let Some(Some(safe)) = self.scan(start, length, A::safe_part_of_swap)? {
                holds = 0..0;
                if ran >= safe as u64 {
                    rule = Rule::of(RuleKind::Swapping);
                }
            }
        }
        let cache = &mut self.walker.cache;
        cache.keep_for_file(serial, in_file, holds, rule);
        Ok(Some(rule))
    }

    /// Some kernels for aarch64 describe only the frame record of a signal frame, which would
    /// lose the interrupted function.
    fn signal_rule(&mut self, address: u64) -> OrHalt<Rule, S> {
        match A::LINK.is_some() && self.is_sigreturn(address)? {
            true => Ok(Rule::of(RuleKind::Sigreturn)),
            false => Ok(Rule::of(RuleKind::Complex)),
        }
    }

    /// `address` may be one byte before the return address of a handler.
    fn is_sigreturn(&mut self, address: u64) -> OrHalt<bool, S> {
        Ok(self.signal_frame_at(address)?.is_some()
            || self.signal_frame_at(address.wrapping_add(1))?.is_some())
    }

    pub(super) fn signal_frame_at(
        &mut self,
        pc: u64,
    ) -> OrHalt<Option<crate::arch::SignalFrame>, S> {
        let code = self.code::<{ 2 * PEEK }>(pc.wrapping_sub(PEEK as u64))?;
        Ok(code.and_then(|code| A::signal_frame(&code)))
    }

    fn uncovered_rule(&mut self, address: u64, into_gap: u64) -> OrHalt<Rule, S> {
        let wanted = self.space.want_more_tables(address);
        wanted.map_err(Halt::Pending)?;
        if self.is_sigreturn(address)? {
            return Ok(Rule::of(RuleKind::Sigreturn));
        }
        let start = address.wrapping_sub(into_gap);
        match self.scan(start, into_gap, A::sets_frame_pointer)? {
            Some(false) => Ok(Rule::new(RuleKind::Frameless, into_gap)),
            _ => Ok(Rule::new(RuleKind::Uncovered, into_gap)),
        }
    }

    pub(super) fn code<const N: usize>(&mut self, address: u64) -> OrHalt<Option<[u8; N]>, S> {
        let mut code = [0; N];
        let is_read = self.space.read_code(address, &mut code);
        Ok(is_read.map_err(Halt::Pending)?.then_some(code))
    }

    /// Whether the start of a stretch of code sets a frame pointer.
    pub(super) fn has_prologue(&mut self, start: u64, length: u64) -> OrHalt<bool, S> {
        let length = length.min(MAX_SCAN as u64);
        Ok(self.scan(start, length, A::sets_frame_pointer)? == Some(true))
    }

    /// What `test` says of a stretch of code, unless it is too long or cannot be read.
    pub(super) fn scan<T>(
        &mut self,
        start: u64,
        length: u64,
        test: impl Fn(&[u8]) -> T,
    ) -> OrHalt<Option<T>, S> {
        let mut buffer = [0; MAX_SCAN];
        let Some(code) = buffer.get_mut(..length as usize) else {
            return Ok(None);
        };
        let is_read = self.space.read_code(start, code).map_err(Halt::Pending)?;
        Ok(is_read.then(|| test(code)))
    }
}

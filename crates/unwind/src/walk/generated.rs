//! Frames without tables, of which a runtime may know more than the walker.

use super::{CpuFrame, End, Halt, OrHalt, Walk, registers};
use crate::arch::Isa;
use crate::rule::{Rule, RuleKind};
use crate::space::{AddressSpace, CallerFrame, Departure, GeneratedFrame, Guessed, Voucher};

/// The most words that are searched for a [`Departure::Below`].
const MAX_BELOW: u64 = 32;

impl<A: Isa, S: AddressSpace> Walk<'_, A, S> {
    /// Shows the address space the frame that was written at `depth`.
    fn show<T>(
        &mut self,
        frame: &CpuFrame,
        depth: usize,
        see: impl FnOnce(&mut S, GeneratedFrame<'_>) -> T,
    ) -> T {
        let (memory, snapshot) = (&self.memory, self.snapshot);
        let &CpuFrame { pc, sp, fp, .. } = frame;
        let view = GeneratedFrame {
            depth,
            at: CallerFrame { pc, sp, fp },
            is_interrupted: frame.interrupted,
            register: &|number| registers::sampled::<A>(snapshot, number).filter(|_| depth == 0),
            stack: &|address| Some(u64::from_le_bytes(*memory.read(address, 8)?.first_chunk()?)),
        };
        see(self.space, view)
    }

    /// The caller of the frame that was last written.
    #[inline(never)]
    pub(super) fn without_tables(
        &mut self,
        frames: &mut [u64],
        frame: &CpuFrame,
        rule: Rule,
    ) -> OrHalt<CpuFrame, S> {
        let (depth, is_generated) = (self.depth - 1, rule.kind == RuleKind::Generated);
        if is_generated && let Some(caller) = self.ask_runtime(frame)? {
            return Ok(caller);
        }
        let voucher = self.show(frame, depth, |space, it| space.vouch(&it));
        let may_be_frameless = voucher == Voucher::RecordOfGenerated && !is_generated;
        let caller = match self.frameless(frame, may_be_frameless)? {
            Some(caller) => Ok(caller),
            None => match self.guess(frames, frame, rule) {
                Err(Halt::End(End::NoUnwindInfo))
                    if voucher != Voucher::None && self.depth == depth + 1 =>
                {
                    self.by_vouched_record(frame)
                }
                guessed => guessed,
            },
        };
        let recorded = self
            .word(frame.fp.wrapping_add(A::WORD))
            .map(|it| self.unsigned(it));
        let has_record = matches!(&caller, Ok(it) if it.fp != frame.fp && recorded.is_some_and(|pc| it.pc.wrapping_sub(pc) <= 1));
        self.show(frame, depth, |space, frame| {
            space.pass_guessed(&Guessed {
                frame,
                is_generated,
                has_record,
            })
        });
        caller
    }

    /// The caller of code that has pushed nothing, or only the frame pointer.
    fn frameless(&mut self, frame: &CpuFrame, is_possible: bool) -> OrHalt<Option<CpuFrame>, S> {
        if !is_possible || !frame.interrupted || A::LINK.is_some() {
            return Ok(None);
        }
        let has_pushed = self.word(frame.sp) == Some(frame.fp);
        let slot = frame.sp.wrapping_add(A::WORD * u64::from(has_pushed));
        let Some(pc) = self.word(slot).filter(|_| slot < frame.fp) else {
            return Ok(None);
        };
        let caller = CpuFrame::returning_to(pc, slot.wrapping_add(A::WORD), frame.fp);
        Ok(self
            .site(&caller)?
            .filter(|it| !it.0.kind.has_tables())
            .map(|_| caller))
    }

    fn by_vouched_record(&mut self, frame: &CpuFrame) -> OrHalt<CpuFrame, S> {
        let [fp, pc] = [0, A::WORD].map(|it| self.word(frame.fp.wrapping_add(it)));
        let (fp, pc) = fp
            .zip(pc)
            .filter(|it| it.0 > frame.fp && frame.fp >= frame.sp)
            .ok_or(End::NoUnwindInfo)?;
        let sp = A::LINK.map_or(frame.fp.wrapping_add(2 * A::WORD), |_| 0);
        let mut caller = CpuFrame::returning_to(self.unsigned(pc), sp, fp);
        // A deoptimized frame returns to the start of a function, and the byte before that is another's.
        caller.pc = caller.pc.wrapping_add(self.site(&caller)?.is_none().into());
        Ok(caller)
    }

    fn caller_below(
        &mut self,
        frame: &CpuFrame,
        address: u64,
        fp_below: Option<u64>,
    ) -> OrHalt<CpuFrame, S> {
        let slots = (1..=MAX_BELOW).map(|it| address.saturating_sub(it * A::WORD));
        for slot in slots.take_while(|&it| it >= frame.sp.saturating_add(fp_below.unwrap_or(0))) {
            let fp = fp_below.map_or(Some(frame.fp), |it| self.word(slot - it));
            let words = self.word(slot).zip(fp);
            let (pc, fp) = words.ok_or_else(|| self.why_missing(slot))?;
            let caller = CpuFrame::returning_to(self.unsigned(pc), slot + A::WORD, fp);
            if matches!(self.site(&caller)?, Some((rule, None)) if rule.kind.has_tables()) {
                self.unproven.get_or_insert(self.depth);
                return Ok(caller);
            }
        }
        Err(End::NoUnwindInfo.into())
    }

    fn ask_runtime(&mut self, frame: &CpuFrame) -> OrHalt<Option<CpuFrame>, S> {
        let departure = self.show(frame, self.depth - 1, |space, it| {
            space.leave_generated(&it)
        });
        let (caller, is_checked) = match departure.map_err(Halt::Pending)? {
            Departure::NotMine => return Ok(None),
            Departure::To(caller) => (caller, true),
            Departure::ToNative(caller) => (caller, false),
            Departure::Perhaps(caller) => {
                self.unproven.get_or_insert(self.depth);
                (caller, true)
            }
            Departure::Below { address, fp_below } => {
                return self.caller_below(frame, address, fp_below).map(Some);
            }
            Departure::Missing(address) => return Err(self.why_missing(address).into()),
            Departure::Unknown => return Err(End::NoUnwindInfo.into()),
        };
        let caller = CpuFrame::returning_to(caller.pc, caller.sp, caller.fp);
        match caller.sp >= frame.sp && (is_checked || self.site(&caller)?.is_some()) {
            true => Ok(Some(caller)),
            false => Err(End::NoUnwindInfo.into()),
        }
    }
}

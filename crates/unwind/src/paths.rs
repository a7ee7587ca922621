//! Following x86 code forwards, to learn from its own instructions how it will leave its frame.
//!
//! Along each path, the stack and frame pointers are tracked relative to their values at the start.
//! A path that reaches `ret` without a call proves where the return address is. One that passes a
//! call does not, since the call may never return, and other code may follow it.

use crate::arch::effect::{Base, Effect, Relative, X86Decoder};

/// The most instructions on all paths from one address. An unrolled hash has a few thousand.
const MAX_INSTRUCTIONS: u32 = 8192;
const MAX_TARGETS: usize = 256;
const MAX_WAITING: usize = 64;
const MAX_SPILLS: usize = 3;
const CACHE_BITS: u32 = 12;

/// What the frame pointer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FpValue {
    /// This place itself.
    Address(Relative),
    /// The word that is at this place now.
    Word(Relative),
    /// Something that is not followed.
    Unknown,
}

/// How a function returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub return_slot: Relative,
    pub fp: FpValue,
    /// Whether the way there passes no call.
    pub is_proved: bool,
}

/// What the paths from an address lead to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outlook {
    /// None if no path returns, or if they disagree.
    pub exit: Option<Exit>,
    /// The fewest calls on a path that replaces the stack pointer or jumps through a register.
    pub calls_before_leaving: Option<u8>,
    /// The frame pointer at a return whose stack pointer came from somewhere else.
    pub fp_at_lost_exit: Option<FpValue>,
    /// Set if a path builds a frame record before any call, which shows what is just above that.
    pub before_record: Option<Exit>,
    /// How it would return if a jump through a register, before any call, is to another function.
    pub by_jump: Option<Exit>,
}

#[derive(Clone, Copy)]
struct Path {
    pc: u64,
    /// None after a realignment, until it is restored from the frame pointer.
    sp: Option<Relative>,
    fp: FpValue,
    calls: u8,
    has_written_bx: bool,
    /// Where the frame pointer has been stored along the way, with its value.
    spills: [Option<(Relative, FpValue)>; MAX_SPILLS],
    /// The highest word that was pushed, since the stack pointer last changed its base.
    highest_push: Option<Relative>,
}

impl Path {
    fn resolve(&self, (base, offset): Relative) -> Option<Relative> {
        match (base, self.fp) {
            (Base::Sp, _) => self.sp.map(|(base, start)| (base, start + offset)),
            (Base::Bx, _) => Some((base, offset)).filter(|_| !self.has_written_bx),
            (Base::Fp, FpValue::Address((base, start))) => Some((base, start + offset)),
            _ => None,
        }
    }

    fn spill(&mut self, place: Relative) -> Option<()> {
        let is_free = |spill: &&mut Option<(Relative, _)>| spill.is_none_or(|it| it.0 == place);
        *self.spills.iter_mut().find(is_free)? = Some((place, self.fp));
        Some(())
    }

    fn load(&self, place: Relative) -> FpValue {
        let spilled = self.spills.iter().flatten().find(|it| it.0 == place);
        spilled.map_or(FpValue::Word(place), |it| it.1)
    }

    fn pop(&mut self, is_fp: bool, word: i64) {
        if is_fp {
            self.fp = self.sp.map_or(FpValue::Unknown, |sp| self.load(sp));
        }
        self.sp = self.resolve((Base::Sp, word));
    }

    /// Applies an instruction that goes on to the next, unless there is too much to keep track of.
    fn apply(&mut self, effect: Effect, word: i64) -> Option<()> {
        match effect {
            Effect::Call => self.calls = self.calls.saturating_add(1),
            Effect::Set(Base::Sp, from) => self.sp = self.resolve(from),
            Effect::Set(Base::Fp, from) => {
                self.fp = self
                    .resolve(from)
                    .map_or(FpValue::Unknown, FpValue::Address)
            }
            Effect::Clobber(Base::Sp) => self.sp = None,
            Effect::Clobber(Base::Fp) => self.fp = FpValue::Unknown,
            Effect::Push(is_fp) => {
                self.sp = self.resolve((Base::Sp, -word));
                let Some(sp) = self.sp else { return Some(()) };
                let higher = self.highest_push.filter(|it| it.0 == sp.0 && it.1 > sp.1);
                self.highest_push = higher.or(self.sp);
                if is_fp {
                    self.spill(sp)?;
                }
            }
            Effect::Pop(is_fp) => self.pop(is_fp, word),
            Effect::Leave => {
                self.sp = self.resolve((Base::Fp, 0));
                self.pop(true, word);
            }
            Effect::StoreFp(place) => {
                if let Some(place) = self.resolve(place) {
                    self.spill(place)?;
                }
            }
            Effect::LoadFp(place) => {
                self.fp = self
                    .resolve(place)
                    .map_or(FpValue::Unknown, |it| self.load(it));
            }
            _ => {}
        }
        Some(())
    }

    /// For a path that is about to point the frame pointer at the one that it has pushed.
    fn before_record(&self, word: i64) -> Option<Exit> {
        let is_unchanged = self.calls == 0 && self.fp == FpValue::Address((Base::Fp, 0));
        let (base, offset) = self.sp.filter(|it| is_unchanged && it.1 >= -word)?;
        Some(self.exit_at((base, offset + word)))
    }

    fn exit_at(&self, return_slot: Relative) -> Exit {
        Exit {
            return_slot,
            fp: self.fp,
            is_proved: self.calls == 0,
        }
    }

    /// None if the path itself wrote the address that it returns to.
    fn exit(&self) -> Option<Exit> {
        let sp = self.sp?;
        let is_own = (self.highest_push).is_some_and(|it| it.0 == sp.0 && it.1 >= sp.1);
        (!is_own).then_some(self.exit_at(sp))
    }
}

/// A file's serial, and an address in it.
pub(crate) type CodeKey = (u32, u64);

/// Follows paths, and remembers what it found.
pub struct Explorer {
    decoder: X86Decoder,
    known: Vec<(CodeKey, Outlook)>,
    targets: Vec<u64>,
    waiting: Vec<Path>,
}

impl Default for Explorer {
    fn default() -> Self {
        Self {
            decoder: X86Decoder::new(),
            known: vec![Default::default(); 1 << CACHE_BITS],
            targets: Vec::with_capacity(MAX_TARGETS),
            waiting: Vec::with_capacity(MAX_WAITING),
        }
    }
}

impl Explorer {
    /// The outlook from an offset in a stretch of 64-bit code.
    pub fn outlook_within(&mut self, code: &[u8], offset: usize) -> Outlook {
        // An instruction that is cut off gets traps for its last bytes, and no path goes on from there.
        let read = |pc: u64| {
            let rest = code.get(pc as usize..).filter(|it| !it.is_empty());
            let padded = |it: &[u8]| std::array::from_fn(|at| it.get(at).copied().unwrap_or(0xcc));
            Ok::<_, ()>(rest.map(padded))
        };
        self.explore(offset as u64, 8, read).unwrap_or_default()
    }

    /// The outlook from `pc`, whose code `read` gives.
    pub(crate) fn outlook<E>(
        &mut self,
        key: CodeKey,
        pc: u64,
        word: u64,
        read: impl FnMut(u64) -> Result<Option<[u8; 16]>, E>,
    ) -> Result<Outlook, E> {
        let hash = (key.1 ^ u64::from(key.0) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (64 - CACHE_BITS)) as usize;
        if self.known[slot].0 != key {
            self.known[slot] = (key, self.explore(pc, word, read)?);
        }
        Ok(self.known[slot].1)
    }

    fn visit(&mut self, pc: u64, path: &Path) {
        let has_room = self.targets.len() < MAX_TARGETS && self.waiting.len() < MAX_WAITING;
        if has_room && !self.targets.contains(&pc) {
            self.targets.push(pc);
            self.waiting.push(Path { pc, ..*path });
        }
    }

    /// The latest of the waiting paths with the fewest calls.
    fn next_path(&mut self) -> Option<Path> {
        let all = self.waiting.iter().enumerate().rev();
        let (index, _) = all.min_by_key(|(_, path)| path.calls)?;
        Some(self.waiting.remove(index))
    }

    fn explore<E>(
        &mut self,
        pc: u64,
        word: u64,
        mut read: impl FnMut(u64) -> Result<Option<[u8; 16]>, E>,
    ) -> Result<Outlook, E> {
        self.targets.clear();
        self.waiting.clear();
        let mut current = Some(Path {
            pc,
            sp: Some((Base::Sp, 0)),
            fp: FpValue::Address((Base::Fp, 0)),
            calls: 0,
            has_written_bx: false,
            spills: [None; MAX_SPILLS],
            highest_push: None,
        });
        let (mut outlook, mut is_disputed) = (Outlook::default(), false);
        for _ in 0..MAX_INSTRUCTIONS {
            let Some(mut path) = current.take().or_else(|| self.next_path()) else {
                break;
            };
            let Some(code) = read(path.pc)? else { continue };
            let (length, effect) = self.decoder.decode(word, &code, path.pc);
            path.pc = path.pc.wrapping_add(length);
            path.has_written_bx = path.has_written_bx || self.decoder.writes_bx();
            if matches!(
                effect,
                Effect::JumpAway | Effect::Clobber(Base::Sp) | Effect::Set(_, (Base::Bx, _))
            ) {
                let fewest = outlook.calls_before_leaving.unwrap_or(u8::MAX);
                outlook.calls_before_leaving = Some(fewest.min(path.calls));
            }
            if effect == Effect::Set(Base::Fp, (Base::Sp, 0)) {
                outlook.before_record = outlook.before_record.or(path.before_record(word as i64));
            }
            match effect {
                Effect::Return if path.sp.is_none() => {
                    outlook.fp_at_lost_exit.get_or_insert(path.fp);
                }
                Effect::Return => match (outlook.exit, path.exit()) {
                    (_, exit @ Some(it)) if it.is_proved => return Ok(Outlook { exit, ..outlook }),
                    (Some(first), Some(other)) => {
                        let (first, other) = (first.return_slot, other.return_slot);
                        is_disputed |= first.0 == other.0 && first != other;
                    }
                    (first, other) => outlook.exit = first.or(other),
                },
                Effect::Jump(target) => self.visit(target, &path),
                Effect::Branch(target) => {
                    self.visit(target, &path);
                    current = Some(path);
                }
                Effect::JumpAway => {
                    // A switch jumps from within a frame, which another path may then leave.
                    let from_fp = |it: &Exit| it.return_slot.0 == Base::Fp;
                    // An interpreter's call moves its return address down, to put arguments above it.
                    let pushed = path.highest_push.filter(|it| it.0 == Base::Sp);
                    let moved = pushed.map(|(base, offset)| path.exit_at((base, offset.max(0))));
                    let exit = path.exit().or(moved);
                    let exit = exit.filter(|it| it.is_proved || from_fp(it));
                    outlook.by_jump = exit.filter(from_fp).or(outlook.by_jump).or(exit);
                }
                Effect::Stop => {}
                _ => current = path.apply(effect, word as i64).map(|()| path),
            }
            if effect == Effect::Call {
                current.take().inspect(|path| self.visit(path.pc, path));
            }
        }
        outlook.exit.take_if(|_| is_disputed);
        Ok(outlook)
    }
}

#[cfg(test)]
mod tests {
    use super::{Base::Sp, *};

    fn exit(code: &[u8]) -> Option<(Relative, FpValue, bool)> {
        let exit = Explorer::default().outlook_within(code, 0).exit?;
        Some((exit.return_slot, exit.fp, exit.is_proved))
    }

    const SAME: FpValue = FpValue::Address((Base::Fp, 0));

    #[test]
    fn a_way_out_of_a_loop_tells_where_the_return_address_is() {
        // 1: dec ecx; jz 2f; jmp 1b; 2: pop rbx; pop rbp; ret
        let popping = b"\xff\xc9\x74\x02\xeb\xfa\x5b\x5d\xc3";
        assert_eq!(
            exit(popping),
            Some(((Sp, 16), FpValue::Word((Sp, 8)), true))
        );
        // push rbp; mov rbp, rsp; sub rsp, 32; leave; ret
        let whole = b"\x55\x48\x89\xe5\x48\x83\xec\x20\xc9\xc3";
        assert_eq!(exit(whole), Some(((Sp, 0), SAME, true)));
        let framed = Some(((Base::Fp, 8), FpValue::Word((Base::Fp, 0)), true));
        assert_eq!(exit(&whole[4..]), framed);
        // and rsp, -32; push rbx; leave; ret
        assert_eq!(exit(b"\x48\x83\xe4\xe0\x53\xc9\xc3"), framed);
    }

    #[test]
    fn a_stack_pointer_that_is_kept_in_rbx_counts_until_that_is_written() {
        // inc ebx; xor ebp, ebp; mov rsp, rbx; pop rbx; pop rbp; ret
        let code = b"\xff\xc3\x31\xed\x48\x89\xdc\x5b\x5d\xc3";
        assert_eq!(
            exit(&code[2..]),
            Some(((Base::Bx, 16), FpValue::Word((Base::Bx, 8)), true))
        );
        assert_eq!(exit(code), None);
    }

    #[test]
    fn a_call_may_never_return() {
        // jz 1f; call rax; ret; 1: pop rbx; ret
        assert_eq!(
            exit(b"\x74\x03\xff\xd0\xc3\x5b\xc3"),
            Some(((Sp, 8), SAME, true))
        );
        let disputed = b"\xff\xd0\x74\x01\xc3\x5b\xc3";
        assert_eq!(exit(disputed), None);
        assert_eq!(exit(b"\xff\xd0\x5b\xc3"), Some(((Sp, 8), SAME, false)));
    }

    #[test]
    fn nothing_is_derived_past_a_lost_stack_pointer_or_a_moved_return_address() {
        // mov rsp, rdi; ret. And pop rcx; pop rdx; push rcx; ret. And an endless loop.
        for code in [&b"\x48\x89\xfc\xc3"[..], b"\x59\x5a\x51\xc3", b"\xeb\xfe"] {
            assert_eq!(exit(code), None, "{code:x?}");
        }
    }
}

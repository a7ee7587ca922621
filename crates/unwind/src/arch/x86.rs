//! x86-64 and 32-bit x86.

use super::{Arch, CLONE_ARGUMENTS, CLONE_CODE, CallForm, Isa, Leaf, PEEK, SignalFrame};

/// x86 with words of `WORD` bytes.
pub(crate) struct X86Family<const WORD: u64>;
pub(crate) type X86_64 = X86Family<8>;
pub(crate) type X86 = X86Family<4>;

const RET: u8 = 0xc3;
const PUSH_FP: u8 = 0x55;

fn without_endbr(code: &[u8]) -> &[u8] {
    match code {
        [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, rest @ ..] => rest,
        _ => code,
    }
}

/// The length of the `call r/m` that `code` starts with.
fn indirect_call_length(code: &[u8]) -> Option<usize> {
    let [0xff, modrm, rest @ ..] = code else {
        return None;
    };
    let (mode, operation, base) = (modrm >> 6, modrm >> 3 & 7, modrm & 7);
    let has_index = mode != 3 && base == 4;
    let base = if has_index { rest.first()? & 7 } else { base };
    let displacement = match mode {
        0 if base == 5 => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    (operation == 2).then_some(2 + usize::from(has_index) + displacement)
}

impl<const WORD: u64> X86Family<WORD> {
    /// The rest of an instruction that starts by saying that its operands are whole words.
    fn word_sized(code: &[u8]) -> &[u8] {
        let prefix: &[u8] = if WORD == 8 { &[0x48] } else { &[] };
        code.strip_prefix(prefix).unwrap_or_default()
    }

    fn copies_sp_to_fp(code: &[u8]) -> bool {
        matches!(Self::word_sized(code), [0x89, 0xe5, ..] | [0x8b, 0xec, ..])
    }
}

impl<const WORD: u64> Isa for X86Family<WORD> {
    const ARCH: Arch = if WORD == 8 { Arch::X86_64 } else { Arch::X86 };
    const WORD: u64 = WORD;
    const SP: u16 = if WORD == 8 { 7 } else { 4 };
    const FP: u16 = if WORD == 8 { 6 } else { 5 };
    const PC: u16 = if WORD == 8 { 16 } else { 8 };
    const LINK: Option<u16> = None;

    const PERF_NUMBERS: &'static [u16] = if WORD == 8 {
        &[0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8]
    } else {
        &[0, 2, 3, 1, 7, 6, 4, 5, 8]
    };

    const SWAP_SIZES: std::ops::Range<u64> = if WORD == 8 { 240..480 } else { 128..256 };

    /// It loads the stack pointer from a `ucontext_t`. In 32 bits it also pushes without saying so.
    fn safe_part_of_swap(code: &[u8]) -> Option<usize> {
        let end_of = |load: &[u8]| {
            let start = code.windows(load.len()).position(|it| it == load)?;
            Some(start + load.len())
        };
        match WORD {
            8 => end_of(b"\x48\x8b\xa2\xa0\0\0\0"),
            _ => end_of(b"\x8b\x48\x4c\x8b\x60\x30").map(|_| 0),
        }
    }

    fn call_before(code: &[u8; PEEK]) -> CallForm {
        let direct = match *code {
            [.., 0xe8, a, b, c, d] => Some(i32::from_le_bytes([a, b, c, d]).into()),
            _ => None,
        };
        let ends_here = |length| indirect_call_length(&code[PEEK - length..]) == Some(length);
        CallForm {
            direct,
            indirect: (2..=7).any(ends_here),
        }
    }

    fn leaf(before: &[u8; PEEK], at: &[u8; PEEK]) -> Leaf {
        let (pushed, certain) = match (before, without_endbr(at)) {
            ([.., PUSH_FP], at) if Self::copies_sp_to_fp(at) => (1, true),
            (_, [PUSH_FP, next @ ..]) if Self::copies_sp_to_fp(next) => (0, true),
            (_, [RET | 0xc2, ..]) => (0, true),
            // lld and mold give the PLT no CFI. On its way to the lazy resolver it pushes the
            // symbol's number, and then the library's.
            (
                [.., 0xff, 0x35 | 0xb3, _, _, _, _],
                [0xff, 0x25 | 0xa3, ..] | [0xf2, 0xff, 0x25, ..],
            ) => (2, true),
            ([.., 0x68, _, _, _, _], [0xe9, ..] | [0xf2, 0xe9, ..]) => (1, true),
            (_, [0xff, 0x35 | 0xb3, _, _, _, _, 0xff | 0xf2, ..]) => (1, true),
            _ => (0, Self::is_plt_stub(at)),
        };
        Leaf { pushed, certain }
    }

    fn is_plt_stub(at: &[u8; PEEK]) -> bool {
        let jump = match without_endbr(at) {
            // A `bnd` prefix, or mold's load of the symbol's number.
            [0xf2, jump @ ..]
            | [0x41, 0xbb, _, _, _, _, jump @ ..]
            | [0xb9, _, _, _, _, jump @ ..] => jump,
            jump => jump,
        };
        matches!(jump, [0xff, 0x25 | 0xa3, ..])
    }

    /// It drops the coroutine's arguments: `mov %rbx, %rsp`, or `lea (%esp, %ebx, 4), %esp`.
    fn ends_coroutine(at: &[u8]) -> bool {
        match WORD {
            8 => without_endbr(at).starts_with(b"\x48\x89\xdc\x48\x8b\x3c\x24"),
            _ => without_endbr(at).starts_with(b"\x8d\x24\x9c"),
        }
    }

    /// It clears the frame pointer, takes the argument, and calls through a register.
    fn starts_thread(before: &[u8]) -> bool {
        match WORD {
            8 => before.ends_with(b"\x31\xed\x5f\x41\xff\xd1"),
            _ => before.ends_with(b"\x89\xe8\x31\xed\xff\xd0"),
        }
    }

    /// The second argument is the stack for `clone`, and the size of a structure for `clone3`.
    #[inline]
    fn may_be_newborn(register: impl Fn(u16) -> Option<u64>) -> Option<bool> {
        let second = register(if WORD == 8 { 4 } else { 1 })?;
        let fits = register(Self::SP)?.wrapping_sub(second) <= CLONE_ARGUMENTS
            || matches!(second, 64..=128 if second.is_multiple_of(8));
        // `syscall` leaves the address after itself in `rcx`.
        Some(fits && (WORD == 4 || register(Self::PC)?.wrapping_sub(register(2)?) < PEEK as u64))
    }

    fn follows_clone(before: &[u8; CLONE_CODE]) -> bool {
        let (call, clone) = match WORD {
            8 => ([0x0f, 0x05], 56),
            _ => ([0xcd, 0x80], 120),
        };
        let mut calls = (0..CLONE_CODE - 1)
            .rev()
            .filter(|&at| before[at..].starts_with(&call));
        let Some(last) = calls.next().filter(|&at| at + PEEK >= CLONE_CODE) else {
            return false;
        };
        (calls.next().unwrap_or(0)..last).any(|at| match before[at..last] {
            // musl writes only the low byte.
            [0xb8, number, 0, 0, 0, ..] | [0x31, 0xc0, 0xb0, number, ..] => number == clone,
            [0xb8, 0xb3, 1, 0, 0, ..] => true,
            _ => false,
        })
    }

    /// 32-bit code calls the vDSO for that, and so is in no doubt.
    #[inline]
    fn may_be_ending(register: impl Fn(u16) -> Option<u64>) -> Option<bool> {
        Some(WORD == 8 && register(Self::FP)? == 0 && register(2)? == register(Self::PC)?)
    }

    fn ends_task(before: &[u8; PEEK]) -> Option<u64> {
        // In glibc and in musl, the function's result becomes the status.
        let ends: [&[u8]; 2] = [
            b"\x48\x89\xc7\xb8\x3c\0\0\0\x0f\x05",
            b"\x89\xc7\x31\xc0\xb0\x3c\x0f\x05",
        ];
        let call = ends.iter().find_map(|it| before.strip_suffix(*it))?;
        matches!(call, [.., 0xff, 0xd0..=0xd7]).then_some(2)
    }

    fn signal_frame(code: &[u8]) -> Option<SignalFrame> {
        /// Stands for a saved register that has no DWARF number here.
        const OTHER: u16 = u16::MAX;
        const ORDER_64: &[u16] = &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
        const ORDER_32: &[u16] = &[7, 6, 5, 4, 3, 2, 1, 0, OTHER, OTHER, 8];
        // The sample may be at the move, at the system call, or inside that call.
        let is = |sequence: &[u8]| {
            let is_after = |done: usize| code[PEEK - done..].starts_with(sequence);
            is_after(0) || is_after(sequence.len() - 2) || is_after(sequence.len())
        };
        let frame = |first, registers| Some(SignalFrame { first, registers });
        match WORD {
            8 if is(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05") || is(b"\xb8\x0f\0\0\0\x0f\x05") => {
                frame(40, ORDER_64)
            }
            4 if is(b"\xb8\xad\0\0\0\xcd\x80") => frame(176, ORDER_32),
            // The old kind of frame, whose trampoline first pops the signal's number.
            4 if code[PEEK..].starts_with(b"\x58\xb8\x77\0\0\0\xcd\x80") => frame(20, ORDER_32),
            4 if is(b"\xb8\x77\0\0\0\xcd\x80") => frame(16, ORDER_32),
            _ => None,
        }
    }

    fn sets_frame_pointer(code: &[u8]) -> bool {
        (0..code.len()).map(|at| &code[at..]).any(|code| {
            // Go before 1.21 uses `lea rbp, [rsp + n]`.
            Self::copies_sp_to_fp(code)
                || matches!(Self::word_sized(code), [0x8d, 0x2c | 0x6c | 0xac, 0x24, ..])
        })
    }

    fn reserves_stack(code: &[u8]) -> bool {
        (0..code.len()).any(|at| matches!(Self::word_sized(&code[at..]), [0x81 | 0x83, 0xec, ..]))
    }

    /// `pop rbp` or `leave`, then `ret`. The byte of `ret` alone turns up in other instructions.
    fn since_last_epilogue(code: &[u8]) -> &[u8] {
        let is_end = |pair: &[u8]| matches!(pair, [0x5d | 0xc9, RET]);
        let last = code.windows(2).rposition(is_end);
        last.map_or(code, |at| &code[at + 2..])
    }

    fn since_last_return(code: &[u8]) -> &[u8] {
        code.rsplit(|&byte| byte == RET).next().unwrap_or(code)
    }
}

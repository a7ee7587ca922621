//! aarch64.

use super::{Arch, CLONE_ARGUMENTS, CLONE_CODE, CallForm, Isa, Leaf, PEEK, SignalFrame};

pub(crate) struct Aarch64;

/// x0 to x30, sp and pc, which DWARF, perf and signal frames all number alike.
const IN_ORDER: &[u16] = &[
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
    26, 27, 28, 29, 30, 31, 32,
];

fn instructions(code: &[u8]) -> impl DoubleEndedIterator<Item = u32> + ExactSizeIterator {
    code.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// The numbers of some system calls.
const EXIT: u64 = 93;
const CLONE: u64 = 220;
const CLONE3: u64 = 435;
const SVC: u32 = 0xd400_0001;

/// `mov x8, #number`.
fn choice_of_call(number: u64) -> u32 {
    0xd280_0008 | (number as u32) << 5
}

/// `ret`, `retaa` or `retab`.
fn is_return(instruction: u32) -> bool {
    matches!(instruction, 0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff)
}

fn is_adrp_x16(instruction: u32) -> bool {
    instruction & 0x9f00_001f == 0x9000_0010
}

impl Isa for Aarch64 {
    const ARCH: Arch = Arch::Aarch64;
    const WORD: u64 = 8;
    const SP: u16 = 31;
    const FP: u16 = 29;
    const PC: u16 = 32;
    const LINK: Option<u16> = Some(30);

    const PERF_NUMBERS: &'static [u16] = IN_ORDER;
    const JUMP_BUFFER: Option<u16> = Some(0);

    fn call_before(code: &[u8; PEEK]) -> CallForm {
        let instruction = instructions(code).next_back().unwrap_or(0);
        let is_bl = instruction >> 26 == 0b10_0101;
        let distance = i64::from((instruction << 6) as i32 >> 4) - 4;
        // `blr`, and its forms that authenticate the pointer.
        CallForm {
            direct: is_bl.then_some(distance),
            indirect: instruction & 0xfeff_f000 == 0xd63f_0000,
        }
    }

    fn leaf(before: &[u8; PEEK], at: &[u8; PEEK]) -> Leaf {
        const BR_X17: u32 = 0xd61f_0220;
        // A PLT stub is four instructions, from an `adrp x16` to a `br x17`.
        let around = || instructions(before).chain(instructions(at));
        let mut stubs = around().skip(1).zip(around().skip(4));
        let in_stub = stubs.any(|(first, last)| is_adrp_x16(first) && last == BR_X17);
        // The first stub of all pushes two registers, and then is like the others.
        let certain = in_stub && !Self::reserves_stack(before);
        Leaf {
            pushed: 0,
            certain: certain || instructions(at).next().is_some_and(is_return),
        }
    }

    /// `adrp x16`, perhaps after a `bti`.
    fn is_plt_stub(at: &[u8; PEEK]) -> bool {
        instructions(at).take(2).any(is_adrp_x16)
    }

    /// The kernel's trampoline in the vDSO has no CFI on purpose, and leaves unwinders to know it.
    fn signal_frame(code: &[u8]) -> Option<SignalFrame> {
        /// `mov x8, #139; svc #0`
        const SEQUENCE: &[u8] = b"\x68\x11\x80\xd2\x01\0\0\xd4";
        /// After a `siginfo_t`, the head of a `ucontext_t`, and the fault address.
        const FIRST: u64 = 128 + 176 + 8;
        let is_after = |done| code[PEEK - done..].starts_with(SEQUENCE);
        (is_after(0) || is_after(4) || is_after(8)).then_some(SignalFrame {
            first: FIRST,
            registers: IN_ORDER,
        })
    }

    /// `ldp x1, x0, [sp], #16; blr x1`
    fn starts_thread(before: &[u8]) -> bool {
        before.ends_with(b"\xe1\x03\xc1\xa8\x20\0\x3f\xd6")
    }

    /// The call's number is still in x8, and the stack that `clone` was given in x1.
    #[inline]
    fn may_be_newborn(register: impl Fn(u16) -> Option<u64>) -> Option<bool> {
        Some(match register(8)? {
            CLONE => register(Self::SP)?.wrapping_sub(register(1)?) <= CLONE_ARGUMENTS,
            number => number == CLONE3,
        })
    }

    /// `mov x8, #number`, and then `svc #0`.
    fn follows_clone(before: &[u8; CLONE_CODE]) -> bool {
        let is_number = |it| [CLONE, CLONE3].map(choice_of_call).contains(&it);
        let mut earlier = instructions(before).rev();
        earlier.by_ref().take(5).any(|it| it == SVC)
            && earlier.take_while(|&it| it != SVC).any(is_number)
    }

    #[inline]
    fn may_be_ending(register: impl Fn(u16) -> Option<u64>) -> Option<bool> {
        Some(register(8)? == EXIT && register(Self::FP)? == 0)
    }

    /// `blr`, `mov x8, #93` and `svc #0`.
    fn ends_task(before: &[u8; PEEK]) -> Option<u64> {
        let mut earlier = instructions(before).rev();
        let is_exit = earlier.next()? == SVC && earlier.next()? == choice_of_call(EXIT);
        (is_exit && earlier.next()? & 0xffff_fc1f == 0xd63f_0000).then_some(4)
    }

    /// `add x29, sp, #n`, which includes `mov x29, sp`; or Go's `sub x29, sp, #8`.
    fn sets_frame_pointer(code: &[u8]) -> bool {
        instructions(code).any(|instruction| instruction & 0xbf80_03ff == 0x9100_03fd)
    }

    /// `sub sp, sp, #n`, or a store of one or two registers that moves sp first.
    fn reserves_stack(code: &[u8]) -> bool {
        let forms = [
            (0xff80_03ff, 0xd100_03ff),
            (0x3bc0_03e0, 0x2980_03e0),
            (0x3b60_0fe0, 0x3800_0fe0),
        ];
        instructions(code)
            .any(|instruction| forms.iter().any(|(mask, form)| instruction & mask == *form))
    }

    fn since_last_return(code: &[u8]) -> &[u8] {
        instructions(code)
            .rposition(is_return)
            .map_or(code, |index| &code[(index + 1) * 4..])
    }
}

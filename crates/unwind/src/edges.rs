//! The instructions at which a function is entered and left.
//!
//! A probe anywhere else than at the start of an instruction would corrupt the program, so code that does
//! not decode beyond doubt has no edges.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};

use crate::Arch;

/// A call begins. At this and the next three, the stack is as it was when the function was called.
pub const ENTRY: u8 = 1;
/// It returns.
pub const RETURN: u8 = 2;
/// It may go on in another function.
pub const TAIL_CALL: u8 = 4;
/// It may come to an entry again, as after Go has grown its stack.
pub const RESTART: u8 = 8;

/// One stretch of a function's code.
pub struct Part {
    /// Its address, or its offset in the file.
    pub start: u64,
    /// Its bytes.
    pub code: Vec<u8>,
    /// Whether calls begin here. Others are only jumped to.
    pub is_entry: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// It leaves the stack pointer alone, and so many of the first arguments, and goes on.
    Plain(usize),
    SystemCall,
    /// It changes the stack pointer, or may go anywhere within the function.
    Other,
    /// The kernel does this for a thread that has hit its probe. Any other takes a second trap, at twice the cost.
    Emulated,
    Jump(u64),
    JumpAway,
    Return,
}

fn x86_step(it: &Instruction, last: &Instruction) -> Option<Step> {
    let moves_sp = it.stack_pointer_increment() != 0
        || it.op0_register().full_register() == Register::RSP && it.mnemonic() != Mnemonic::Cmp;
    let is_switch = it.memory_index() != Register::None
        || last.mnemonic() == Mnemonic::Add
            && last.op1_kind() != OpKind::Immediate8to64
            && last.op0_register() == it.op0_register();
    use Mnemonic::{Add, And, Cmp, Endbr64, Lea, Mov, Movzx, Nop, Or, Shl, Shr, Sub, Test, Xor};
    use Register::{RCX, RDI, RDX, RSI};
    let arguments = [RDI, RSI, RDX, RCX];
    let kept = match it.mnemonic() {
        Endbr64 | Nop | Test | Cmp => arguments.len(),
        Mov | Movzx | Lea | Add | Sub | And | Or | Xor | Shl | Shr => {
            let written = it.op0_register().full_register();
            arguments.iter().take_while(|&&it| it != written).count()
        }
        _ => 0,
    };
    Some(match it.flow_control() {
        _ if it.is_invalid() => return None,
        FlowControl::Return => Step::Return,
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            Step::Jump(it.near_branch_target())
        }
        FlowControl::IndirectBranch if !is_switch => Step::JumpAway,
        _ if matches!(it.code(), Code::Push_r64 | Code::Call_rel32_64) => Step::Emulated,
        _ if it.code() == Code::Syscall => Step::SystemCall,
        FlowControl::Next if !moves_sp => Step::Plain(kept),
        _ => Step::Other,
    })
}

fn x86_steps(part: &Part) -> Option<Vec<(u64, Step)>> {
    let (decoder, mut last) = (
        Decoder::with_ip(64, &part.code, part.start, DecoderOptions::NONE),
        Instruction::default(),
    );
    decoder
        .into_iter()
        .map(|it| Some((it.ip(), x86_step(&it, &std::mem::replace(&mut last, it))?)))
        .collect()
}

fn arm_steps(part: &Part) -> Vec<(u64, Step)> {
    let words = part
        .code
        .as_chunks()
        .0
        .iter()
        .map(|it| u32::from_le_bytes(*it));
    let words = || (0..).map(|at: u64| part.start + 4 * at).zip(words.clone());
    let target = |at: u64, word: u32, low: u32, bits: u32| {
        at.wrapping_add_signed(4 * i64::from((word << (32 - low - bits)) as i32 >> (32 - bits)))
    };
    // Constants may lie among the instructions.
    let loads = words().filter(|it| it.1 & 0x3b00_0000 == 0x1800_0000);
    let constants = BTreeSet::from_iter(loads.flat_map(|(at, word)| {
        (0..1 << (word >> 30).min(2)).map(move |it| target(at, word, 5, 19).wrapping_add(4 * it))
    }));
    let step = |(at, word): (u64, u32)| match word {
        0xd65f_03c0 => Step::Return,
        0xd400_0001 => Step::SystemCall,
        _ if word >> 26 == 0b101 => Step::Jump(target(at, word, 0, 26)),
        _ if word >> 24 == 0x54 || word >> 25 & 0x3f == 0x1a => Step::Jump(target(at, word, 5, 19)),
        _ if word >> 25 & 0x3f == 0x1b => Step::Jump(target(at, word, 5, 14)),
        _ if word & 0xffff_fc1f == 0xd61f_0000 => Step::JumpAway,
        _ => Step::Other,
    };
    words()
        .filter(|it| !constants.contains(&it.0))
        .map(|it| (it.0, step(it)))
        .collect()
}

fn decode(arch: Arch, part: &Part) -> Option<Vec<(u64, Step)>> {
    match arch {
        _ if part.start.checked_add(part.code.len() as u64).is_none() => None,
        Arch::X86_64 => x86_steps(part),
        Arch::Aarch64 => Some(arm_steps(part)),
        Arch::X86 => None,
    }
}

/// The part that runs from `start` to the first instruction after which nothing follows, if `code` has that.
/// It is for code that no table describes.
pub fn stretch(arch: Arch, start: u64, mut code: Vec<u8>) -> Option<Part> {
    use FlowControl::{Exception, IndirectBranch, Interrupt, Return, UnconditionalBranch};
    let length = match arch {
        Arch::X86_64 => {
            let all = Decoder::new(64, &code, DecoderOptions::NONE).into_iter();
            let is_last = |it: &Instruction| {
                it.code() == Code::Hlt
                    || matches!(
                        it.flow_control(),
                        Return | UnconditionalBranch | IndirectBranch | Exception | Interrupt
                    )
            };
            all.take_while(|it| !it.is_invalid())
                .find(is_last)?
                .next_ip() as usize
        }
        Arch::Aarch64 => {
            // `b`; `br` and `ret`; `brk`.
            let is_last = |word: u32| {
                word >> 26 == 0b101 || word & 0xffbf_fc1f == 0xd61f_0000 || word >> 21 == 0x6a1
            };
            4 + 4 * code
                .as_chunks()
                .0
                .iter()
                .position(|it| is_last(u32::from_le_bytes(*it)))?
        }
        Arch::X86 => return None,
    };
    code.truncate(length);
    Some(Part {
        start,
        code,
        is_entry: false,
    })
}

/// Where the direct jumps of a part go to.
pub fn jumps(arch: Arch, part: &Part) -> Vec<u64> {
    let target = |(_, step)| {
        if let Step::Jump(target) = step {
            Some(target)
        } else {
            None
        }
    };
    decode(arch, part)
        .into_iter()
        .flatten()
        .filter_map(target)
        .collect()
}

/// The instructions before and after each of its system calls.
pub fn around_system_calls(arch: Arch, part: &Part) -> Vec<[u64; 2]> {
    let steps = decode(arch, part).unwrap_or_default();
    let calls = steps.windows(3).filter(|it| it[1].1 == Step::SystemCall);
    calls.map(|it| [it[0].0, it[2].0]).collect()
}

/// What may happen at each edge of a function that is made of these parts, by the edge's address.
pub fn find(arch: Arch, parts: &[Part]) -> Option<BTreeMap<u64, u8>> {
    find_with_arguments(arch, parts, 0)
}

/// The same, with up to four `arguments` still in their registers at the entry.
pub fn find_with_arguments(
    arch: Arch,
    parts: &[Part],
    arguments: usize,
) -> Option<BTreeMap<u64, u8>> {
    let steps: Vec<_> = parts
        .iter()
        .map(|it| decode(arch, it))
        .collect::<Option<_>>()?;
    let starts = BTreeSet::from_iter(steps.iter().flatten().map(|it| it.0));
    let part_at = |address: u64| {
        parts
            .iter()
            .find(|it| address.wrapping_sub(it.start) < it.code.len() as u64)
    };
    let (mut edges, mut targets) = (BTreeMap::<u64, u8>::new(), BTreeSet::new());
    for &(address, step) in steps.iter().flatten() {
        let edge = match step {
            Step::Return => RETURN,
            Step::JumpAway => TAIL_CALL,
            Step::Jump(target) => match part_at(target) {
                None => TAIL_CALL,
                Some(part) if part.is_entry && part.start == target => RESTART,
                Some(_) => {
                    targets.insert(*starts.get(&target)?);
                    continue;
                }
            },
            _ => continue,
        };
        edges.insert(address, edge);
    }
    for steps in steps
        .iter()
        .zip(parts)
        .filter(|it| it.1.is_entry)
        .map(|it| it.0)
    {
        let straight = steps.iter().take_while(|it| !targets.contains(&it.0));
        let cheap = straight
            .copied()
            .find(|it| !matches!(it.1, Step::Plain(kept) if kept >= arguments))
            .filter(|it| !matches!(it.1, Step::Plain(_) | Step::Other | Step::SystemCall));
        *edges
            .entry(cheap.or(steps.first().copied())?.0)
            .or_default() |= ENTRY;
    }
    Some(edges)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edges(arch: Arch, code: &[u8]) -> Option<Vec<(u64, u8)>> {
        let part = Part {
            start: 0,
            code: code.into(),
            is_entry: true,
        };
        find(arch, &[part]).map(Vec::from_iter)
    }

    #[test]
    fn a_call_begins_at_the_first_cheap_instruction_that_it_passes_once() {
        // endbr64; push rbx; pop rbx; ret
        assert_eq!(
            edges(Arch::X86_64, b"\xf3\x0f\x1e\xfa\x53\x5b\xc3").unwrap(),
            [(4, ENTRY), (6, RETURN)]
        );
        // sub rsp, 8; call; add rsp, 8; jmp away
        let tail = b"\x48\x83\xec\x08\xe8\0\x01\0\0\x48\x83\xc4\x08\xeb\x70";
        assert_eq!(
            edges(Arch::X86_64, tail).unwrap(),
            [(0, ENTRY), (13, TAIL_CALL)]
        );
        // nop; again: dec edi; jne again; ret
        assert_eq!(
            edges(Arch::X86_64, b"\x90\xff\xcf\x75\xfc\xc3").unwrap(),
            [(0, ENTRY), (5, RETURN)]
        );
        // Go: cmp rsp, [r14 + 16]; jbe grow; ret; grow: jmp start
        let go = b"\x49\x3b\x66\x10\x76\x01\xc3\xeb\xf7";
        assert_eq!(
            edges(Arch::X86_64, go).unwrap(),
            [(4, ENTRY), (6, RETURN), (7, RESTART)]
        );
    }

    #[test]
    fn an_entry_with_arguments_comes_before_any_of_them_changes() {
        let entry = |code: &[u8], arguments| {
            let (start, code, is_entry) = (0, code.into(), true);
            find_with_arguments(
                Arch::X86_64,
                &[Part {
                    start,
                    code,
                    is_entry,
                }],
                arguments,
            )
            .unwrap()
            .pop_first()
        };
        // mov rax, rdi or mov rdi, rax; push rbx; pop rbx; ret
        assert_eq!(entry(b"\x48\x89\xf8\x53\x5b\xc3", 4), Some((3, ENTRY)));
        assert_eq!(entry(b"\x48\x89\xc7\x53\x5b\xc3", 1), Some((0, ENTRY)));
        // shr rdx, 23 changes the third, and xchg rax, rdi more than it names first.
        assert_eq!(entry(b"\x48\xc1\xea\x17\x53\x5b\xc3", 2), Some((4, ENTRY)));
        assert_eq!(entry(b"\x48\xc1\xea\x17\x53\x5b\xc3", 3), Some((0, ENTRY)));
        assert_eq!(entry(b"\x48\x87\xf8\x53\x5b\xc3", 1), Some((0, ENTRY)));
    }

    #[test]
    fn doubtful_code_gets_no_probe() {
        // A jump into the middle of a move, a cut-off move, and nothing.
        for code in [&b"\xeb\x01\xb8\xc3\0\0\0\xc3"[..], b"\xc3\xb8\0", b""] {
            assert_eq!(edges(Arch::X86_64, code), None);
        }
        // ldr x0, constant; ret; a constant that reads as two jumps
        let words = [0x5800_0040_u32, 0xd65f_03c0, 0x1400_0100, 0x1400_0100].map(u32::to_le_bytes);
        assert_eq!(
            edges(Arch::Aarch64, words.as_flattened()).unwrap(),
            [(0, ENTRY), (4, RETURN)]
        );
    }
}

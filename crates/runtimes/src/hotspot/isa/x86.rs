//! x86-64.

use unspool_unwind::{Base, Explorer, FpValue};

use super::table::{FrameState, INTERPRETED, Isa, METHOD};
use crate::hotspot::talk::WayOut;
use crate::hotspot::talk::Where::{self, AtFp, AtSp, Fp, Register, Sp};

pub const X86: Isa = Isa {
    versions: &[8, 11, 17, 18, 19, 20, 21, 25],
    bare: WayOut::at_depth(0, false),
    bytecode: R13,
    method: 1,
    padding: 0,
    ends_with_call,
    in_prologue,
    in_epilogue,
    pushed: |_| 0,
    entering,
    leaving,
    in_adapter: |code, at| Some(in_adapter(code, at)),
    derive,
    // `mov rsp, [r15 + ...]`
    is_return_barrier: |code| code.starts_with(b"\x49\x8b\xa7"),
    return_instruction: &[0xc3],
};

/// DWARF's numbers.
const RAX: u16 = 0;
const RBX: u16 = 3;
const RDI: u16 = 5;
const R11: u16 = 11;
const R13: u16 = 13;

/// The first place of some instructions.
fn find(code: &[u8], wanted: &[u8]) -> Option<usize> {
    code.windows(wanted.len()).position(|it| it == wanted)
}

fn ends_with_call(code: &[u8]) -> bool {
    let before = |distance| {
        code.get(code.len().wrapping_sub(distance)..)
            .unwrap_or_default()
    };
    let is_indirect = |distance| matches!(before(distance), [0xff, form, ..] if form >> 3 & 7 == 2);
    before(5).starts_with(&[0xe8]) || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
}

const MAX_PROLOGUE: usize = 64;
const PUSH_FP: u8 = 0x55;
const POP_FP: u8 = 0x5d;
const SET_FP: &[u8] = &[0x48, 0x8b, 0xec];

/// How each version's poll for a safepoint starts, and its length up to the return.
const POLLS: [(&[u8], usize); 6] = [
    (b"\x49\x3b\xa7", 13),
    (b"\x49\x3b\x67", 10),
    (b"\x4d\x8b\x97", 10),
    (b"\x4d\x8b\x57", 7),
    (b"\x49\xba", 13),
    (b"\x85\x05", 6),
];

/// The forms of `add rsp` or `sub rsp`, by the byte that tells which.
fn adjustments(operation: u8, amount: i64) -> impl Iterator<Item = Vec<u8>> {
    let short = i8::try_from(amount).map(|it| vec![0x48, 0x83, operation, it as u8]);
    let long = [&[0x48, 0x81, operation][..], &(amount as i32).to_le_bytes()].concat();
    short.into_iter().chain([long])
}

/// The step at `at` in the code from a method's entry on, for a frame of `size` bytes.
fn in_prologue(code: &[u8], at: usize, size: i64) -> Option<WayOut> {
    let code = &code[..code.len().min(MAX_PROLOGUE)];
    let reservation = |amount| adjustments(0xec, amount).find_map(|it| find(code, &it));
    let pushing = reservation(size - 16).and_then(|reserves| {
        let before = &code[..reserves];
        let before = before.strip_suffix(SET_FP).unwrap_or(before);
        Some((before.strip_suffix(&[PUSH_FP])?.len(), reserves))
    });
    // A small leaf reserves all at once, and the JVM may have written a jump over that.
    const LONG_FORM: usize = 7;
    match (pushing, reservation(size - 8).unwrap_or(0)) {
        (Some((pushes, _)), _) if at <= pushes => Some(WayOut::at_depth(0, false)),
        (Some((_, reserves)), _) => (at <= reserves).then_some(WayOut::at_depth(8, true)),
        (None, reserves) if at <= reserves => Some(WayOut::at_depth(0, false)),
        (None, reserves) => {
            (at == reserves + LONG_FORM).then_some(WayOut::at_depth(size - 8, false))
        }
    }
}

/// An epilogue releases the frame, pops the frame pointer, polls for a safepoint and returns.
fn in_epilogue(code: &[u8], at: usize, size: i64) -> Option<WayOut> {
    let pops_at = |at: usize| {
        code.get(at) == Some(&POP_FP)
            && adjustments(0xc4, size - 16).any(|it| code[..at].ends_with(&it))
    };
    let has_popped = |distance: usize| {
        let pop = at.wrapping_sub(distance + 1);
        let is_polling = |&(start, length): &(&[u8], usize)| {
            distance <= length && code[pop + 1..].starts_with(start)
        };
        pops_at(pop) && (distance == 0 || POLLS.iter().any(is_polling))
    };
    if pops_at(at) {
        return Some(WayOut::at_depth(8, true));
    }
    let is_bare = (0..=13).any(has_popped);
    is_bare.then_some(WayOut::at_depth(0, false))
}

/// `pop rax`, and the address of the locals.
const TAKES_RETURN: &[u8] = b"\x58\x4c\x8d\x74\xcc\xf8";
/// `push rax; push rbp; mov rbp, rsp; push r13`
const BUILDS: &[u8] = b"\x50\x55\x48\x8b\xec\x41\x55";
/// `mov [rsp], rsp`, and later `push -9`
const COMPLETES: [&[u8]; 2] = [b"\x48\x89\x24\x24", b"\x68\xf7\xff\xff\xff"];
const LEAVE: u8 = 0xc9;
/// After `leave`: popping the return address and setting the stack pointer, and then jumping. Each has the
/// length of its pop and the two registers.
const RETURNS: [([&[u8]; 2], usize, u16, u16); 2] = [
    ([b"\x41\x5d\x48\x8b\xe3", b"\x41\xff\xe5"], 2, R13, RBX),
    ([b"\x5f\x49\x8b\xe3", b"\xff\xe7"], 1, RDI, R11),
];
/// From JDK 19 on, this many bytes may lie between `leave` and the pop, and between that and the jump.
const MAX_BETWEEN: usize = 32;

fn entering(code: &[u8], at: usize, major_version: u64) -> Option<FrameState> {
    let with_caller_at = |pc| WayOut::bare(pc, Register(R13));
    // Some intrinsics build no frame.
    let Some(builds) = find(code, BUILDS) else {
        return Some((with_caller_at(AtSp(0)), None));
    };
    let step = match at.checked_sub(builds) {
        None if find(code, TAKES_RETURN).is_some_and(|takes| at <= takes) => {
            with_caller_at(AtSp(0))
        }
        None | Some(0) => with_caller_at(Register(RAX)),
        Some(1) => with_caller_at(AtSp(0)),
        Some(2) => with_caller_at(AtSp(8)),
        Some(5) => WayOut {
            sp: Register(R13),
            ..INTERPRETED
        },
        Some(into)
            if into <= find(&code[builds..], COMPLETES[usize::from(major_version >= 22)])? =>
        {
            INTERPRETED
        }
        Some(_) => return None,
    };
    let is_pushed = at.saturating_sub(builds) > 32;
    let method = if is_pushed { METHOD } else { Register(RBX) };
    Some((step, Some((method, None))))
}

fn leaving(code: &[u8], at: usize) -> Option<WayOut> {
    RETURNS
        .iter()
        .find_map(|&([popping, jump], pop_length, pc, sp)| {
            let from = at.saturating_sub(MAX_BETWEEN);
            let pops = from + find(code.get(from..)?, popping)?;
            let jumps = pops + find(&code[pops..], jump).filter(|&it| it <= MAX_BETWEEN)?;
            let before = pops.saturating_sub(MAX_BETWEEN);
            let leaves = before + code[before..pops].iter().rposition(|&it| it == LEAVE)?;
            let is_popped = at >= pops + pop_length;
            let pc = if is_popped { Register(pc) } else { AtSp(0) };
            (leaves < at && at <= jumps).then_some(WayOut::bare(pc, Register(sp)))
        })
}

const PUSH_RETURN: u8 = 0x50;
const POP_RETURN: u8 = 0x58;
/// How an adapter to the interpreter notes its caller's stack pointer, up to JDK 18 and after. Each
/// has the distances from its end at which the return address is in `rax`.
const NOTES_SP: [(&[u8], std::ops::Range<usize>); 2] =
    [(b"\x4c\x8b\xec", 0..8), (b"\x4c\x8d\x6c\x24\x08", 1..9)];
const JUMPS_TO_INTERPRETER: &[u8] = b"\xff\xe1";

/// An adapter moves arguments between registers and the stack, and the return address with them.
fn in_adapter(code: &[u8], at: usize) -> WayOut {
    let before = &code[..at];
    let end_of_last = |wanted: &[u8]| {
        let start = before.windows(wanted.len()).rposition(|it| it == wanted);
        start.map(|start| start + wanted.len())
    };
    for (instruction, is_in_rax) in NOTES_SP {
        if let Some(end) =
            end_of_last(instruction).filter(|&end| Some(end) > end_of_last(JUMPS_TO_INTERPRETER))
        {
            let is_popped = is_in_rax.contains(&(at - end));
            let pc = if is_popped { Register(RAX) } else { AtSp(0) };
            return WayOut::bare(pc, Register(R13));
        }
    }
    match before.last() == Some(&POP_RETURN) || code.get(at) == Some(&PUSH_RETURN) {
        true => WayOut::bare(Register(RAX), Sp(0)),
        false => WayOut::at_depth(0, false),
    }
}

/// `push -1; push rbp; mov rbp, rsp` starts the stub that a method calls at its first entry after a
/// collection. Its own call comes within so many bytes, and it has two ways out.
const ENTRY_BARRIER: &[u8] = b"\x68\xff\xff\xff\xff\x55\x48\x8b\xec";
const ENTRY_BARRIER_CALLS: usize = 200;

fn derive(explorer: &mut Explorer, code: &[u8], offset: usize) -> Option<WayOut> {
    let before = code.get(offset.saturating_sub(ENTRY_BARRIER_CALLS)..offset)?;
    if find(before, ENTRY_BARRIER).is_some() {
        return Some(WayOut {
            pc: AtFp(16),
            sp: Where::AboveFp(24),
            fp: AtFp(0),
        });
    }
    let outlook = explorer.outlook_within(code, offset);
    let exit = outlook.exit.or(outlook.before_record)?;
    let (pc, sp) = match exit.return_slot {
        (Base::Sp, offset) => (AtSp(offset), Sp(offset + 8)),
        (Base::Fp, offset) => (AtFp(offset), Where::AboveFp(offset + 8)),
        (Base::Bx, _) => return None,
    };
    let fp = match exit.fp {
        FpValue::Word((Base::Sp, offset)) => AtSp(offset),
        FpValue::Word((Base::Fp, offset)) => AtFp(offset),
        FpValue::Address((Base::Fp, 0)) => Fp,
        _ => return None,
    };
    Some(WayOut { pc, sp, fp })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instruction_of_a_prologue_and_an_epilogue_has_its_depth() {
        let [bare, pushed] = [(0, false), (8, true)].map(|it| Some(WayOut::at_depth(it.0, it.1)));
        // Touch the stack; push rbp; sub rsp, 32; add rsp, 32; pop rbp; cmp; ja; ret
        let code = b"\x89\x84\x24\0\xc0\xfe\xff\x55\x48\x83\xec\x20\x48\x83\xc4\x20\x5d\x49\x3b\xa7\x40\x03\0\0\x0f\x87\x01\0\0\0\xc3";
        assert_eq!(
            [0, 7, 8, 12].map(|at| in_prologue(code, at, 48)),
            [bare, bare, pushed, None]
        );
        assert_eq!(
            [12, 16, 17, 24, 30, 31].map(|at| in_epilogue(code, at, 48)),
            [None, pushed, bare, bare, bare, None]
        );
        // sub rsp, 24; mov [rsp + 16], rbp
        let code = b"\x48\x81\xec\x18\0\0\0\x48\x89\x6c\x24\x10";
        assert_eq!(
            [0, 7, 12].map(|at| in_prologue(code, at, 32)),
            [bare, Some(WayOut::at_depth(24, false)), None]
        );
    }
}

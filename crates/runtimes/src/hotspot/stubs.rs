//! The code that the JVM makes for itself.

use unspool_unwind::{Base, Explorer, FpValue};

use super::code_cache::Blob;
use super::structs::Vm;
use super::talk::Where::{AtFp, AtSp, Fp, Register, Sp};
use super::talk::register::{R13, RAX};
use super::talk::{WayOut, Where};

/// These only choose where to jump.
const FRAMELESS: [&str; 3] = [
    "vtable chunks",
    "InlineCacheBuffer",
    "MethodHandles adapters",
];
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

/// By following the instructions to their return.
pub fn derive(explorer: &mut Explorer, blob: &Blob, offset: usize) -> Option<WayOut> {
    let outlook = explorer.outlook_within(&blob.bytes, offset);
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

/// The stub through which native code calls Java keeps a frame pointer, as does a virtual thread's entry.
pub const OF_CALL_STUB: WayOut = WayOut {
    pc: AtFp(8),
    sp: Where::AboveFp(16),
    fp: AtFp(0),
};

/// `mov rsp, [r15 + ...]`, with which a return to a frame on the heap starts.
const RETURN_BARRIER: &[u8] = b"\x49\x8b\xa7";
const RETURN: u8 = 0xc3;

/// Whether the code at an offset is bringing back a virtual thread's frames, or is returned to for
/// that. The frame pointer is then that of the thread's entry.
pub fn thaws(blob: &Blob, offset: usize, is_return: bool) -> bool {
    let code = blob.bytes.get(offset..).unwrap_or_default();
    let is_barrier = is_return && code.starts_with(RETURN_BARRIER) && !blob.follows_call(offset);
    let is_of_stubs = blob.name.starts_with("StubRoutines (continuation");
    blob.name.starts_with("StubRoutines") && is_barrier
        || is_of_stubs && !code.starts_with(&[RETURN])
}

pub fn step(
    explorer: &mut Explorer,
    blob: &Blob,
    vm: Vm<'_>,
    offset: usize,
    is_return: bool,
) -> Option<WayOut> {
    let size = 8 * blob.int(vm.frame_size)?;
    let built = (size >= 16).then_some(WayOut::at_depth(size - 8, true));
    match &blob.name[..] {
        name if FRAMELESS.contains(&name) => {
            Some(WayOut::at_depth(0, false)).filter(|_| !is_return)
        }
        "I2C/C2I adapters" => Some(in_adapter(&blob.bytes, offset)).filter(|_| !is_return),
        _ if is_return => built.or_else(|| derive(explorer, blob, offset)),
        _ => derive(explorer, blob, offset),
    }
}

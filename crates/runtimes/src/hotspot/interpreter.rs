//! The interpreter's frames, also while they are being built and taken down.

use super::code_cache::{Blob, find};
use super::structs::Vm;
use super::talk::Where::{AtFp, AtSp, Register};
use super::talk::register::{R11, R13, RAX, RBX, RDI};
use super::talk::{WayOut, Where};
use crate::memory::Memory;

/// A frame keeps its caller's stack pointer, since it grows into the caller's frame.
const BUILT: WayOut = WayOut {
    pc: AtFp(8),
    sp: AtFp(-8),
    fp: AtFp(0),
};
const METHOD: Where = AtFp(-24);

pub fn saved_bytecode(major_version: u64) -> Where {
    AtFp(mark(major_version) + 8)
}

/// A frame that has been built has its own address here, less the size of its monitors. From JDK 22 on
/// that counts from the frame pointer, in words.
pub fn mark(major_version: u64) -> i64 {
    if major_version == 8 { -64 } else { -72 }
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

/// The step, and where the method and its bytecode are.
type FrameState = (WayOut, Option<(Where, Option<Where>)>);

/// The piece of the interpreter that holds an offset: its code, the offset in it, and whether
/// methods are entered there.
fn codelet<'a>(blob: &'a Blob, vm: Vm<'_>, offset: usize) -> Option<(&'a [u8], usize, bool)> {
    let first = vm.word(vm.word(vm.interpreter, 0)?, vm.queue_start)?;
    let mut start = first.checked_sub(blob.start)?;
    (start <= offset as u64).then_some(())?;
    loop {
        let end = start + blob.int(start + vm.codelet_size).filter(|&it| it > 0)? as u64;
        if (offset as u64) < end {
            let description = vm.name(blob.word(start + vm.codelet_description)?)?;
            let code = blob.bytes.get(start as usize..end as usize)?;
            let is_entry = description.contains("method entry");
            return Some((code, offset - start as usize, is_entry));
        }
        start = end;
    }
}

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
            ..BUILT
        },
        Some(into)
            if into <= find(&code[builds..], COMPLETES[usize::from(major_version >= 22)])? =>
        {
            BUILT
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

pub fn state(blob: &Blob, vm: Vm<'_>, offset: usize, is_return: bool) -> Option<FrameState> {
    if is_return {
        return Some((BUILT, Some((METHOD, Some(saved_bytecode(vm.major))))));
    }
    let (code, at, is_entry) = codelet(blob, vm, offset)?;
    let unusual = leaving(code, at).map(|step| (step, None));
    let unusual = unusual.or_else(|| entering(code, at, vm.major).filter(|_| is_entry));
    Some(unusual.unwrap_or((BUILT, Some((METHOD, Some(Register(R13)))))))
}

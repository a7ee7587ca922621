//! The interpreter's frames, also while they are being built and taken down.

use super::code_cache::Blob;
use super::isa::{FrameState, INTERPRETED, ISA, METHOD};
use super::structs::Vm;
use super::talk::Where::{self, AtFp, Register};
use crate::memory::Memory;

pub fn saved_bytecode(major_version: u64) -> Where {
    AtFp(mark(major_version) + 8)
}

/// A frame that has been built has its own address here, less the size of its monitors. From JDK 22 on
/// that counts from the frame pointer, in words.
pub fn mark(major_version: u64) -> i64 {
    if major_version == 8 {
        -64
    } else {
        -72 - 8 * ISA.padding as i64
    }
}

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

pub fn state(blob: &Blob, vm: Vm<'_>, offset: usize, is_return: bool) -> Option<FrameState> {
    if is_return {
        return Some((INTERPRETED, Some((METHOD, Some(saved_bytecode(vm.major))))));
    }
    let (code, at, is_entry) = codelet(blob, vm, offset)?;
    let unusual = (ISA.leaving)(code, at).map(|step| (step, None));
    let unusual = unusual.or_else(|| (ISA.entering)(code, at, vm.major).filter(|_| is_entry));
    Some(unusual.unwrap_or((INTERPRETED, Some((METHOD, Some(Register(ISA.bytecode)))))))
}

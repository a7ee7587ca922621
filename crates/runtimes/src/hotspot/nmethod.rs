//! A compiled method: how far its frame is built at an instruction, and what was inlined there.

use super::code_cache::Blob;
use super::isa::ISA;
use super::stream::Varints;
use super::structs::Vm;
use super::talk::WayOut;
use crate::bytes::{number, word};

/// The JVM inlines to a depth of 15, and further only where it is forced to.
const MAX_INLINED: usize = 64;
const MAX_LOOP: i32 = 1024;
/// Whether the JVM has made a frame return to here, to have it interpreted from then on.
pub fn is_deoptimized(blob: &Blob, vm: Vm<'_>, offset: usize) -> bool {
    let handlers = [
        (vm.deopt_handler, vm.deopt_offset),
        (vm.deopt_mh_handler, vm.deopt_mh_offset),
    ];
    handlers
        .iter()
        .any(|it| blob.part(it.0, it.1) == Some(offset))
}

/// Its records of places, the scopes that those refer to, and its methods.
fn tables<'a>(blob: &'a Blob, vm: Vm<'_>) -> Option<[&'a [u8]; 3]> {
    let records = blob.int(vm.pcs_offset)? as usize..blob.int(vm.pcs_end)? as usize;
    let scopes = blob.part(vm.scopes_data, vm.scopes_data_offset)?;
    let (all, metadata) = match &blob.outside {
        Some([immutable, metadata]) => (immutable, &metadata[..]),
        None => (
            &blob.bytes,
            blob.bytes.get(blob.part(None, vm.metadata_offset)?..)?,
        ),
    };
    Some([all.get(records)?, all.get(scopes..)?, metadata])
}

pub fn step(blob: &Blob, vm: Vm<'_>, offset: usize, is_return: bool) -> Option<WayOut> {
    let size = 8 * blob.int(vm.frame_size)?;
    let is_osr = blob.int(vm.entry_bci)? >= 0;
    let entry = match if is_osr {
        Some(vm.osr_entry)
    } else {
        vm.verified_entry
    } {
        Some(member) => blob.place(member)?,
        None => {
            blob.part(vm.code_begin, vm.code_offset)?
                + number(&blob.bytes, vm.verified_entry_offset?, 2)? as usize
        }
    };
    let is_outside = offset < entry || offset as i64 >= blob.int(vm.stub_offset)?;
    let built = WayOut::at_depth(size - 8, true);
    Some(match (size, is_return) {
        (..16, _) => ISA.bare,
        (_, true) => WayOut::at_depth(size - 8 + (ISA.pushed)(blob.bytes.get(offset..)?), true),
        _ if is_outside && (!is_osr || offset > entry) => ISA.bare,
        _ => (offset.checked_sub(entry))
            .and_then(|at| (ISA.in_prologue)(blob.bytes.get(entry..)?, at, size))
            .or_else(|| (ISA.in_epilogue)(&blob.bytes, offset, size))
            .unwrap_or(built),
    })
}

/// The methods at an instruction, innermost first, each with the index of its bytecode.
///
/// A record is at the end of the instructions that it is for. Unless the JVM was told otherwise,
/// only calls and safepoints have one, so the next record says nothing of what was inlined at another
/// instruction. One that is near and is no call ends a loop, and gives the compiled method that line.
pub fn scopes(
    blob: &Blob,
    vm: Vm<'_>,
    (offset, is_return): (usize, bool),
    has_all_records: bool,
) -> Option<Vec<(u64, u32)>> {
    let [records, data, metadata] = tables(blob, vm)?;
    let code = blob.part(vm.code_begin, vm.code_offset)?;
    let wanted = offset.checked_sub(code)? as i32 + i32::from(!is_return);
    let record = |it| {
        Some((
            number(it, vm.pc_offset, 4)? as i32,
            number(it, vm.pc_scope, 4)?,
        ))
    };
    let size = vm.pc_size.max(1) as usize;
    let mut records = records.chunks_exact(size).filter_map(record);
    let (end, mut next) = records.find(|it| it.0 >= wanted)?;
    let is_exact = has_all_records || (is_return && end == wanted);
    let ends_loop =
        || !is_return && end - wanted < MAX_LOOP && !blob.follows_call(code + end as usize);
    (is_exact || ends_loop()).then_some(())?;

    let mut scopes = Vec::new();
    while next != 0 && scopes.len() < MAX_INLINED {
        let mut stream = Varints::new(data.get(next as usize..)?, vm.major);
        next = stream.unsigned()?.into();
        let method = word(metadata, stream.unsigned()?.checked_sub(1)? as usize)?;
        // The method's entry comes before its first bytecode.
        scopes.push((method, stream.unsigned()?.saturating_sub(1)));
    }
    let inlined = scopes.len().checked_sub(1).filter(|_| next == 0)?;
    Some(scopes.split_off(if is_exact { 0 } else { inlined }))
}

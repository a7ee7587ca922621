//! A compiled method: how far its frame is built at an instruction, and what was inlined there.

use super::code_cache::{Blob, find};
use super::stream::Varints;
use super::structs::Vm;
use super::talk::WayOut;
use crate::bytes::{number, word};

/// The JVM inlines to a depth of 15, and further only where it is forced to.
const MAX_INLINED: usize = 64;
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
        (..16, _) => WayOut::at_depth(0, false),
        (_, true) => built,
        _ if is_outside && (!is_osr || offset > entry) => WayOut::at_depth(0, false),
        _ => (offset.checked_sub(entry))
            .and_then(|at| in_prologue(blob.bytes.get(entry..)?, at, size))
            .or_else(|| in_epilogue(&blob.bytes, offset, size))
            .unwrap_or(built),
    })
}

/// The methods at an instruction, innermost first, each with the index of its bytecode.
///
/// A record is at the end of the instructions that it is for. Unless the JVM was told otherwise,
/// only calls and safepoints have one, so the next record says nothing of another instruction.
pub fn scopes(
    blob: &Blob,
    vm: Vm<'_>,
    (offset, is_return): (usize, bool),
    has_all_records: bool,
) -> Option<Vec<(u64, u32)>> {
    let [records, data, metadata] = tables(blob, vm)?;
    let wanted = offset.checked_sub(blob.part(vm.code_begin, vm.code_offset)?)? as i32
        + i32::from(!is_return);
    let record = |it| {
        Some((
            number(it, vm.pc_offset, 4)? as i32,
            number(it, vm.pc_scope, 4)?,
        ))
    };
    let size = vm.pc_size.max(1) as usize;
    let mut records = records.chunks_exact(size).filter_map(record);
    let (end, mut next) = records.find(|it| it.0 >= wanted)?;
    (has_all_records || (is_return && end == wanted)).then_some(())?;

    let mut scopes = Vec::new();
    while next != 0 && scopes.len() < MAX_INLINED {
        let mut stream = Varints::new(data.get(next as usize..)?, vm.major);
        next = stream.unsigned()?.into();
        let method = word(metadata, stream.unsigned()?.checked_sub(1)? as usize)?;
        // The method's entry comes before its first bytecode.
        scopes.push((method, stream.unsigned()?.saturating_sub(1)));
    }
    (next == 0 && !scopes.is_empty()).then_some(scopes)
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

//! What a function's own code says of how its calls end.

use std::collections::BTreeSet;
use std::ops::Range;

use unspool_unwind::{Arch, calls_after_throw};

use crate::files::{CHUNK_SIZE, FileId, Files};
use crate::need::Want;
use crate::processes::Memory;

/// The bytes at these offsets of a file, as far as it has them.
fn bytes_of(files: &Files, id: FileId, offsets: Range<u64>) -> Result<Vec<u8>, Want> {
    let mut all = Vec::new();
    for number in offsets.start / CHUNK_SIZE..offsets.end.div_ceil(CHUNK_SIZE) {
        let chunk = files.chunk(id, number).ok_or(Want::Code(id, number))?;
        all.extend(chunk);
        if chunk.len() < CHUNK_SIZE as usize {
            break;
        }
    }
    all.drain(..all.len().min((offsets.start % CHUNK_SIZE) as usize));
    all.truncate((offsets.end - offsets.start) as usize);
    Ok(all)
}

/// The low halves of the return addresses which show that an exception has left the function whose
/// entry hook returns to `pc`. Its file must have been placed.
pub(crate) fn signs_of_leaving(
    memory: &Memory,
    files: &Files,
    pc: u64,
) -> Result<BTreeSet<u32>, Want> {
    let find = || {
        let placement = memory.placement_at(pc)?;
        let id = placement.content.file()?;
        let image = files.loaded.get(&id)?.opened.image.as_ref()?;
        let address = image.address_of(placement.offset_of(pc))?;
        let host = image.catcher_at(address)?;
        let entry = address.wrapping_sub(host.start);
        Some((Arch::of_process(false)?, id, host, entry))
    };
    let Some((arch, id, host, entry)) = find() else {
        return Ok(BTreeSet::new());
    };
    let read = |offsets| bytes_of(files, id, offsets);
    let calls = calls_after_throw(arch, &read(host.code)?, &read(host.table)?, entry);
    let in_process = |it: u64| pc.wrapping_sub(entry).wrapping_add(it) as u32;
    Ok(calls.into_iter().map(in_process).collect())
}

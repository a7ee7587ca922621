//! The code that the JVM makes for itself.

use unspool_unwind::Explorer;

use super::code_cache::Blob;
use super::isa::{BY_RECORD, ISA};
use super::structs::Vm;
use super::talk::WayOut;

/// These only choose where to jump.
const FRAMELESS: [&str; 3] = [
    "vtable chunks",
    "InlineCacheBuffer",
    "MethodHandles adapters",
];
/// Whether the code at an offset is bringing back a virtual thread's frames, or is returned to for
/// that. The frame pointer is then that of the thread's entry.
pub fn thaws(blob: &Blob, offset: usize, is_return: bool) -> bool {
    let code = blob.bytes.get(offset..).unwrap_or_default();
    let is_barrier = is_return && (ISA.is_return_barrier)(code) && !blob.follows_call(offset);
    let is_of_stubs = blob.name.starts_with("StubRoutines (continuation");
    blob.name.starts_with("StubRoutines") && is_barrier
        || is_of_stubs && !code.starts_with(ISA.return_instruction)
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
        name if FRAMELESS.contains(&name) => Some(ISA.bare).filter(|_| !is_return),
        "I2C/C2I adapters" => (ISA.in_adapter)(&blob.bytes, offset).filter(|_| !is_return),
        // One of these that calls keeps a frame pointer.
        name if is_return => (built.or_else(|| (ISA.derive)(explorer, &blob.bytes, offset)))
            .or(name.starts_with("StubRoutines").then_some(BY_RECORD)),
        _ => (ISA.derive)(explorer, &blob.bytes, offset),
    }
}

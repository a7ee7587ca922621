//! A function's code and its table of landing pads.

use unspool_unwind::{Arch, calls_after_throw};

/// The first bytes are the end of the entry hook and the length of the table. The code follows that.
pub fn landings(input: &[u8]) {
    let Some((&[entry, split], bytes)) = input.split_first_chunk() else {
        return;
    };
    let (table, code) = bytes.split_at(bytes.len().min(split.into()));
    for arch in [Arch::X86_64, Arch::Aarch64] {
        let calls = calls_after_throw(arch, code, table, entry.into());
        assert!(calls.last().is_none_or(|&it| it <= code.len() as u64));
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let table = [0xff, 0xff, 1, 4, 0, 10, 13, 1];
    // Two calls, a jump through a register and a return; then the pad, with a call and a jump back.
    let code = b"\xe8\0\x01\0\0\xe8\0\x02\0\0\xff\xe0\xc3\xe8\0\x03\0\0\xeb\xf6";
    vec![[&[5, 8], &table[..], code].concat()]
}

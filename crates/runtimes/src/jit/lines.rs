//! The lines in a jitdump's record of debug information.

use std::ops::Range;

use unspool_capture::Role;

use crate::bytes::word;
use crate::catalog::LineMap;

/// An address, a line and a column.
const ENTRY_HEAD: usize = 16;
/// V8 moves its addresses by the size of an ELF header, to suit `perf inject`.
const V8_SHIFT: u64 = 64;

struct LineEntry<'a> {
    address: u64,
    line: u32,
    file: &'a [u8],
}

/// The V8 of node 20 writes other bytes in place of a file's name, NULs among them. So an entry ends
/// at a NUL only if an address of the code follows.
fn entries<'a>(mut rest: &'a [u8], code: &Range<u64>) -> Vec<LineEntry<'a>> {
    let address = |bytes: &[u8]| word(bytes, 0);
    let is_of_code = |it: &u64| (code.start..=code.end.saturating_add(V8_SHIFT)).contains(it);
    let mut entries = Vec::new();
    while let Some((head, tail)) = rest.split_first_chunk::<ENTRY_HEAD>() {
        let is_end = |&at: &usize| {
            tail[at] == 0 && address(&tail[at + 1..]).as_ref().is_some_and(is_of_code)
        };
        // Padding follows the last.
        let last_end = || tail.iter().rposition(|&it| it != 0).map_or(0, |at| at + 1);
        let end = (0..tail.len()).find(is_end).unwrap_or_else(last_end);
        entries.extend(address(head).filter(is_of_code).map(|address| LineEntry {
            address,
            line: u32::from_le_bytes([head[8], head[9], head[10], head[11]]),
            file: &tail[..end],
        }));
        rest = tail.get(end + 1..).unwrap_or_default();
    }
    entries
}

/// The file and the lines of some code, from the record that came before it.
pub fn read<'a>(record: &'a [u8], code: &Range<u64>, name: &[u8]) -> (&'a [u8], LineMap) {
    let function = unspool_languages::function_of(name);
    let is_v8 = function.role == Role::Language;
    // For its baseline code, V8 gives offsets in the bytecode.
    let is_usable = record.starts_with(&code.start.to_le_bytes())
        && !(is_v8 && name.windows(2).any(|it| it == b":^"));
    let rest = record.get(ENTRY_HEAD..).filter(|_| is_usable);
    let entries = entries(rest.unwrap_or_default(), code);
    let shifted = code.start.saturating_add(V8_SHIFT);
    let is_shifted = is_v8 && entries.iter().all(|it| it.address >= shifted);
    let start = if is_shifted { shifted } else { code.start };
    let file = entries.first().map_or(&[][..], |it| it.file);
    // A line of another file, from which something was inlined, would be taken for one of this.
    let is_own = |entry: &LineEntry<'_>| match str::from_utf8(entry.file) {
        _ if !is_v8 => entry.file == file,
        Ok(text) if !text.contains(char::is_control) => entry.file.ends_with(function.file),
        _ => entry.file.len() == function.file.len(),
    };
    let line = |it: &LineEntry<'_>| {
        let offset = (it.address - start).try_into().ok()?;
        Some((offset, it.line * u32::from(is_own(it))))
    };
    let mut lines = Vec::from_iter(entries.iter().filter_map(line));
    lines.sort_by_key(|it| it.0);
    lines.dedup_by_key(|it| it.1);
    (if is_v8 { &[] } else { file }, LineMap(lines))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_of_v8_are_read_past_a_garbled_name_and_not_from_another_file() {
        let entry = |offset: u64, line: u64, file: &[u8]| {
            let head = [0x1040 + offset, line].map(u64::to_le_bytes);
            [head.as_flattened(), file, &[0]].concat()
        };
        let entries = [
            entry(0, 3, b"\x18\0\0\x7f\x01"),
            entry(8, 90, b"/b.js"),
            entry(16, 4, b"/a.js"),
        ];
        let record = [&0x1000_u128.to_le_bytes()[..], &entries.concat(), &[0; 5]].concat();
        let lines = |name: &[u8]| read(&record, &(0x1000..0x1100), name).1.0;
        assert_eq!(lines(b"JS:*f /a.js:3:1"), [(0, 3), (8, 0), (16, 4)]);
        assert_eq!(lines(b"JS:^f /a.js:3:1"), []);
    }
}

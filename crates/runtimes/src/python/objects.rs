//! The strings and the tables of lines that BPF has copied.

use super::probe::FREE_STATE_SHIFT;
use super::version::PyVersion;
use crate::bytes::{number, word};
use crate::catalog::LineMap;

const BYTES_HEADER: usize = 32;

/// The text of a `str`, or as much of it as was copied.
pub fn text(object: &[u8], version: &PyVersion) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    add_text(object, version, &mut text).map(|()| text)
}

/// As [`text`], at the end of a buffer.
pub fn add_text(object: &[u8], version: &PyVersion, text: &mut Vec<u8>) -> Option<()> {
    let layout = &version.layout;
    let (length, state) = (
        number(object, layout.header + 16, 8)?,
        number(object, layout.header + 32, 4)?,
    );
    let state = state >> (FREE_STATE_SHIFT * u64::from(version.has_copies));
    let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 1 << 5 != 0, state & 1 << 6 != 0);
    (is_compact && matches!(width, 1 | 2 | 4)).then_some(())?;
    let header = match is_ascii {
        true => layout.ascii,
        false => layout.compact,
    };
    let units = object.get(header as usize..)?.chunks_exact(width as usize);
    for unit in units.take(length as usize) {
        match number(unit, 0, unit.len())? as u32 {
            // A byte of a path that was not UTF-8.
            escaped @ 0xdc80..=0xdcff => text.push(escaped as u8),
            number => {
                let letter = char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER);
                text.extend(letter.encode_utf8(&mut [0; 4]).bytes());
            }
        }
    }
    Some(())
}

/// The lines by the offset in bytes of their instructions. What was not copied has none.
pub fn lines(object: &[u8], version: &PyVersion, first_line: u32) -> LineMap {
    let object = object
        .get(version.layout.header as usize..)
        .unwrap_or_default();
    let table = object.get(BYTES_HEADER..).unwrap_or_default();
    let length = word(object, 2).unwrap_or(0) as usize;
    let mut bytes = &table[..length.min(table.len())];
    let (mut lines, mut offset, mut line) = (Vec::<(u32, u32)>::new(), 0_u32, first_line);
    let is_old = version.minor == 10;
    let next = if is_old { next_pair } else { next_location };
    while let Some((size, change)) = next(&mut bytes) {
        line = line.wrapping_add_signed(change.unwrap_or(0));
        let its_line = change.map_or(0, |_| line);
        if size > 0 && lines.last().is_none_or(|last| last.1 != its_line) {
            lines.push((offset, its_line));
        }
        offset = offset.saturating_add(size);
    }
    lines.push((offset, 0));
    LineMap(lines)
}

/// The size of the next stretch, and how the line changes, unless it has none.
fn next_pair(bytes: &mut &[u8]) -> Option<(u32, Option<i32>)> {
    let (size, change) = (*bytes.split_off_first()?, *bytes.split_off_first()? as i8);
    Some((size.into(), (change != i8::MIN).then_some(change.into())))
}

/// As [`next_pair`], from 3.11 on. Only an entry's first byte has its top bit set.
fn next_location(bytes: &mut &[u8]) -> Option<(u32, Option<i32>)> {
    let first = *bytes.split_off_first()?;
    let change = match first >> 3 & 15 {
        form @ 10..=12 => Some(i32::from(form) - 10),
        13 | 14 => {
            let mut number = 0_u32;
            for shift in (0..32).step_by(6) {
                let byte = *bytes.split_off_first()?;
                number |= u32::from(byte & 63) << shift;
                if byte & 64 == 0 {
                    break;
                }
            }
            Some((number >> 1) as i32 * if number & 1 == 0 { 1 } else { -1 })
        }
        15 => None,
        _ => Some(0),
    };
    while let [0..128, rest @ ..] = *bytes {
        *bytes = rest;
    }
    Some((2 * (u32::from(first & 7) + 1), change))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]
        #[test]
        fn any_object_gives_ordered_lines_and_bounded_text(
            mut object in prop::collection::vec(any::<u8>(), 40..300),
            state: u8,
            first_line: u32,
        ) {
            object[32] = state;
            let versions = (10..=15).flat_map(|it| [false, true].map(|is_free| PyVersion::of(it, is_free)));
            for version in versions.flatten() {
                let lines = lines(&object, &version, first_line);
                prop_assert!(lines.0.is_sorted_by_key(|it| it.0) && lines.at(u32::MAX) == 0);
                prop_assert!(text(&object, &version).is_none_or(|it| it.len() <= 2 * object.len()));
            }
        }
    }
}

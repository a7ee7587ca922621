//! The lines of `/tmp/perf-PID.map`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// One line of a map.
#[derive(Clone)]
pub struct MapLine<'a> {
    /// Counted from the last.
    pub number: usize,
    /// All of it.
    pub text: &'a [u8],
    /// Where its code is.
    pub addresses: Range<u64>,
    /// What that is called.
    pub name: &'a [u8],
}

/// The line for each address that has one. Where code has been replaced the last line counts.
pub fn lines_for(map: &[u8], addresses: impl Iterator<Item = u64>) -> BTreeMap<u64, MapLine<'_>> {
    let mut unnamed: BTreeSet<u64> = addresses.collect();
    let mut named = BTreeMap::new();
    for (number, text) in map.rsplit(|&byte| byte == b'\n').enumerate() {
        let mut words = text.splitn(3, |&byte| byte == b' ');
        let mut hex = || {
            let word = str::from_utf8(words.next()?).ok()?;
            u64::from_str_radix(word.trim_start_matches("0x"), 16).ok()
        };
        let (Some(start), Some(len), Some(name)) = (hex(), hex(), words.next()) else {
            continue;
        };
        let line = MapLine {
            number,
            text,
            addresses: start..start.saturating_add(len),
            name,
        };
        let inside = unnamed.extract_if(line.addresses.clone(), |_| true);
        named.extend(inside.map(|address| (address, line.clone())));
    }
    named
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_for_an_address_counts() {
        let map = b"10 10 old\nodd\n0x18 0x4 JS:*new one\nffffffffffffffff 9 far\n30 0 empty\n40";
        let lines = lines_for(map, [0x10, 0x18, 0x20, 0x30].into_iter());
        let names = Vec::from_iter(lines.iter().map(|(&address, line)| (address, line.name)));
        assert_eq!(names, [(0x10, &b"old"[..]), (0x18, b"JS:*new one")]);
    }
}

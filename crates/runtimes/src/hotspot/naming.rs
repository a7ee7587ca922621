//! From the JVM's symbols to the names of a method.

use std::ops::Range;

use super::stream::Varints;
use super::talk::{JavaScope, Method};

/// What the JVM has of a method. Its names are in modified UTF-8.
#[derive(Clone, Default)]
pub struct Parts<'a> {
    pub class: &'a [u8],
    pub name: &'a [u8],
    pub source: &'a [u8],
    pub lines: &'a [u8],
    pub bytecode: Range<u64>,
}

/// Modified UTF-8 encodes each UTF-16 unit by itself, so a character beyond the first plane takes
/// six bytes. NUL takes two.
fn decode(mut bytes: &[u8]) -> String {
    let bits = |byte: u8, count: u32| u16::from(byte) & ((1 << count) - 1);
    let units = std::iter::from_fn(|| {
        let (unit, rest) = match *bytes {
            [] => return None,
            [a @ ..0x80, ref rest @ ..] => (a.into(), rest),
            [a @ 0xc0..0xe0, b @ 0x80..0xc0, ref rest @ ..] => (bits(a, 5) << 6 | bits(b, 6), rest),
            [
                a @ 0xe0..0xf0,
                b @ 0x80..0xc0,
                c @ 0x80..0xc0,
                ref rest @ ..,
            ] => (bits(a, 4) << 12 | bits(b, 6) << 6 | bits(c, 6), rest),
            [_, ref rest @ ..] => (char::REPLACEMENT_CHARACTER as u16, rest),
        };
        bytes = rest;
        Some(unit)
    });
    let characters = char::decode_utf16(units);
    (characters.map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER))).collect()
}

impl Parts<'_> {
    pub fn method(self, major_version: u64) -> Method {
        let class = decode(self.class);
        // A class that the JVM has made is named after its address.
        let (class, is_hidden) = class
            .split_once("+0x")
            .map_or((&class[..], false), |it| (it.0, true));
        let package = &class[..class.rfind('/').map_or(0, |at| at + 1)];
        // Before JDK 15, only their names tell the others.
        let is_made = class.contains("$$Lambda$")
            || class.starts_with("java/lang/invoke/")
                && (class.ends_with("$Holder")
                    || class.contains("/LambdaForm$") && class.ends_with('H'));
        let lines = Varints::new(self.lines, major_version).lines();
        let scope = JavaScope {
            name: format!("{}.{}", class.replace('/', "."), decode(self.name)),
            file: match self.source {
                [] => String::new(),
                source => format!("{package}{}", decode(source)),
            },
            first_line: lines.0.iter().map(|it| it.1).min().unwrap_or(0),
            line: 0,
            is_enclosing: false,
            is_hidden: is_hidden || is_made,
        };
        Method {
            scope,
            bytecode: self.bytecode,
            lines,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn modified_utf_8_is_read() {
        let bytes = b"a\xc3\xb6\xe8\xa8\x88\xed\xa0\xb5\xed\xb2\xb3\xc0\x80";
        assert_eq!(decode(bytes), "aö計\u{1d4b3}\0");
        assert_eq!(decode(b"\xed\xa0\xb5x\xe8"), "\u{fffd}x\u{fffd}");
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]
        #[test]
        fn the_first_plane_is_as_in_utf_8(text in "[\u{1}-\u{ffff}]*", tail: Vec<u8>) {
            prop_assert!(decode(&[text.as_bytes(), &tail].concat()).starts_with(&text));
        }
    }
}

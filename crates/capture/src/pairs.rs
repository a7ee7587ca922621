//! The `key=value` lines of Unspool's metadata.

use std::fmt::{Display, Write};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

/// Each line's key and value.
pub(crate) fn parse(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once('='))
}

/// Adds a line, if there is a value.
pub(crate) fn push(text: &mut String, key: &str, value: Option<impl Display>) {
    if let Some(value) = value {
        let _ = writeln!(text, "{key}={value}");
    }
}

/// All but printable ASCII is percent-encoded.
pub(crate) fn escape(bytes: &[u8]) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    percent_encode(bytes, ESCAPED).to_string()
}

pub(crate) fn unescape_text(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

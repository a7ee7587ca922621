//! What a function is called: as in `debug_backtrace`, with `::` after every class.

use super::layout::{LENGTH_OF_TEXT, TEXT};
use crate::bytes::number;

/// The file of a function that is written in C.
pub const INTERNAL: &[u8] = b"<internal>";

/// The text of a string, of which these are the first bytes. A class without a name has its place after a zero byte.
pub fn text(string: &[u8]) -> Option<&[u8]> {
    let (length, rest) = (
        number(string, LENGTH_OF_TEXT, 8)?,
        string.get(TEXT as usize..)?,
    );
    let text = rest.get(..length as usize).unwrap_or(rest);
    text.split(|&byte| byte == 0)
        .next()
        .filter(|it| !it.is_empty())
}

/// A function without a name is the top level of a file, or of an `eval`.
pub fn qualified(class: Option<&[u8]>, name: Option<&[u8]>) -> Vec<u8> {
    match (class, name) {
        (_, None) => b"{main}".into(),
        // From 8.4 on, the name of a closure says where it is.
        (Some(class), Some(name)) if !name.starts_with(b"{closure:") => {
            [class, b"::", name].concat()
        }
        (_, Some(name)) => name.into(),
    }
}

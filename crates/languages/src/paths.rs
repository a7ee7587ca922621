//! The file of a function, as it is shown.

use std::borrow::Cow;

use unspool_capture::RuntimeFunction;

/// The path of a function's file, which may be given as a URL, as that of a JavaScript module is.
pub fn path_of<'a>(function: &RuntimeFunction<'a>) -> Cow<'a, [u8]> {
    path_of_url(function.file)
}

/// The path in a URL of a file. Anything else stays as it is.
pub fn path_of_url(url: &[u8]) -> Cow<'_, [u8]> {
    match url.strip_prefix(b"file://") {
        Some(escaped) => percent_encoding::percent_decode(escaped).into(),
        None => url.into(),
    }
}

/// A function's name with that of its file, for a reader that has no other place for that.
pub fn plain_name(function: &RuntimeFunction<'_>) -> Vec<u8> {
    match path_of(function).rsplit(|&byte| byte == b'/').next() {
        Some(file @ [_, ..]) => [function.name, b" (", file, b")"].concat(),
        _ => function.name.to_vec(),
    }
}

//! A file that the editor has open. Its lines are followed through edits.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const NOT_IN_URIS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_')
    .remove(b'~');

pub fn path_of(uri: &str) -> Option<PathBuf> {
    Some(
        OsStr::from_bytes(&Vec::from_iter(percent_decode_str(
            uri.strip_prefix("file://")?,
        )))
        .into(),
    )
}

pub fn uri_of(path: &[u8]) -> String {
    format!("file://{}", percent_encode(path, NOT_IN_URIS))
}

pub struct Document {
    /// With no links.
    pub path: Vec<u8>,
    /// Each with the number that it had when the profile was read, unless it has been edited.
    lines: Vec<(String, Option<u32>)>,
    pub is_edited: bool,
}

impl Document {
    pub fn new(path: Vec<u8>, text: &str) -> Self {
        let mut this = Self {
            path,
            lines: text.lines().map(|it| (it.into(), None)).collect(),
            is_edited: false,
        };
        this.renumber();
        this
    }

    /// Takes the lines as they are now for those of a new profile.
    pub fn renumber(&mut self) {
        (1..)
            .zip(&mut self.lines)
            .for_each(|(number, line)| line.1 = Some(number));
        self.is_edited = false;
    }

    /// What is between the first and the last changed line loses its numbers.
    pub fn change(&mut self, text: &str) {
        let new = Vec::from_iter(text.lines());
        let before = self
            .lines
            .iter()
            .zip(&new)
            .take_while(|(old, new)| old.0 == **new)
            .count();
        let after = self.lines[before..]
            .iter()
            .rev()
            .zip(new[before..].iter().rev())
            .take_while(|(old, new)| old.0 == **new)
            .count();
        let end = self.lines.len() - after;
        self.is_edited |= before < end || new.len() != self.lines.len();
        self.lines.splice(
            before..end,
            new[before..new.len() - after]
                .iter()
                .map(|&it| (it.into(), None)),
        );
    }

    /// The number that the profile has for a line of the editor's, which count from 0.
    pub fn origin(&self, line: usize) -> Option<u32> {
        self.lines.get(line)?.1
    }

    /// Where a line of the profile's is now, and how long it is in UTF-16.
    pub fn find(&self, number: u32) -> Option<(usize, usize)> {
        let usual =
            Some(number.saturating_sub(1) as usize).filter(|&it| self.origin(it) == Some(number));
        let at = usual.or_else(|| self.lines.iter().position(|it| it.1 == Some(number)))?;
        Some((at, self.lines[at].0.encode_utf16().count()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_move_with_edits_and_a_changed_one_is_dropped() {
        let mut document = Document::new(Vec::new(), "a\nb\n🙂c\n");
        document.change("new\na\nb\n🙂c\n");
        document.change("new\na\nB\n🙂c\n");
        assert_eq!(
            [1, 2, 3].map(|it| document.find(it)),
            [Some((1, 1)), None, Some((3, 3))]
        );
        assert_eq!(
            path_of(&uri_of(b"/a b/%\xff.c"))
                .unwrap()
                .as_os_str()
                .as_bytes(),
            b"/a b/%\xff.c"
        );
    }
}

//! The source code that goes into a page.

use serde_json::{Value, json};
use unspool_symbolize::{Numbered, Sources};

use crate::{Profile, printable};

/// The most bytes of source in one page. The heaviest functions come first.
const MAX_SOURCE: usize = 8 << 20;

/// The source code that an export holds.
#[derive(Debug, Default)]
pub struct Quoted {
    /// How many lines.
    pub lines: usize,
    /// The paths of their files, that of the heaviest function first.
    pub files: Numbered<String>,
}

#[derive(Default)]
pub struct Quoter {
    pub quoted: Quoted,
    files: Sources,
    size: usize,
}

impl Quoter {
    /// The source of a function that was seen at these pairs of a file and a line, if any is known.
    pub fn quote(
        &mut self,
        profile: &Profile,
        function: u32,
        places: &[(u32, u32)],
    ) -> Option<Value> {
        let mut source = profile.source(function, places.iter().copied(), &mut self.files, true)?;
        self.size += source.lines.iter().map(|it| it.1.len() + 8).sum::<usize>();
        if self.size > MAX_SOURCE && !source.lines.is_empty() {
            let note = "the page has no room for more source: `unspool annotate` shows it";
            (source.lines, source.note) = (Vec::new(), Some(note.into()));
        }
        let path = profile.names().text(source.file);
        if !source.lines.is_empty() {
            self.quoted.lines += source.lines.len();
            self.quoted.files.insert(path.into());
        }
        Some(json!({"file": printable(path), "lines": source.lines, "note": source.note}))
    }
}

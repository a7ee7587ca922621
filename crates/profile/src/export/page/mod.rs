//! A page that holds whole profiles, or a comparison, and their viewer.
//!
//! Each is compressed columns in base 64, so no name is ever part of the markup.

mod answers;
mod code;
mod columns;
mod comparison;
mod counters;
mod quoting;
mod recording;
mod thin;
mod waits;

use std::io::{self, Write};

pub use answers::{Link, Row, Table};
pub use quoting::Quoted;
use quoting::Quoter;

const PAGE: &str = include_str!("page.html");
const SCRIPT: &str = concat!(
    include_str!("script/dom.js"),
    include_str!("script/unpack.js"),
    include_str!("script/state.js"),
    include_str!("script/selection.js"),
    include_str!("script/sums.js"),
    include_str!("script/reshape.js"),
    include_str!("script/branches.js"),
    include_str!("script/text.js"),
    include_str!("script/verdicts.js"),
    include_str!("script/boxes.js"),
    include_str!("script/flame.js"),
    include_str!("script/chart.js"),
    include_str!("script/list.js"),
    include_str!("script/rows.js"),
    include_str!("script/tree.js"),
    include_str!("script/functions.js"),
    include_str!("script/source.js"),
    include_str!("script/waits.js"),
    include_str!("script/details.js"),
    include_str!("script/tracks.js"),
    include_str!("script/timeline.js"),
    include_str!("script/answers.js"),
    include_str!("script/controls.js"),
    include_str!("script/keys.js"),
    include_str!("script/main.js"),
);

/// A page that is being made.
pub struct Page {
    /// The name of each subject, and its data.
    subjects: Vec<(&'static str, String)>,
    /// None if it holds no source.
    quoter: Option<Quoter>,
}

impl Page {
    /// An empty one.
    pub fn new(with_source: bool) -> Self {
        Self {
            subjects: Vec::new(),
            quoter: with_source.then(Quoter::default),
        }
    }

    /// The source that it holds.
    pub fn quoted(&self) -> Option<&Quoted> {
        self.quoter.as_ref().map(|it| &it.quoted)
    }

    /// Writes it, perhaps compressed.
    pub fn write(&self, gzip: bool, out: &mut dyn Write) -> io::Result<()> {
        let names = Vec::from_iter(self.subjects.iter().map(|it| it.0));
        let page = PAGE
            .replace("@SUBJECTS@", &names.join(" "))
            .replace("@STYLE@", include_str!("page.css"))
            .replace("@SCRIPT@", SCRIPT);
        let (before, after) = page.split_once("@DATA@").unwrap_or_default();
        let write = |out: &mut dyn Write| {
            out.write_all(before.as_bytes())?;
            (self.subjects.iter()).try_for_each(|it| writeln!(out, "{}", it.1))?;
            out.write_all(after.as_bytes())
        };
        match gzip {
            true => super::gzip::compressed(out, write),
            false => write(out),
        }
    }
}

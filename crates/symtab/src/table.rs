//! The finished table of a file's functions.

use std::borrow::Cow;
use std::ops::Range;

use crate::segments::Segments;
use crate::strings::name_at;
use crate::{Dots, Origin, demangle};

pub(crate) const NO_NAME: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub(crate) struct TableEntry {
    pub offset: u64,
    pub len: u32,
    pub name: u32,
    /// The name of its source file, for a local symbol.
    pub unit: u32,
}

impl TableEntry {
    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }

    /// Shortens the entry.
    pub fn end_at(&mut self, end: u64) {
        self.len = (end - self.offset) as u32;
    }
}

/// A function in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElfFunction<'a> {
    /// The file offset of its first byte.
    pub offset: u64,
    /// Its length in bytes.
    pub len: u64,
    /// Its mangled name; none if only the unwind information tells of it.
    pub name: Option<&'a [u8]>,
    unit: &'a [u8],
    dots: Dots,
}

impl<'a> ElfFunction<'a> {
    /// The name that is shown, or nothing.
    pub fn plain_name(&self) -> Cow<'a, str> {
        demangle(self.name.unwrap_or_default(), self.dots)
    }

    /// Whether it is in Go, and not in the C of a Go program.
    pub fn is_go(&self) -> bool {
        self.dots == Dots::AreScopes && self.name.is_some_and(|it| it.contains(&b'.'))
    }

    /// What tells it from others of that name.
    pub fn origin(&self) -> Origin {
        Origin::of(self.name.unwrap_or_default(), self.unit, self.dots)
    }
}

/// The functions of one file. They do not overlap.
#[derive(Debug, Default)]
pub struct SymbolTable {
    pub(crate) entries: Vec<TableEntry>,
    /// The other names of entries, in order.
    pub(crate) aliases: Vec<TableEntry>,
    pub(crate) is_go: bool,
    pub(crate) names: Vec<u8>,
    pub(crate) segments: Segments,
}

impl SymbolTable {
    /// Where the file's code is loaded.
    pub fn segments(&self) -> &Segments {
        &self.segments
    }

    /// The bytes that it takes.
    pub fn memory(&self) -> usize {
        size_of_val(&self.entries[..]) + size_of_val(&self.aliases[..]) + self.names.len()
    }

    /// The function that holds the byte at a file offset.
    pub fn find(&self, offset: u64) -> Option<ElfFunction<'_>> {
        self.overlapping(offset..offset.saturating_add(1)).next()
    }

    /// The functions that have a byte in a range of file offsets, in order.
    pub fn overlapping(&self, offsets: Range<u64>) -> impl Iterator<Item = ElfFunction<'_>> {
        let first = self.entries.partition_point(|it| it.end() <= offsets.start);
        let inside = (self.entries[first..].iter()).take_while(move |it| it.offset < offsets.end);
        inside.map(|entry| self.function(entry))
    }

    /// The function that starts at a file offset, under its other names.
    pub fn aliases(&self, offset: u64) -> impl Iterator<Item = ElfFunction<'_>> {
        let rest = &self.aliases[self.aliases.partition_point(|it| it.offset < offset)..];
        let same = rest.iter().take_while(move |it| it.offset == offset);
        same.map(|entry| self.function(entry))
    }

    fn function(&self, entry: &TableEntry) -> ElfFunction<'_> {
        let unit = name_at(&self.names, entry.unit).unwrap_or_default();
        ElfFunction {
            offset: entry.offset,
            len: entry.len.into(),
            name: name_at(&self.names, entry.name),
            unit,
            // Some linkers list other languages' symbols under the last C file, which is this one.
            dots: match (self.is_go, unit.ends_with(b".c") && unit != b"crtstuff.c") {
                (false, true) => Dots::AreSuffixes,
                (true, false) => Dots::AreScopes,
                _ => Dots::MayBeSuffixes,
            },
        }
    }
}

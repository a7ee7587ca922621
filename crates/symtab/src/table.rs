//! The finished table of a file's functions.

use std::ops::Range;

use crate::segments::Segments;
use crate::strings::name_at;

pub(crate) const NO_NAME: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub offset: u64,
    pub len: u32,
    pub name: u32,
}

impl Entry {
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
pub struct Function<'a> {
    /// The file offset of its first byte.
    pub offset: u64,
    /// Its length in bytes.
    pub len: u64,
    /// Its mangled name; none if only the unwind information tells of it.
    pub name: Option<&'a [u8]>,
}

/// The functions of one file. They do not overlap.
#[derive(Debug, Default)]
pub struct SymbolTable {
    pub(crate) entries: Vec<Entry>,
    pub(crate) names: Vec<u8>,
    pub(crate) segments: Segments,
}

impl SymbolTable {
    /// Where the file's code is loaded.
    pub fn segments(&self) -> &Segments {
        &self.segments
    }

    /// The function that holds the byte at a file offset.
    pub fn find(&self, offset: u64) -> Option<Function<'_>> {
        self.overlapping(offset..offset.saturating_add(1)).next()
    }

    /// The functions that have a byte in a range of file offsets, in order.
    pub fn overlapping(&self, offsets: Range<u64>) -> impl Iterator<Item = Function<'_>> {
        let first = self
            .entries
            .partition_point(|entry| entry.end() <= offsets.start);
        let inside = self.entries[first..]
            .iter()
            .take_while(move |it| it.offset < offsets.end);
        inside.map(|entry| Function {
            offset: entry.offset,
            len: entry.len.into(),
            name: name_at(&self.names, entry.name),
        })
    }
}

use std::ffi::CStr;
use std::ops::Range;

use object::ReadRef;

use crate::builder::Builder;
use crate::elf::with_elf;
use crate::names::{Stripped, add_names};
use crate::{Error, Segments, cfi};

pub(crate) const NO_NAME: u32 = u32::MAX;
/// The most bytes of a mangled name. Template-heavy C++ reaches a few thousand.
pub(crate) const MAX_MANGLED: usize = 32 << 10;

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
    /// Reads a program or a library, of either class and byte order.
    pub fn parse<'d, R: ReadRef<'d>>(data: R) -> Result<Self, Error> {
        Self::parse_with(data, Segments::parse(data)?)
    }

    /// Reads a separate debug file, with the segments of the file that it describes.
    pub fn parse_with<'d, R: ReadRef<'d>>(data: R, segments: Segments) -> Result<Self, Error> {
        with_elf!(data, |elf| {
            let mut builder = Builder::new(segments);
            if add_names(&elf, None, &mut builder) == Stripped::Yes {
                cfi::add_debug_frame(&elf, &mut builder);
            }
            cfi::add_eh_frame(&elf, &mut builder);
            builder.finish()
        })
    }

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

/// The name at an offset in a string table, less any version such as `@@GLIBC_2.2.5`.
pub(crate) fn name_at(names: &[u8], offset: u32) -> Option<&[u8]> {
    let rest = names.get(offset as usize..)?;
    let rest = &rest[..rest.len().min(MAX_MANGLED)];
    let name = CStr::from_bytes_until_nul(rest).map_or(rest, CStr::to_bytes);
    let is_version = |pair: &[u8]| matches!(pair, [b'@', b'@' | b'A'..=b'Z']);
    let version = name
        .contains(&b'@')
        .then(|| name.windows(2).position(is_version))
        .flatten();
    Some(&name[..version.unwrap_or(name.len())]).filter(|name| !name.is_empty())
}

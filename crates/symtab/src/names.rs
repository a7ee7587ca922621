//! Gathering the sources that have names.

use std::fs::File;
use std::ops::Range;

use object::ReadCache;

use crate::builder::{Builder, Rank};
use crate::elf::{Class, Elf, with_elf};
use crate::table::NO_NAME;
use crate::{Error, Focus, Segments, SymbolTable, cfi, go, plt, read_from, symbols};

/// Returns whether the file is stripped.
fn add_names<H: Class>(elf: &Elf<'_, H>, out: &mut Builder) -> bool {
    out.is_go = go::is_go(elf);
    symbols::add_dynamic(elf, out);
    let is_stripped = symbols::add_static(elf, out).is_none();
    if is_stripped {
        symbols::add_mini_debug_info(elf, out);
        go::add(elf, out);
    }
    plt::add(elf, out);
    is_stripped
}

impl SymbolTable {
    /// Reads a program or a library, of either class and byte order.
    pub fn parse(data: &[u8]) -> Result<Self, Error> {
        Self::parse_with(data, Segments::parse(data)?)
    }

    /// Reads the named functions of a file, with those of its separate debug file.
    pub fn read(file: &File, debug_file: Option<&File>) -> Result<Self, Error> {
        let SymbolList(mut builder) = SymbolList::read(file, 0, None)?;
        if let Some(debug_file) = debug_file {
            let data = &ReadCache::new(read_from(debug_file, 0));
            let _ = with_elf!(data, |elf| symbols::add_static(&elf, &mut builder));
        }
        Ok(builder.finish())
    }

    /// Reads a separate debug file, with the segments of the file that it describes.
    pub fn parse_with(data: &[u8], segments: Segments) -> Result<Self, Error> {
        with_elf!(data, |elf| {
            let mut builder = Builder::new(segments);
            if add_names(&elf, &mut builder) {
                cfi::add_debug_frame(&elf, &mut builder);
            }
            cfi::add_eh_frame(&elf, &mut builder);
            builder.finish()
        })
    }
}

/// A file's named functions, in no order yet. It is the quick way to a table for a few places.
pub struct SymbolList(Builder);

impl SymbolList {
    /// Reads those near a focus, or all of them if it is not known yet. The ELF file begins at
    /// `base`.
    pub fn read(file: &File, base: u64, focus: Option<&Focus<'_>>) -> Result<Self, Error> {
        let data = &ReadCache::new(read_from(file, base));
        with_elf!(data, |elf| {
            let mut builder = Builder::new(Segments::of(&elf).moved_by(base));
            let mut elf = elf;
            (elf.file, elf.focus) = (Some((file, base)), focus);
            add_names(&elf, &mut builder);
            Self(builder)
        })
    }

    /// About how many bytes it would take to read and keep all the names.
    pub fn whole_size(&self) -> usize {
        self.0.offered + self.0.memory()
    }

    /// A table that within the focus has the names that [`SymbolTable::parse`] gives.
    ///
    /// `unwind_ranges` are the addresses of the functions in the unwind information that touch
    /// the focus, and of their neighbours where they leave a part of it out.
    pub fn into_table(self, focus: &Focus<'_>, unwind_ranges: &[Range<u64>]) -> SymbolTable {
        let Self(mut builder) = self;
        builder.sift(focus);
        for addresses in unwind_ranges {
            builder.add(addresses.clone(), NO_NAME, Rank::Nameless);
        }
        builder.finish()
    }
}

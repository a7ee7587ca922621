//! Between file offsets, which mappings give, and the addresses that symbols and DWARF use.

use std::ops::Range;

use object::read::elf::ProgramHeader;
use object::{ReadRef, elf};

use crate::Error;
use crate::elf::{Class, Elf, with_elf};

/// Real files have one to three executable segments.
const MAX_SEGMENTS: usize = 64;
const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

#[derive(Clone, Copy, Debug)]
pub(crate) struct CodeSegment {
    pub offset: u64,
    pub address: u64,
    pub len: u64,
}

/// Where a file's code is loaded.
#[derive(Clone, Debug, Default)]
pub struct Segments(pub(crate) Vec<CodeSegment>);

impl Segments {
    /// Reads a program's or a library's headers.
    pub fn parse<'d>(data: impl ReadRef<'d> + 'd) -> Result<Self, Error> {
        with_elf!(data, |elf| Self::of(&elf))
    }

    pub(crate) fn of<H: Class>(elf: &Elf<'_, H>) -> Self {
        let endian = elf.endian;
        let code = elf.segments.iter().filter(|segment| {
            segment.p_type(endian) == elf::PT_LOAD && segment.p_flags(endian).contains(elf::PF_X)
        });
        let code = code.map(|segment| CodeSegment {
            offset: segment.p_offset(endian).into(),
            address: segment.p_vaddr(endian).into(),
            len: segment.p_memsz(endian).into(),
        });
        let fits = |it: &CodeSegment| it.offset.max(it.address).checked_add(it.len).is_some();
        Self(code.filter(fits).take(MAX_SEGMENTS).collect())
    }

    /// Works the layout out from a debug file alone, whose own file offsets mean nothing, and
    /// from the offsets that a process mapped. That is certain only if there is one executable
    /// segment and the mapping has exactly its size.
    pub fn infer(debug_file: &[u8], mapped: Range<u64>) -> Option<Self> {
        let [code] = Self::parse(debug_file).ok()?.0[..] else {
            return None;
        };
        PAGE_SIZES.iter().find_map(|&page| {
            let lead = code.address % page;
            let span = (lead + code.len).checked_next_multiple_of(page)?;
            let offset = mapped.start.checked_add(lead)?;
            let fits = mapped.start.checked_add(span)? == mapped.end;
            fits.then(|| Self(vec![CodeSegment { offset, ..code }]))
        })
    }

    /// The layout within a larger file, in which this one begins at `base`.
    pub fn moved_by(mut self, base: u64) -> Self {
        self.0.retain_mut(|segment| {
            segment.offset = segment.offset.saturating_add(base);
            segment.offset.checked_add(segment.len).is_some()
        });
        self
    }

    /// Whether any of these file offsets holds code.
    pub fn overlap(&self, offsets: &Range<u64>) -> bool {
        let mut all = self.0.iter();
        all.any(|it| it.offset < offsets.end && offsets.start < it.offset + it.len)
    }

    /// The address of the code at a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.0.iter().find_map(|segment| {
            let inside = offset.checked_sub(segment.offset)?;
            (inside < segment.len).then(|| segment.address + inside)
        })
    }

    /// The file offsets of the code at `addresses`, cut at the end of its segment.
    pub(crate) fn offsets_of(&self, addresses: Range<u64>) -> Option<Range<u64>> {
        self.0.iter().find_map(|segment| {
            let start = addresses.start.checked_sub(segment.address)?;
            let end = addresses.end.checked_sub(segment.address)?.min(segment.len);
            (start < segment.len).then(|| segment.offset + start..segment.offset + end)
        })
    }
}

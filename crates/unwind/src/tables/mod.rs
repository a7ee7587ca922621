//! The unwind tables of one ELF file.

pub(crate) mod cfi;
mod elf;
pub(crate) mod go;
mod index;

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use object::LittleEndian as LE;
use object::elf::{PF_X, PT_LOAD};
use object::read::elf::ProgramHeader;

use crate::arch::Arch;
use cfi::{Cfi, CfiFormat, Fde, Search};
use go::GoFrameTable;

/// The largest table that is read. Chromium's `.eh_frame` is about a tenth of this.
const MAX_TABLE_SIZE: u64 = 256 << 20;

/// A loadable segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Its address in the file's own numbering.
    pub address: u64,
    /// Its offset in the file.
    pub offset: u64,
    /// Its size in the file.
    pub size: u64,
    /// Whether it holds code.
    pub executable: bool,
}

impl Segment {
    /// None unless the header is of one.
    pub fn of(header: &impl ProgramHeader<Endian = LE>) -> Option<Self> {
        let (offset, size) = header.file_range(LE);
        let (address, executable) = (header.p_vaddr(LE).into(), header.p_flags(LE).contains(PF_X));
        (header.p_type(LE) == PT_LOAD).then_some(Self {
            address,
            offset,
            size,
            executable,
        })
    }

    /// The file offset of an address, if it holds that.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let within = address
            .checked_sub(self.address)
            .filter(|&it| it < self.size)?;
        self.offset.checked_add(within)
    }
}

/// A file's tables, copied out of it so that a later change to the file cannot reach them.
pub struct Image {
    pub(crate) arch: Arch,
    /// Tells these tables from all others in the cache of rules. Never 0.
    pub(crate) serial: u32,
    /// The loadable segments.
    pub segments: Vec<Segment>,
    /// Where the process starts, if this is a program or a dynamic linker.
    entry: Option<u64>,
    /// The build id, or nothing.
    pub build_id: Vec<u8>,
    /// The file name in `.gnu_debuglink`, or nothing.
    pub debug_link: Vec<u8>,
    /// `.eh_frame` first, then `.debug_frame`.
    cfi: Vec<Cfi>,
    pub(crate) go: Option<GoFrameTable>,
}

/// What CFI says of an address.
pub(crate) enum CfiCoverage<'a> {
    Covered(&'a Cfi, Fde<'a>),
    /// Nothing covers it, nor anything from `since` up to it.
    Gap {
        since: u64,
    },
    Corrupt,
}

fn next_serial() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    LAST.fetch_add(1, Ordering::Relaxed).wrapping_add(1).max(1)
}

impl Image {
    /// What its code is for.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    fn empty(arch: Arch) -> Self {
        Self {
            arch,
            serial: next_serial(),
            segments: Vec::new(),
            entry: None,
            build_id: Vec::new(),
            debug_link: Vec::new(),
            cfi: Vec::new(),
            go: None,
        }
    }

    /// The tables of `size` bytes of generated code at address 0. As perf has it, the `.eh_frame`
    /// is at the next multiple of eight.
    pub fn of_generated(arch: Arch, size: u64, eh_frame: Vec<u8>) -> Self {
        let mut cfi = Cfi::new(
            CfiFormat::EhFrame,
            arch,
            eh_frame,
            size.wrapping_add(7) & !7,
        );
        cfi.index_by_scan(0, |_| true);
        let mut image = Self::empty(arch);
        image.cfi.push(cfi);
        image
    }

    /// Whether CFI has an entry for an address.
    pub fn covers(&self, address: u64) -> bool {
        matches!(self.coverage(address), CfiCoverage::Covered(..))
    }

    /// The same tables within a larger file, in which this one begins at `base`.
    pub fn moved_by(mut self, base: u64) -> Self {
        self.segments.retain_mut(|segment| {
            segment.offset = segment.offset.saturating_add(base);
            segment.offset.checked_add(segment.size).is_some()
        });
        self
    }

    /// Whether any of these file offsets holds code.
    pub fn has_code_in(&self, offsets: &Range<u64>) -> bool {
        let mut code = self.segments.iter().filter(|segment| segment.executable);
        code.any(|it| it.offset < offsets.end && offsets.start < it.offset + it.size)
    }

    /// Adds the tables of a separate debug file, unless it was made from another build.
    pub fn add_debug_file(&mut self, debug: Self) {
        let layout = |image: &Self| Vec::from_iter(image.segments.iter().map(|it| it.address));
        let is_same_build = debug.arch == self.arch && debug.build_id == self.build_id;
        if is_same_build && layout(&debug) == layout(self) {
            self.cfi.extend(debug.cfi);
            self.serial = next_serial();
        }
    }

    /// The address of the code at a file offset.
    ///
    /// Segments can share a page of the file, so a mapping's own offset does not tell which it is.
    #[inline]
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let holds = |it: &&Segment| it.executable && offset.wrapping_sub(it.offset) < it.size;
        let it = self.segments.iter().find(holds)?;
        Some(it.address.wrapping_add(offset.wrapping_sub(it.offset)))
    }

    /// The addresses of the functions that CFI knows in ordered spans of file offsets. Where they
    /// leave a part of a span out, the function on either side of it comes too.
    pub fn functions_around(&self, spans: &[Range<u64>]) -> Vec<Range<u64>> {
        let mut addresses = Vec::new();
        for segment in self.segments.iter().filter(|segment| segment.executable) {
            let end = segment.offset + segment.size;
            let address = |offset: u64| segment.address + (offset - segment.offset);
            let part = |span: &Range<u64>| span.start.max(segment.offset)..span.end.min(end);
            let parts = spans.iter().map(part).filter(|part| !part.is_empty());
            addresses.extend(parts.map(|part| address(part.start)..address(part.end)));
        }
        let mut ranges = Vec::new();
        for cfi in &self.cfi {
            cfi.ranges_around(&addresses, &mut ranges);
        }
        ranges
    }

    /// The memory that the tables take.
    pub fn memory(&self) -> usize {
        self.cfi.iter().map(Cfi::memory).sum::<usize>()
            + self.go.as_ref().map_or(0, GoFrameTable::memory)
    }

    pub(crate) fn coverage(&self, address: u64) -> CfiCoverage<'_> {
        let segment = self
            .segments
            .iter()
            .find(|segment| segment.offset_of(address).is_some());
        let mut since = segment.map_or(address, |segment| segment.address);
        let mut corrupt = false;
        for cfi in &self.cfi {
            match cfi.search(address) {
                Search::Found(fde) => return CfiCoverage::Covered(cfi, fde),
                Search::After(end) => since = since.max(end),
                Search::Corrupt => corrupt = true,
            }
        }
        if corrupt {
            CfiCoverage::Corrupt
        } else {
            CfiCoverage::Gap { since }
        }
    }

    pub(crate) fn is_entry(&self, address: u64) -> bool {
        const FIRST_INSTRUCTION: u64 = 4;
        self.entry
            .is_some_and(|entry| address.wrapping_sub(entry) <= FIRST_INSTRUCTION)
    }

    /// Whether an address in the gap that starts at `since` is in the code that starts the process.
    pub(crate) fn is_start_code(&self, address: u64, since: u64) -> bool {
        /// The entry code of glibc's dynamic linker, which is the longest, makes its last call by here.
        const LENGTH: u64 = 64;
        self.entry
            .is_some_and(|entry| entry >= since && address.wrapping_sub(entry) < LENGTH)
    }
}

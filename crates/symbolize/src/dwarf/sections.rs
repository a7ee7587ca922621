//! A file's DWARF sections, unpacked, and without the code that the linker discarded.

use std::borrow::Cow;
use std::cell::Cell;

use gimli::SectionId::{self, DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
use gimli::{EndianSlice, RelocateReader, RunTimeEndian};
use object::{Object, ObjectSection, SectionFlags};
use typed_arena::Arena;

use crate::elf_file::ElfFile;

/// The most that one compressed section may unpack to.
const MAX_UNPACKED_SECTION: u64 = 4 << 30;
/// Big sections that say nothing about functions or lines.
const UNUSED: [SectionId; 5] = [
    DebugLoc,
    DebugLocLists,
    DebugMacinfo,
    DebugMacro,
    DebugTypes,
];

pub type DwarfReader<'a> = RelocateReader<EndianSlice<'a, RunTimeEndian>, Floor<'a>>;
pub type DwarfUnit<'a, 'b> = gimli::UnitRef<'b, DwarfReader<'a>>;

/// Linkers leave the DWARF of discarded code at or near address 0, from where a large function
/// reaches into live code. An address below the floor is read as DWARF's mark for "no address".
#[derive(Clone, Copy, Debug)]
pub struct Floor<'a>(&'a Cell<u64>);

impl gimli::Relocate for Floor<'_> {
    #[inline]
    fn relocate_address(&self, _: usize, address: u64) -> gimli::Result<u64> {
        let is_discarded = address < self.0.get();
        Ok(if is_discarded { u64::MAX } else { address })
    }

    #[inline]
    fn relocate_offset(&self, _: usize, offset: usize) -> gimli::Result<usize> {
        Ok(offset)
    }
}

/// What readers point into.
#[derive(Default)]
pub struct SectionBytes {
    unpacked: Arena<Vec<u8>>,
    files: Arena<ElfFile>,
    lowest_code: Cell<u64>,
    /// As `lowest_code` once the units have been read, whose own address is a base and often 0.
    floor_of_entries: Cell<u64>,
    no_floor: Cell<u64>,
}

/// The sections of one file.
pub struct Sections<'a> {
    storage: &'a SectionBytes,
    elf: object::File<'a>,
}

impl SectionBytes {
    pub fn sections<'a>(&'a self, file: &'a ElfFile) -> Option<Sections<'a>> {
        let elf = object::File::parse(file.bytes()).ok()?;
        Some(Sections { storage: self, elf })
    }

    /// Keeps a further file, and gives its sections.
    pub fn keep(&self, file: ElfFile) -> Option<Sections<'_>> {
        self.sections(self.files.alloc(file))
    }

    pub fn has_read_units(&self) {
        self.floor_of_entries.set(self.lowest_code.get());
    }
}

impl<'a> Sections<'a> {
    /// Makes this the file whose code all addresses must be in.
    pub fn set_floor(&self) {
        let is_code = |section: &object::Section<'_, '_>| matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(object::elf::SHF_EXECINSTR));
        let starts = self.elf.sections().filter(is_code).map(|it| it.address());
        self.storage.lowest_code.set(starts.min().unwrap_or(0));
    }

    /// The section with this name, or an empty one.
    pub fn reader(&self, id: SectionId, name: Option<&str>) -> DwarfReader<'a> {
        let unpack = || {
            // A package's index points into all of its sections.
            let name = name.filter(|name| !UNUSED.contains(&id) || name.ends_with(".dwo"))?;
            let section = self.elf.section_by_name(name)?;
            let data = section.compressed_data().ok()?;
            (data.uncompressed_size <= MAX_UNPACKED_SECTION).then(|| data.decompress().ok())?
        };
        let bytes = match unpack().unwrap_or_default() {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => self.storage.unpacked.alloc(bytes),
        };
        let floor = match id {
            SectionId::DebugInfo => &self.storage.floor_of_entries,
            SectionId::DebugAddr | SectionId::DebugLine | SectionId::DebugRngLists => {
                &self.storage.lowest_code
            }
            // The others have offsets and lengths in the form of addresses.
            _ => &self.storage.no_floor,
        };
        let endian = match self.elf.is_little_endian() {
            true => RunTimeEndian::Little,
            false => RunTimeEndian::Big,
        };
        RelocateReader::new(EndianSlice::new(bytes, endian), Floor(floor))
    }

    pub fn dwarf(
        &self,
        name: fn(SectionId) -> Option<&'static str>,
    ) -> Option<gimli::Dwarf<DwarfReader<'a>>> {
        gimli::Dwarf::load(|id| Ok::<_, ()>(self.reader(id, name(id)))).ok()
    }
}

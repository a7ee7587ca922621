//! Inlined functions, files and lines.

use std::borrow::Cow;

use gimli::{DwarfSections, EndianSlice, RunTimeEndian};
use object::{Object, ObjectSection};
use unspool_symtab::demangle;

use crate::elf_file::ElfFile;
use crate::names::Found;

/// The most that one compressed section may unpack to.
const MAX_UNPACKED_SECTION: u64 = 4 << 30;
/// The most inlined functions at one address. Iterator chains in Rust reach about fifty.
const MAX_INLINED: usize = 512;
/// Big sections that say nothing about functions or lines.
const UNUSED: [gimli::SectionId; 5] = {
    use gimli::SectionId::*;
    [
        DebugLoc,
        DebugLocLists,
        DebugMacinfo,
        DebugMacro,
        DebugTypes,
    ]
};

/// A file's DWARF sections, unpacked.
pub struct Sections<'a> {
    own: DwarfSections<Cow<'a, [u8]>>,
    shared: Option<DwarfSections<Cow<'a, [u8]>>>,
    endian: RunTimeEndian,
}

pub struct Lines<'a>(addr2line::Context<EndianSlice<'a, RunTimeEndian>>);

impl<'a> Sections<'a> {
    pub fn load(file: &'a ElfFile, shared: Option<&'a ElfFile>) -> Option<Self> {
        let (own, endian) = load(file)?;
        Some(Self {
            own,
            shared: shared.and_then(load).map(|(sections, _)| sections),
            endian,
        })
    }

    pub fn lines(&self) -> Option<Lines<'_>> {
        let dwarf = self
            .own
            .borrow_with_sup(self.shared.as_ref(), |it| EndianSlice::new(it, self.endian));
        addr2line::Context::from_dwarf(dwarf).ok().map(Lines)
    }
}

fn load(file: &ElfFile) -> Option<(DwarfSections<Cow<'_, [u8]>>, RunTimeEndian)> {
    let elf = object::File::parse(file.bytes()).ok()?;
    let section = |id: gimli::SectionId| {
        let section = elf
            .section_by_name(id.name())
            .filter(|_| !UNUSED.contains(&id))?;
        let data = section.compressed_data().ok()?;
        (data.uncompressed_size <= MAX_UNPACKED_SECTION).then(|| data.decompress().ok())?
    };
    let sections = DwarfSections::load(|id| Ok::<_, ()>(section(id).unwrap_or_default())).ok()?;
    Some((
        sections,
        if elf.is_little_endian() {
            RunTimeEndian::Little
        } else {
            RunTimeEndian::Big
        },
    ))
}

impl Lines<'_> {
    /// The functions at an address, outermost first. A name that DWARF lacks is empty.
    pub fn at(&self, address: u64) -> Option<Vec<Found>> {
        let mut frames = self.0.find_frames(address).skip_all_loads().ok()?;
        let mut found = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let name = frame
                .function
                .map(|function| demangle(function.name.slice()).into_owned());
            // Line 0 is the compiler's way to say that code belongs to no line.
            let source = frame
                .location
                .and_then(|it| Some((it.file?.to_owned(), it.line.unwrap_or(0))));
            found.push(Found {
                name: name.unwrap_or_default(),
                source,
            });
            if found.len() > MAX_INLINED {
                return None;
            }
        }
        found.reverse();
        Some(found)
    }
}

//! Inlined functions, files and lines.

use std::borrow::Cow;
use std::cell::RefCell;

use gimli::{DwarfSections, EndianSlice, RunTimeEndian, UnitOffset, UnitSectionOffset};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;
use unspool_symtab::demangle;

use crate::elf_file::ElfFile;
use crate::found::Found;
use crate::scopes;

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

pub struct Lines<'a> {
    context: addr2line::Context<EndianSlice<'a, RunTimeEndian>>,
    /// By unit and declaration, since finding a function's scopes is slow.
    whole_names: RefCell<FxHashMap<(UnitSectionOffset, UnitOffset), Option<String>>>,
}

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
        Some(Lines {
            context: addr2line::Context::from_dwarf(dwarf).ok()?,
            whole_names: RefCell::default(),
        })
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

fn is_cpp(language: gimli::DwLang) -> bool {
    language
        .static_string()
        .is_some_and(|name| name.contains("C_plus_plus"))
}

impl Lines<'_> {
    fn whole_name(&self, address: u64, entry: UnitOffset) -> Option<String> {
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        let key = (unit.header.offset(), scopes::origin(unit, entry)?);
        let mut known = self.whole_names.borrow_mut();
        known
            .entry(key)
            .or_insert_with(|| scopes::whole_name(unit, entry))
            .clone()
    }
    /// The functions at an address, outermost first. A name that DWARF lacks is empty.
    pub fn at(&self, address: u64) -> Option<Vec<Found>> {
        let mut frames = self.context.find_frames(address).skip_all_loads().ok()?;
        let mut found = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let name = frame.function.map(|function| {
                let name = function.name.slice();
                let lacks_scopes =
                    function.language.is_some_and(is_cpp) && !name.starts_with(b"_Z");
                let entry = frame.dw_die_offset.filter(|_| lacks_scopes);
                let whole = entry.and_then(|entry| self.whole_name(address, entry));
                whole.unwrap_or_else(|| demangle(name).into_owned())
            });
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

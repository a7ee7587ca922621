//! Inlined functions, files and lines.

mod definitions;
mod scopes;
mod sections;
mod split;

use std::sync::Arc;

use addr2line::{FunctionName, LookupContinuation, LookupResult};
use gimli::{AttributeValue, Reader as _, ReaderOffsetId, Section, UnitOffset};
use rustc_hash::FxHashMap;
use unspool_symtab::{Dots, Origin, demangle};

use crate::elf_file::ElfFile;
use crate::finder::Finder;
use crate::found::{Distinction, FoundFrame};
use definitions::DeclarationFinder;
pub use sections::SectionBytes;
use sections::{DwarfReader, DwarfUnit};
use split::SplitFiles;

/// The most inlined functions at one address. Iterator chains in Rust reach about fifty.
const MAX_INLINED: usize = 512;

pub struct DwarfLines<'a> {
    context: addr2line::Context<DwarfReader<'a>>,
    split_files: SplitFiles<'a>,
    functions: KnownEntries<'a>,
}

/// The names and identities of entries, which are slow to find.
#[derive(Default)]
struct KnownEntries<'a> {
    /// By the file's section, the unit, and the entry that an inlined call refers to.
    known: FxHashMap<(u64, usize, UnitOffset), (String, Arc<Distinction>)>,
    definitions: DeclarationFinder<'a>,
}

impl<'a> DwarfLines<'a> {
    pub fn new(
        storage: &'a SectionBytes,
        finder: &'a Finder<'a>,
        file: &'a ElfFile,
    ) -> Option<Self> {
        let own = storage.sections(file)?;
        own.set_floor();
        let mut dwarf = own.dwarf(|id| Some(id.name()))?;
        match (finder.shared_dwarf(file), &file.shared_dwarf) {
            (Some(shared), _) => dwarf.set_sup(storage.keep(shared)?.dwarf(|id| Some(id.name()))?),
            (None, Some((path, _))) => finder.warn([format!(
                "{} lacks inlined functions, since {} is missing or rebuilt; --debug-dir can point to it",
                finder.path().display(),
                String::from_utf8_lossy(path)
            )]),
            (None, None) => {}
        }
        let context = addr2line::Context::from_dwarf(dwarf).ok()?;
        storage.has_read_units();
        Some(Self {
            context,
            split_files: SplitFiles {
                storage,
                finder,
                file,
                packages: Default::default(),
            },
            functions: KnownEntries::default(),
        })
    }

    /// The functions at an address, outermost first. A name that DWARF lacks is empty.
    pub fn at(&mut self, address: u64) -> Option<Vec<FoundFrame>> {
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames.ok()?,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_files.load(&load))
                }
            }
        };
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        let mut found = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let entry = unit.zip(frame.dw_die_offset);
            let function = frame.function.zip(entry);
            let function = function.and_then(|(name, entry)| self.functions.of(&name, entry));
            let (name, identity) = function.unzip();
            // Line 0 is the compiler's way to say that code belongs to no line.
            let source =
                |it: addr2line::Location<'_>| Some((it.file?.into(), it.line.unwrap_or(0)));
            found.push(FoundFrame {
                is_part: false,
                name: name.unwrap_or_default(),
                source: frame.location.and_then(source),
                identity,
            });
            if found.len() > MAX_INLINED {
                return None;
            }
        }
        found.reverse();
        Some(found)
    }
}

impl<'a> KnownEntries<'a> {
    fn of(
        &mut self,
        function: &FunctionName<DwarfReader<'a>>,
        (unit, entry): (DwarfUnit<'a, '_>, UnitOffset),
    ) -> Option<(String, Arc<Distinction>)> {
        let attribute = |entry, name| unit.entry(entry).ok().map(|it| it.attr_value(name));
        let origin = match attribute(entry, gimli::DW_AT_abstract_origin)? {
            Some(AttributeValue::UnitRef(origin)) => origin,
            _ => entry,
        };
        let ReaderOffsetId(section) = unit.dwarf.debug_info.reader().offset_id();
        let known = self.known.entry((section, unit.header.offset().0, origin));
        let describe = || {
            let symbol = function.name.inner().slice();
            // The skeleton of a split unit does not say.
            let of_root = || match attribute(unit.header.root_offset(), gimli::DW_AT_language)?? {
                AttributeValue::Language(language) => Some(language),
                _ => None,
            };
            let language = function.language.or_else(of_root);
            let (dots, defined) = match language {
                // Go has one function of each name.
                Some(gimli::DW_LANG_Go) => (Dots::AreScopes, None),
                _ => (Dots::MayBeSuffixes, self.definitions.find(unit, origin)),
            };
            let language = language.and_then(|it| it.static_string());
            let is_cpp = language.is_some_and(|it| it.contains("C_plus_plus"));
            let whole = match is_cpp && !symbol.starts_with(b"_Z") {
                true => self.definitions.at_home(unit, entry, scopes::whole_name),
                false => None,
            };
            let identity = Distinction {
                is_inlined: true,
                origin: Origin::of(symbol, b"", dots),
                defined,
            };
            let name = whole.unwrap_or_else(|| demangle(symbol, dots).into_owned());
            (name, Arc::new(identity))
        };
        Some(known.or_insert_with(describe).clone())
    }
}

//! Inlined functions, files and lines.

mod definitions;
mod scopes;
mod sections;
mod split;

use std::sync::Arc;

use addr2line::{FunctionName, LookupContinuation, LookupResult};
use gimli::{Reader as _, ReaderOffsetId, Section, UnitOffset};
use rustc_hash::FxHashMap;
use unspool_symtab::{Dots, Origin, demangle};

use crate::elf_file::ElfFile;
use crate::finder::Finder;
use crate::found::{Found, Identity};
use definitions::Definitions;
pub use sections::SectionBytes;
use sections::{Reader, Unit};
use split::SplitFiles;

/// The most inlined functions at one address. Iterator chains in Rust reach about fifty.
const MAX_INLINED: usize = 512;

pub struct Lines<'a> {
    context: addr2line::Context<Reader<'a>>,
    split_files: SplitFiles<'a>,
    functions: Functions<'a>,
}

/// The names and identities of entries, which are slow to find.
#[derive(Default)]
struct Functions<'a> {
    /// By the file's section, the unit, and the entry that an inlined call refers to.
    known: FxHashMap<(u64, usize, UnitOffset), (String, Arc<Identity>)>,
    definitions: Definitions<'a>,
}

impl<'a> Lines<'a> {
    pub fn new(
        storage: &'a SectionBytes,
        finder: &'a Finder<'a>,
        file: &'a ElfFile,
    ) -> Option<Self> {
        let own = storage.sections(file)?;
        own.set_floor();
        let mut dwarf = own.dwarf(|id| Some(id.name()))?;
        match (finder.shared_dwarf(file), &file.shared_dwarf) {
            (Some(shared), _) => dwarf.set_sup(storage.sections(storage.keep(shared))?.dwarf(|id| Some(id.name()))?),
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
            functions: Functions::default(),
        })
    }

    /// The functions at an address, outermost first. A name that DWARF lacks is empty.
    pub fn at(&mut self, address: u64) -> Option<Vec<Found>> {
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
            let function = frame
                .function
                .zip(entry)
                .and_then(|(name, entry)| self.functions.of(&name, entry));
            let (name, identity) = function.unzip();
            // Line 0 is the compiler's way to say that code belongs to no line.
            let source = frame
                .location
                .and_then(|it| Some((it.file?.to_owned(), it.line.unwrap_or(0))));
            found.push(Found {
                name: name.unwrap_or_default(),
                source,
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

impl<'a> Functions<'a> {
    fn of(
        &mut self,
        function: &FunctionName<Reader<'a>>,
        (unit, entry): (Unit<'a, '_>, UnitOffset),
    ) -> Option<(String, Arc<Identity>)> {
        let origin = match unit
            .entry(entry)
            .ok()?
            .attr_value(gimli::DW_AT_abstract_origin)
        {
            Some(gimli::AttributeValue::UnitRef(origin)) => origin,
            _ => entry,
        };
        let ReaderOffsetId(section) = unit.dwarf.debug_info.reader().offset_id();
        let known = self.known.entry((section, unit.header.offset().0, origin));
        let describe = || {
            let symbol = function.name.inner().slice();
            // The skeleton of a split unit does not say.
            let of_split_unit = || {
                let root = unit.entry(unit.header.root_offset()).ok()?;
                match root.attr_value(gimli::DW_AT_language)? {
                    gimli::AttributeValue::Language(language) => Some(language),
                    _ => None,
                }
            };
            let language = function
                .language
                .or_else(of_split_unit)
                .and_then(|it| it.static_string())
                .unwrap_or_default();
            let is_go = language == "DW_LANG_Go";
            let dots = if is_go {
                Dots::AreScopes
            } else {
                Dots::MayBeSuffixes
            };
            let lacks_scopes = language.contains("C_plus_plus") && !symbol.starts_with(b"_Z");
            let whole = lacks_scopes
                .then(|| self.definitions.at_home(unit, entry, scopes::whole_name))
                .flatten();
            let identity = Identity {
                is_inlined: true,
                origin: Origin::of(symbol, b"", dots),
                // Go has one function of each name.
                defined: (!is_go)
                    .then(|| self.definitions.find(unit, origin))
                    .flatten(),
            };
            (
                whole.unwrap_or_else(|| demangle(symbol, dots).into_owned()),
                Arc::new(identity),
            )
        };
        Some(known.or_insert_with(describe).clone())
    }
}

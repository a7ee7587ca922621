//! Names for the sites in one mapped file.

use unspool_capture::bundle::NamedFunction;
use unspool_symtab::{Segments, SymbolTable, demangle};

use crate::bundled::Bundled;
use crate::dwarf::Sections;
use crate::elf_file::ElfFile;
use crate::finder::{Finder, Trouble};
use crate::found::Found;
use crate::sites::{Site, Wanted};
use crate::{Detail, bundled};

/// What a signal handler returns to, at its first byte and with no call before it.
const SIGNAL_RETURNS: [&str; 4] = [
    "__restore_rt",
    "__restore",
    "__kernel_rt_sigreturn",
    "__kernel_sigreturn",
];

/// What is known of a site.
pub struct Answer {
    /// Outermost first. The first has no name if only its start is known, or nothing.
    pub frames: Vec<Found>,
    /// The file offset of the function's start, or else of the site.
    pub start: u64,
}

pub struct Answers {
    pub sites: Vec<Answer>,
    /// Why the file could not be used.
    pub trouble: Option<Trouble>,
}

/// The sources of function names, the best first.
struct Tables<'a> {
    files: Vec<SymbolTable>,
    bundled: &'a [NamedFunction],
}

impl Tables<'_> {
    fn find(&self, offset: u64) -> Option<(u64, String)> {
        let in_files = || self.files.iter().filter_map(|table| table.find(offset));
        let bundled = || bundled::find(self.bundled, offset).map(|it| (it.offset, it.name.clone()));
        (in_files().find_map(|it| Some((it.offset, demangle(it.name?).into_owned()))))
            .or_else(bundled)
            .or_else(|| in_files().next().map(|it| (it.offset, String::new())))
    }

    /// The byte that stands for a site, with its function. Two kinds of outer address follow no
    /// call: a signal's trampoline and, from other recorders, the instruction that it interrupted.
    fn locate(&self, site: Site) -> (u64, Option<(u64, String)>) {
        let before = self.find(site.probe());
        if site.is_return
            && before.as_ref().is_none_or(|(_, name)| name.is_empty())
            && let Some((start, name)) = self.find(site.offset).filter(|it| it.0 == site.offset)
            && (before.is_none() || SIGNAL_RETURNS.contains(&name.as_str()))
        {
            return (start, Some((start, name)));
        }
        (site.probe(), before)
    }

    /// Whether the mapped file has the functions that the recording found in it.
    fn agree(table: &SymbolTable, bundled: &[NamedFunction]) -> bool {
        bundled
            .iter()
            .filter(|function| !function.name.is_empty())
            .all(|function| {
                table.find(function.offset).is_some_and(|it| {
                    (it.offset, it.len) == (function.offset, function.len)
                        && it.name.is_some_and(|name| demangle(name) == function.name)
                })
            })
    }
}

/// Names sites from the capture alone.
pub fn from_capture(bundled: &[NamedFunction], wanted: &[Wanted]) -> Answers {
    let tables = Tables {
        files: Vec::new(),
        bundled,
    };
    Answers {
        sites: wanted
            .iter()
            .map(|it| answer(&tables, it.site, |_| None))
            .collect(),
        trouble: None,
    }
}

/// Names sites from the file and its debug file, and from the capture where they fail.
pub fn from_files(finder: &Finder<'_>, recorded: &Bundled, wanted: &[Wanted]) -> Answers {
    let bundled = &recorded.functions[..];
    let mapped = finder.mapped_file().and_then(|file| {
        let is_same = !finder.module.build_id.is_empty()
            || file
                .metadata
                .as_ref()
                .is_some_and(|it| recorded.are_from(it));
        // The bundled names came from this very table, which is slow to read in a compiler.
        let needs_table = !is_same || bundled.is_empty() || !finder.index.account.has_all_names();
        let unreadable = |error: unspool_symtab::Error| Trouble::Unreadable(error.to_string());
        let segments = Segments::parse(file.bytes()).map_err(unreadable)?;
        let segments = segments.moved_by(file.base);
        let table = match needs_table {
            true => SymbolTable::parse_with(file.bytes(), segments.clone()).map_err(unreadable)?,
            false => SymbolTable::default(),
        };
        if !is_same && !Tables::agree(&table, bundled) {
            return Err(Trouble::Mismatch("it has other functions"));
        }
        Ok((file, (table, segments)))
    });
    let mut trouble = mapped.as_ref().err().cloned();
    let (file, parsed) = mapped.ok().unzip();
    let (table, mut segments) = parsed.unzip();
    let mut tables = Tables {
        files: table.into_iter().collect(),
        bundled,
    };

    let wants_lines = finder.options.detail == Detail::Lines;
    let is_named = |it: &Wanted| {
        tables
            .find(it.site.probe())
            .is_some_and(|(_, name)| !name.is_empty())
    };
    let is_enough = if wants_lines {
        file.as_ref().is_some_and(|file| file.has_dwarf)
    } else {
        wanted.iter().all(is_named)
    };
    let debug = if is_enough {
        None
    } else {
        finder.debug_file(file.as_ref())
    };
    if let Some(debug) = &debug {
        segments = segments.or_else(|| segments_without_file(finder, debug));
        if let Some(table) = segments
            .clone()
            .and_then(|it| SymbolTable::parse_with(debug.bytes(), it).ok())
        {
            tables.files.insert(0, table);
            trouble = None;
        }
    }

    let with_dwarf = debug
        .iter()
        .chain(&file)
        .find(|file| wants_lines && file.has_dwarf);
    let shared = with_dwarf.and_then(|file| finder.shared_dwarf(file));
    let sections = with_dwarf.and_then(|file| Sections::load(file, shared.as_ref()));
    let lines = sections.as_ref().and_then(Sections::lines);
    let frames_at = |offset| lines.as_ref()?.at(segments.as_ref()?.address_of(offset)?);
    Answers {
        sites: wanted
            .iter()
            .map(|it| answer(&tables, it.site, frames_at))
            .collect(),
        trouble,
    }
}

fn segments_without_file(finder: &Finder<'_>, debug: &ElfFile) -> Option<Segments> {
    Segments::infer(debug.bytes(), finder.first_use.offsets.clone())
        .or_else(|| Segments::parse(finder.download(&debug.build_id, "executable")?.bytes()).ok())
}

fn answer(
    tables: &Tables<'_>,
    site: Site,
    frames_at: impl Fn(u64) -> Option<Vec<Found>>,
) -> Answer {
    let (offset, function) = tables.locate(site);
    let (start, name) = function.unwrap_or((site.offset, String::new()));
    let mut frames = frames_at(offset).unwrap_or_default();
    match frames.first_mut() {
        None => frames.push(Found::named(name)),
        // The symbol has the scopes that DWARF's name may lack, and is the same without DWARF.
        Some(outermost) if !name.is_empty() => outermost.name = name,
        Some(_) => {}
    }
    Answer { frames, start }
}

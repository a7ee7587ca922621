//! Names for the sites in one mapped file.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use unspool_capture::bundle::NamedFunction;
use unspool_symtab::{
    Dots, ElfFunction, GoFrame, GoLines, Origin, Segments, SymbolTable, demangle,
};

use crate::bundled::{self, Bundled};
use crate::dwarf::{DwarfLines, SectionBytes};
use crate::elf_file::ElfFile;
use crate::finder::{Finder, NoLines, Trouble};
use crate::found::{Distinction, FoundFrame};
use crate::sites::Site;
use crate::{Artifact, Detail, lossy};

/// What a signal handler returns to, at its first byte and with no call before it.
const SIGNAL_RETURNS: &str = "__restore_rt __restore __kernel_rt_sigreturn __kernel_sigreturn";

/// How many names of one address are compared with DWARF's.
const MAX_ALIASES: usize = 4096;
/// With 15 MiB, a program costs a watch a hundredth of a core, and several times its memory.
const MAX_DWARF_IN_A_ROW: u64 = 8 << 20;

/// What is known of a site.
pub struct SiteAnswer {
    /// Outermost first. The first has no name if only its start is known, or nothing.
    pub frames: Vec<FoundFrame>,
    /// The file offset of the function's start, or else of the site.
    pub start: u64,
    /// The function's length, or 0.
    pub len: u64,
    /// For how many sites in a row it holds.
    pub sites: usize,
}

#[derive(Default)]
pub struct FileAnswers {
    pub sites: Vec<SiteAnswer>,
    /// Why the file could not be used.
    pub trouble: Option<Trouble>,
    /// Why a site may have no line, if lines were sought.
    pub no_lines: Option<NoLines>,
    /// When the file was written.
    pub built: Option<SystemTime>,
    pub warnings: Vec<String>,
}

/// A function of the machine code. Its name may be empty.
struct NamedRange {
    start: u64,
    len: u64,
    name: String,
    /// A capture has it only where it matters to the capture's own names.
    origin: Option<Origin>,
}

impl From<ElfFunction<'_>> for NamedRange {
    fn from(function: ElfFunction<'_>) -> Self {
        Self {
            start: function.offset,
            len: function.len,
            name: function.plain_name().into(),
            origin: Some(function.origin()),
        }
    }
}

/// The sources of function names, the best first.
struct NameSources<'a> {
    files: Vec<SymbolTable>,
    bundled: &'a Bundled,
    /// The mapped file, if its table has not been read since the capture has the same names.
    unread: Option<(&'a ElfFile, Segments, OnceCell<SymbolTable>)>,
}

impl NameSources<'_> {
    fn find(&self, offset: u64) -> Option<NamedRange> {
        let in_files = || self.files.iter().filter_map(|table| table.find(offset));
        let bundled = || {
            let function = bundled::find(&self.bundled.functions, offset)?;
            let origin =
                bundled::find(&self.bundled.origins, offset).map(|it| Origin::parse(&it.name));
            Some(NamedRange {
                start: function.offset,
                len: function.len,
                name: function.name.clone(),
                origin,
            })
        };
        let named = in_files()
            .find(|it| it.name.is_some())
            .map(NamedRange::from);
        let nameless = || in_files().next().map(NamedRange::from);
        named.or_else(bundled).or_else(nameless)
    }

    /// The start and the length of what [`Self::find`] gives, if that has a name.
    fn named_range(&self, offset: u64) -> Option<(u64, u64)> {
        let mut in_files = self.files.iter().filter_map(|table| table.find(offset));
        if let Some(function) = in_files.find(|it| it.name.is_some()) {
            return Some((function.offset, function.len));
        }
        let function = bundled::find(&self.bundled.functions, offset)?;
        (!function.name.is_empty()).then_some((function.offset, function.len))
    }

    fn names_all(&self, sites: &[Site]) -> bool {
        (sites.iter()).all(|it| self.named_range(it.probe()).is_some())
    }

    /// Without lines, the sites in one function share an answer.
    fn answers(
        &self,
        sites: &[Site],
        mut frames_at: impl FnMut(u64) -> Option<Vec<FoundFrame>>,
    ) -> Vec<SiteAnswer> {
        let (mut all, mut shared) = (Vec::<SiteAnswer>::new(), None);
        for &site in sites {
            let range = self.named_range(site.probe());
            let frames = range.and_then(|_| frames_at(site.probe()));
            let key = range.filter(|_| frames.is_none());
            match all.last_mut() {
                Some(last) if key.is_some() && key == shared => last.sites += 1,
                _ => all.push(self.answer(site, |offset| frames.or_else(|| frames_at(offset)))),
            }
            shared = key;
        }
        all
    }

    /// The byte that stands for a site, with its function. Two kinds of outer address follow no
    /// call: a signal's trampoline and, from other recorders, the instruction that it interrupted.
    fn locate(&self, site: Site) -> (u64, Option<NamedRange>) {
        let before = self.find(site.probe());
        if site.is_return
            && before.as_ref().is_none_or(|it| it.name.is_empty())
            && let Some(symbol) = self.find(site.offset).filter(|it| it.start == site.offset)
            && (before.is_none() || SIGNAL_RETURNS.split(' ').any(|it| it == symbol.name))
        {
            return (symbol.start, Some(symbol));
        }
        (site.probe(), before)
    }

    /// Where the linker has folded equal functions into one, the lines and the inlined calls are
    /// those of the function that DWARF names. A C library's own reserved names are mere aliases.
    fn as_in_dwarf(&self, symbol: NamedRange, in_dwarf: &str) -> NamedRange {
        let is_it = |name: &str| {
            let scopes = name.strip_suffix(in_dwarf);
            scopes.is_some_and(|it| it.is_empty() || it.ends_with("::"))
        };
        let is_reserved = matches!(in_dwarf.as_bytes(), [b'_', b'_' | b'A'..=b'Z', ..]);
        if in_dwarf.is_empty() || is_reserved || is_it(&symbol.name) {
            return symbol;
        }
        let late = self.unread.as_ref().map(|(file, segments, table)| {
            let parse = || SymbolTable::parse_with(file.bytes(), segments.clone());
            table.get_or_init(|| parse().unwrap_or_default())
        });
        let (tables, start) = (self.files.iter().chain(late), symbol.start);
        let mut aliases = tables.flat_map(|table| table.aliases(start).take(MAX_ALIASES));
        let alias = aliases.find(|it| is_it(&it.plain_name()));
        alias.map_or(symbol, NamedRange::from)
    }

    fn answer(
        &self,
        site: Site,
        frames_at: impl FnOnce(u64) -> Option<Vec<FoundFrame>>,
    ) -> SiteAnswer {
        let (offset, symbol) = self.locate(site);
        let mut frames = frames_at(offset).unwrap_or_default();
        frames.extend(frames.is_empty().then(FoundFrame::default));
        let (start, len) = (symbol.as_ref()).map_or((site.offset, 0), |it| (it.start, it.len));
        let outermost = &mut frames[0];
        // The symbol has the scopes that DWARF's name may lack, and is the same without DWARF.
        if let Some(symbol) = symbol.filter(|it| !it.name.is_empty()) {
            let NamedRange { name, origin, .. } = self.as_in_dwarf(symbol, &outermost.name);
            let known = outermost.identity.take().map(Arc::unwrap_or_clone);
            let identity = match origin {
                Some(origin) => Some(Distinction {
                    is_inlined: false,
                    origin,
                    defined: known.and_then(|it| it.defined),
                }),
                None => known,
            };
            (outermost.name, outermost.identity) = (name, identity.map(Arc::new));
        }
        SiteAnswer {
            frames,
            start,
            len,
            sites: 1,
        }
    }
}

/// Whether a file has the functions that the recording found.
fn agree(table: &SymbolTable, bundled: &[NamedFunction]) -> bool {
    let mut named = bundled.iter().filter(|function| !function.name.is_empty());
    named.all(|function| {
        table.find(function.offset).is_some_and(|it| {
            (it.offset, it.len) == (function.offset, function.len)
                && unspool_capture::revision1::is_name_of(&function.name, &it.plain_name())
        })
    })
}

/// The mapped file, with its table unless the capture has all that it would give.
fn open_mapped(
    finder: &Finder<'_>,
    bundled: &Bundled,
) -> Result<(ElfFile, Segments, Option<SymbolTable>), Trouble> {
    let file = finder.mapped_file()?;
    let is_unchanged = file.metadata.iter().any(|it| bundled.are_from(it));
    let is_same = !finder.module.build_id.is_empty() || is_unchanged;
    // The bundled names came from this very table, which is slow to read in a compiler.
    let needs_table =
        !is_same || bundled.functions.is_empty() || !finder.index.account.has_all_names();
    let unreadable = |error: unspool_symtab::Error| Trouble::Unreadable(error.to_string());
    let segments = file.segments().map_err(unreadable)?;
    let table = needs_table.then(|| SymbolTable::parse_with(file.bytes(), segments.clone()));
    let table = table.transpose().map_err(unreadable)?;
    if !is_same && !table.iter().all(|table| agree(table, &bundled.functions)) {
        return Err(Trouble::Mismatch("it has other functions"));
    }
    Ok((file, segments, table))
}

impl<'a> NameSources<'a> {
    fn of_capture(bundled: &'a Bundled) -> Self {
        Self {
            files: Vec::new(),
            bundled,
            unread: None,
        }
    }
}

fn from_capture(
    bundled: &Bundled,
    wanted: &[Site],
    frames_at: impl FnMut(u64) -> Option<Vec<FoundFrame>>,
) -> FileAnswers {
    FileAnswers {
        sites: NameSources::of_capture(bundled).answers(wanted, frames_at),
        ..FileAnswers::default()
    }
}

/// Names sites from the file and its debug file, and from the capture where they fail.
pub fn find(finder: &Finder<'_>, bundled: &Bundled, wanted: &[Site]) -> FileAnswers {
    // A file from which the recording got nothing may be on a file system that hangs.
    let (detail, may_open) = (finder.options.detail, !bundled.functions.is_empty());
    let has_lines = || {
        let is_in_a_row = finder.options.known_lines.is_some();
        let has_them = |it: ElfFile| {
            it.has_dwarf && !(is_in_a_row && it.dwarf_len > MAX_DWARF_IN_A_ROW)
                || GoLines::parse(it.bytes()).is_some()
        };
        Some(detail == Detail::Lines || has_them(may_open.then(|| finder.mapped_file().ok())??))
    };
    let Some(known) = &finder.options.known_lines else {
        return match detail {
            Detail::OwnLines if has_lines() == Some(true) => {
                from_files(finder, bundled, wanted, Detail::Lines, None)
            }
            Detail::OwnLines | Detail::Quick
                if !may_open || NameSources::of_capture(bundled).names_all(wanted) =>
            {
                from_capture(bundled, wanted, |_| None)
            }
            _ => from_files(finder, bundled, wanted, detail, None),
        };
    };
    let Some(mut lines) = known
        .take(finder.module.build_id)
        .or_else(|| Some(has_lines()?.then(FxHashMap::default)))
    else {
        return from_capture(bundled, wanted, |_| None);
    };
    let mut is_new = false;
    let mut answers = from_capture(bundled, wanted, |offset| {
        lines.as_ref()?.get(&offset).cloned().unwrap_or_else(|| {
            is_new = true;
            None
        })
    });
    if is_new && may_open {
        answers = from_files(finder, bundled, wanted, Detail::Lines, lines.as_mut());
    }
    known.keep(finder.module.build_id, lines);
    answers
}

/// `known` has the frames at some offsets, and gets the others.
fn from_files(
    finder: &Finder<'_>,
    bundled: &Bundled,
    wanted: &[Site],
    detail: Detail,
    mut known: Option<&mut FxHashMap<u64, Option<Vec<FoundFrame>>>>,
) -> FileAnswers {
    let mut tables = NameSources::of_capture(bundled);
    let (mut segments, mut table) = (None, None);
    let mapped = open_mapped(finder, bundled).map(|opened| {
        (segments, table) = (Some(opened.1), opened.2);
        opened.0
    });
    let (file, mut trouble) = (mapped.as_ref().ok(), mapped.as_ref().err().cloned());
    let unread = file.zip(segments.clone()).filter(|_| table.is_none());
    tables.unread = unread.map(|(file, segments)| (file, segments, OnceCell::new()));
    tables.files.extend(table);

    let wants_lines = detail == Detail::Lines;
    let is_enough = match wants_lines {
        true => file.is_some_and(|file| file.has_dwarf),
        false => tables.names_all(wanted),
    };
    let debug = (!is_enough).then(|| finder.debug_file(file)).flatten();
    if let Some(debug) = &debug {
        segments = segments.or_else(|| segments_without_file(finder, debug));
        let parse = |segments| SymbolTable::parse_with(debug.bytes(), segments).ok();
        if let Some(table) = segments.clone().and_then(parse) {
            tables.files.insert(0, table);
            (tables.unread, trouble) = (None, None);
        }
    }

    let storage = SectionBytes::default();
    let go = (file.filter(|_| wants_lines)).and_then(|file| GoLines::parse(file.bytes()));
    // Go's DWARF is compressed, and adds only the lines of cgo.
    let wants_dwarf = wants_lines && (go.is_none() || finder.options.detail == Detail::Lines);
    let with_dwarf = (debug.iter().chain(file)).find(|file| wants_dwarf && file.has_dwarf);
    let mut lines = with_dwarf.and_then(|file| DwarfLines::new(&storage, finder, file));
    let mut look_up = |offset| {
        let address = segments.as_ref()?.address_of(offset)?;
        let by_dwarf = lines.as_mut().and_then(|it| it.at(address));
        let by_go = || Some(go.as_ref()?.at(address)?.into_iter().map(from_go).collect());
        by_dwarf.filter(|it| !it.is_empty()).or_else(by_go)
    };
    let frames_at = |offset| match &mut known {
        // A file that has gone may come back.
        Some(known) if segments.is_none() => known.get(&offset)?.clone(),
        Some(known) => known
            .entry(offset)
            .or_insert_with(|| look_up(offset))
            .clone(),
        None => look_up(offset),
    };
    FileAnswers {
        sites: tables.answers(wanted, frames_at),
        trouble,
        built: file.and_then(|it| it.metadata.as_ref()?.modified().ok()),
        no_lines: wants_lines.then(|| finder.why_no_lines(mapped.as_ref(), with_dwarf.is_some())),
        warnings: finder.warnings.take(),
    }
}

fn from_go(frame: GoFrame<'_>) -> FoundFrame {
    FoundFrame {
        source: Some((lossy(frame.file), frame.line)),
        ..FoundFrame::named(demangle(frame.name, Dots::AreScopes).into())
    }
}

fn segments_without_file(finder: &Finder<'_>, debug: &ElfFile) -> Option<Segments> {
    Segments::infer(debug.bytes(), finder.first_use.offsets.clone()).or_else(|| {
        let file = finder.download(&debug.build_id, Artifact::Executable)?;
        Segments::parse(file.bytes()).ok()
    })
}

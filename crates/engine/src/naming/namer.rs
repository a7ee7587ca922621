//! Bundling the names of what was sampled: file by file as each is let go of, and the rest at the end.

use std::rc::Rc;
use std::sync::{Arc, Mutex};

use unspool_capture::bundle::{self, FileNames, SymbolEncoder};
use unspool_capture::{Severity, Stamp};

use super::functions::{Named, Sought, name_hits, read_names};
use crate::context::Context;
use crate::files::{FileId, FunctionList, Loaded};
use crate::host::{self, Opener, Resource, Ticket};
use crate::pipeline::Pipeline;
use crate::sinks::{KernelHits, KernelSymbols, ProcessSymbols, Sinks};
use crate::time::{self, SECOND};

/// The end of a recording waits this long for the names in one file.
const MAX_NAMING_WAIT: u64 = 5 * SECOND;
const SYMBOLS_PART_SIZE: usize = 128 << 10;

/// The most bytes of whole lists of functions that are kept from one interval to the next. The
/// symbols of other files are sifted in each interval.
const MAX_LISTED: usize = 24 << 20;

/// A file as the capture knows it.
struct Bearer {
    id: FileId,
    paths: Vec<Rc<[u8]>>,
    about: FileNames,
}

impl Bearer {
    fn take(id: FileId, loaded: &mut Loaded) -> Self {
        let mut about = FileNames::default();
        (about.inode, about.changed) = (loaded.opened.version.inode, loaded.opened.changed);
        about.build_id.clone_from(&loaded.build_id);
        let paths = std::mem::take(&mut loaded.paths);
        Self { id, paths, about }
    }
}

/// A file whose names are being read.
struct Naming {
    bearer: Bearer,
    ticket: Ticket<(Named, FunctionList)>,
}

/// The kernel's symbols, while they are being read. None if the host could not start the job.
type Kallsyms = Option<Ticket<Vec<u8>>>;

/// The names of the hits so far, if the file need not be read for them.
fn listed_names(loaded: &Loaded) -> Option<Named> {
    match &loaded.listing {
        FunctionList::Whole(table) => Some(Named::of(table, &loaded.hits.take_spans())),
        _ => None,
    }
}

pub(crate) struct Namer {
    kallsyms: Option<Arc<Mutex<KernelSymbols>>>,
    namings: Vec<Naming>,
}

impl Namer {
    pub fn new(kallsyms: Option<KernelSymbols>) -> Self {
        Self {
            kallsyms: kallsyms.map(|it| Arc::new(Mutex::new(it))),
            namings: Vec::new(),
        }
    }

    /// Starts on the symbols of the next fresh file, before a build overwrites it.
    pub fn read_symbols_early(cx: &mut Context) {
        while let Some(&id) = cx.pipeline.files.fresh.front() {
            if let Some(loaded) = cx.pipeline.files.loaded.get_mut(&id) {
                let (file, version) = (Arc::clone(&loaded.opened.file), loaded.opened.version);
                let base = loaded.opened.base;
                loaded.symbols = host::submit(&mut *cx.host, Resource::EarlySymbols, move |_| {
                    read_names(&file, base, version, None)
                });
                if loaded.symbols.is_none() {
                    return;
                }
            }
            cx.pipeline.files.fresh.pop_front();
        }
    }

    /// Has a job name a file's sampled functions and close it, which can block too.
    pub fn retire(&mut self, cx: &mut Context, id: FileId) -> Option<()> {
        let resource = cx.pipeline.files.loaded.get(&id)?.opened.version.resource();
        cx.host.can_start(resource).then_some(())?;
        cx.pipeline.sinks.hits.settle(&cx.pipeline.files);
        let mut loaded = cx.pipeline.files.remove(id)?;
        let (bearer, named) = (Bearer::take(id, &mut loaded), listed_names(&loaded));
        let (sought, opened) = (Sought::take(&mut loaded, &mut 0), loaded.opened);
        let ticket = cx.submit(resource, move |_| {
            drop(opened);
            let unread = || (named.unwrap_or_default(), FunctionList::Unread);
            sought.map_or_else(unread, name_hits)
        })?;
        let limit = if cx.ending.is_some() {
            MAX_NAMING_WAIT
        } else {
            SECOND / 10
        };
        self.await_names(cx, Naming { bearer, ticket }, limit);
        Some(())
    }

    fn await_names(&mut self, cx: &mut Context, naming: Naming, limit: u64) {
        match cx.wait_for(&naming.ticket, limit) {
            Some(read) => Self::take_names(cx, naming.bearer, read),
            None => self.namings.push(naming),
        }
    }

    /// Names what has been hit in a file that stays. None means that its file system has stalled.
    fn name_so_far(&mut self, cx: &mut Context, id: FileId, room: &mut usize) -> Option<()> {
        let loaded = cx.pipeline.files.loaded.get_mut(&id)?;
        let (resource, bearer) = (loaded.opened.version.resource(), Bearer::take(id, loaded));
        loaded.last_named = cx.pipeline.table.now;
        if let Some(named) = listed_names(loaded) {
            Self::write_names(cx, bearer, named);
        } else if let Some(sought) = Sought::take(loaded, room) {
            let ticket = cx.submit(resource, move |_| name_hits(sought))?;
            self.await_names(cx, Naming { bearer, ticket }, SECOND);
        }
        Some(())
    }

    /// Writes the names of an interval, and says of how many files it could not. After the last one,
    /// symbol tables take the place of each file's unwind tables, and of the rings.
    fn name_files(&mut self, cx: &mut Context, is_last: bool) -> usize {
        let Pipeline {
            files,
            sinks,
            table,
            ..
        } = &mut cx.pipeline;
        sinks.hits.settle(files);
        let mut room = MAX_LISTED.saturating_sub(files.prune_listings(table.now));
        let due = files
            .loaded
            .iter()
            .filter(|it| is_last || !it.1.paths.is_empty());
        let due = Vec::from_iter(due.map(|it| *it.0));
        if is_last {
            cx.rings.merger = unspool_perf::Merger::new(Vec::new());
        }
        let unnamed = due.into_iter().filter(|&id| match is_last {
            true => self.retire(cx, id).is_none(),
            false => self.name_so_far(cx, id, &mut room).is_none(),
        });
        let unnamed = unnamed.count();
        self.collect_namings(cx);
        unnamed + self.namings.len()
    }

    /// Writes all the names that an interval lacks.
    pub fn end_interval(&mut self, cx: &mut Context, stamp: Stamp, is_last: bool) {
        let kallsyms = self.start_on_kallsyms(cx);
        if cx.pipeline.sinks.hits.spool.is_some() {
            let unnamed = self.name_files(cx, is_last);
            cx.pipeline.sinks.accounts.bundled_names(unnamed == 0);
            Self::name_by_process(cx, stamp, unnamed);
        }
        if let Some(kallsyms) = kallsyms {
            Self::bundle_kallsyms(cx, stamp, kallsyms);
        }
    }

    pub fn collect_namings(&mut self, cx: &mut Context) {
        for naming in std::mem::take(&mut self.namings) {
            match naming.ticket.take() {
                Some(read) => Self::take_names(cx, naming.bearer, read),
                None => self.namings.push(naming),
            }
        }
    }

    fn take_names(cx: &mut Context, bearer: Bearer, (named, listing): (Named, FunctionList)) {
        if let Some(loaded) = cx.pipeline.files.loaded.get_mut(&bearer.id) {
            loaded.listing = listing;
        }
        Self::write_names(cx, bearer, named);
    }

    fn write_names(cx: &mut Context, bearer: Bearer, Named { functions, origins }: Named) {
        let Some(spool) = cx
            .pipeline
            .sinks
            .hits
            .spool
            .as_mut()
            .filter(|_| !functions.is_empty())
        else {
            return;
        };
        let Bearer {
            id,
            paths,
            about: mut names,
        } = bearer;
        let file_name = paths
            .first()
            .and_then(|path| path.rsplit(|&byte| byte == b'/').next());
        if cx.pipeline.sinks.tasks.wants_details() {
            spool.functions(id, file_name.unwrap_or_default(), &functions);
        }
        let inode = names.inode;
        for (file, functions) in [
            (bundle::NAMES_PATH, functions),
            (bundle::ORIGINS_PATH, origins),
        ] {
            names.functions = functions;
            for path in paths.iter().filter(|_| !names.functions.is_empty()) {
                names.path = path.to_vec();
                names.inode = if names.path == b"[vdso]" { 0 } else { inode };
                let (stamp, encoded) = (
                    Stamp::at(time::now() as i64),
                    bundle::encode_names([&names]),
                );
                cx.pipeline
                    .sinks
                    .out
                    .write(|writer| writer.file(stamp, file, &encoded));
            }
        }
    }

    /// Has a job list the kernel's symbols, if they are to be bundled.
    fn start_on_kallsyms(&mut self, cx: &mut Context) -> Option<Kallsyms> {
        let symbols = self.kallsyms.clone()?;
        let hits = cx
            .pipeline
            .sinks
            .hits
            .kernel
            .as_mut()
            .and_then(KernelHits::take_sorted);
        let job = move |_: &dyn Opener| {
            symbols
                .lock()
                .map(|mut it| it.read(hits.as_deref()))
                .unwrap_or_default()
        };
        Some(cx.submit(Resource::Process(0), job))
    }

    fn bundle_kallsyms(cx: &mut Context, stamp: Stamp, ticket: Kallsyms) {
        let text = ticket.and_then(|ticket| cx.wait_for(&ticket, MAX_NAMING_WAIT));
        cx.pipeline.sinks.out.write(|writer| match text {
            None => writer.log(
                stamp,
                Severity::WARNING,
                "Unspool",
                "The kernel's symbols are not bundled: they could not be read in time",
            ),
            Some(text) if text.is_empty() => Ok(()),
            Some(text) => writer.file(stamp, "/proc/kallsyms", &text),
        });
    }

    /// `__symbols__`, for Sysprof, which also needs each process's details.
    fn name_by_process(cx: &mut Context, stamp: Stamp, unnamed: usize) -> Option<()> {
        let Sinks { hits, tasks, .. } = &mut cx.pipeline.sinks;
        let mut spool = hits.spool.take_if(|_| tasks.wants_details())?;
        let symbols = ProcessSymbols::new(&mut spool);
        cx.pipeline.sinks.out.write(|writer| {
            let mut warn = |message: &str| writer.log(stamp, Severity::WARNING, "Unspool", message);
            if unnamed > 0 {
                warn(&format!(
                    "The names of {unnamed} files are not bundled: their file system did not answer"
                ))?;
            }
            if spool.incomplete {
                warn("__symbols__ lacks some processes: there were too many, or /var/tmp is full")?;
            }
            Ok(())
        });
        Self::write_symbols(cx, stamp, &symbols);
        Some(())
    }

    /// The table has entries for every process that ever ran, so it is sent as it is made.
    fn write_symbols(cx: &mut Context, stamp: Stamp, symbols: &ProcessSymbols) {
        let (mut encoder, mut part) = (SymbolEncoder::new(symbols.len()), Vec::new());
        for symbol in symbols.iter() {
            encoder.push(symbol, &mut part);
            if part.len() >= SYMBOLS_PART_SIZE {
                cx.pipeline
                    .sinks
                    .out
                    .write(|writer| writer.file_part(stamp, bundle::SYMBOLS_PATH, &part, false));
                part.clear();
                cx.flush();
            }
        }
        encoder.finish(&mut part);
        cx.pipeline
            .sinks
            .out
            .write(|writer| writer.file(stamp, bundle::SYMBOLS_PATH, &part));
    }
}

//! Bundling the names of what was sampled: file by file as each is let go of, and the rest at the end.

use std::rc::Rc;
use std::sync::{Arc, Mutex};

use unspool_capture::bundle::{self, FileNames, SymbolEncoder};
use unspool_capture::{Severity, Stamp};

use crate::clock::{self, SECOND};
use crate::files::{FileId, Loaded};
use crate::flow::Flow;
use crate::names::{
    KernelHits, KernelSymbols, Listing, Named, ProcessSymbols, Sought, name_hits, read_names,
};
use crate::workers::{Subject, Ticket};

/// The end of a recording waits this long for the names in one file.
const MAX_NAMING_WAIT: u64 = 5 * SECOND;
const SYMBOLS_PART_SIZE: usize = 128 << 10;

/// In a recording in intervals, the most bytes of whole lists of functions that are kept. The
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
    ticket: Ticket<(Named, Listing)>,
}

/// The kernel's symbols, while they are being read.
struct Kallsyms {
    /// None if no worker was free.
    ticket: Option<Ticket<Vec<u8>>>,
    is_whole: bool,
}

/// The names of the hits so far, if the file need not be read for them.
fn listed_names(loaded: &Loaded) -> Option<Named> {
    match &loaded.listing {
        Listing::Whole(table) => Some(Named::of(table, &loaded.hits.take_spans())),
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
    pub fn read_symbols_early(flow: &mut Flow) {
        while let Some(&id) = flow.tracker.files.fresh.front() {
            if let Some(loaded) = flow.tracker.files.loaded.get_mut(&id) {
                let (file, version) = (Arc::clone(&loaded.opened.file), loaded.opened.version);
                let base = loaded.opened.base;
                loaded.symbols = flow.workers.submit(Subject::EarlySymbols, move |_| {
                    read_names(&file, base, version, None)
                });
                if loaded.symbols.is_none() {
                    return;
                }
            }
            flow.tracker.files.fresh.pop_front();
        }
    }

    /// Has a worker name a file's sampled functions and close it, which can block too.
    pub fn retire(&mut self, flow: &mut Flow, id: FileId) -> Option<()> {
        let subject = flow.tracker.files.loaded.get(&id)?.opened.version.subject();
        flow.workers.can_take(subject).then_some(())?;
        flow.tracker.settle_hits();
        let mut loaded = flow.tracker.files.remove(id)?;
        let (bearer, named) = (Bearer::take(id, &mut loaded), listed_names(&loaded));
        let (sought, opened) = (Sought::take(&mut loaded, &mut 0), loaded.opened);
        let ticket = flow.workers.submit(subject, move |_| {
            drop(opened);
            let unread = || (named.unwrap_or_default(), Listing::Unread);
            sought.map_or_else(unread, name_hits)
        })?;
        let limit = if flow.ending.is_some() {
            MAX_NAMING_WAIT
        } else {
            SECOND / 10
        };
        self.await_names(flow, Naming { bearer, ticket }, limit);
        Some(())
    }

    fn await_names(&mut self, flow: &mut Flow, naming: Naming, limit: u64) {
        match flow.wait_for(&naming.ticket, limit) {
            Some(read) => Self::take_names(flow, naming.bearer, read),
            None => self.namings.push(naming),
        }
    }

    /// Names what has been hit in a file that stays. None means that its file system has stalled.
    fn name_so_far(&mut self, flow: &mut Flow, id: FileId, room: &mut usize) -> Option<()> {
        let loaded = flow.tracker.files.loaded.get_mut(&id)?;
        let (subject, bearer) = (loaded.opened.version.subject(), Bearer::take(id, loaded));
        loaded.last_named = flow.tracker.now;
        if let Some(named) = listed_names(loaded) {
            Self::write_names(flow, bearer, named);
        } else if let Some(sought) = Sought::take(loaded, room) {
            let ticket = flow.workers.submit(subject, move |_| name_hits(sought))?;
            self.await_names(flow, Naming { bearer, ticket }, SECOND);
        }
        Some(())
    }

    /// Writes all the names of an interval, and keeps the files.
    pub fn end_interval(&mut self, flow: &mut Flow, stamp: Stamp) {
        let kallsyms = self.start_on_kallsyms(flow);
        flow.tracker.settle_hits();
        let placed = flow
            .tracker
            .files
            .loaded
            .iter()
            .filter(|it| !it.1.paths.is_empty());
        let placed = Vec::from_iter(placed.map(|it| *it.0));
        let mut room =
            MAX_LISTED.saturating_sub(flow.tracker.files.prune_listings(flow.tracker.now));
        let unnamed = placed
            .into_iter()
            .filter(|&id| self.name_so_far(flow, id, &mut room).is_none())
            .count();
        self.collect_namings(flow);
        flow.tracker
            .accounts
            .bundled_names(unnamed + self.namings.len() == 0);
        if let Some(kallsyms) = kallsyms {
            Self::bundle_kallsyms(flow, stamp, kallsyms);
        }
    }

    pub fn collect_namings(&mut self, flow: &mut Flow) {
        for naming in std::mem::take(&mut self.namings) {
            match naming.ticket.take() {
                Some(read) => Self::take_names(flow, naming.bearer, read),
                None => self.namings.push(naming),
            }
        }
    }

    fn take_names(flow: &mut Flow, bearer: Bearer, (named, listing): (Named, Listing)) {
        if let Some(loaded) = flow.tracker.files.loaded.get_mut(&bearer.id) {
            loaded.listing = listing;
        }
        Self::write_names(flow, bearer, named);
    }

    fn write_names(flow: &mut Flow, bearer: Bearer, Named { functions, origins }: Named) {
        let Some(notes) = flow
            .tracker
            .notes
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
        if flow.tracker.interval.is_none() {
            notes.functions(id, file_name.unwrap_or_default(), &functions);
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
                    Stamp::at(clock::now() as i64),
                    bundle::encode_names([&names]),
                );
                flow.tracker
                    .output
                    .write(|writer| writer.file(stamp, file, &encoded));
            }
        }
    }

    /// Has a worker list the kernel's symbols, if they are to be bundled.
    fn start_on_kallsyms(&mut self, flow: &mut Flow) -> Option<Kallsyms> {
        let symbols = self.kallsyms.clone()?;
        let is_whole = flow.tracker.kernel_hits.is_none();
        let hits = flow
            .tracker
            .kernel_hits
            .as_mut()
            .and_then(KernelHits::take_sorted);
        let job = move |_: &_| {
            symbols
                .lock()
                .map(|mut it| it.read(hits.as_deref()))
                .unwrap_or_default()
        };
        Some(Kallsyms {
            ticket: flow.workers.submit(Subject::Process(0), job),
            is_whole,
        })
    }

    fn bundle_kallsyms(flow: &mut Flow, stamp: Stamp, Kallsyms { ticket, is_whole }: Kallsyms) {
        let text = ticket.and_then(|ticket| flow.wait_for(&ticket, MAX_NAMING_WAIT));
        flow.tracker.output.write(|writer| match text {
            None => writer.log(
                stamp,
                Severity::WARNING,
                "Unspool",
                "The kernel's symbols are not bundled: they could not be read in time",
            ),
            Some(text) if text.is_empty() => Ok(()),
            Some(text) if is_whole => writer.file(stamp, "/proc/kallsyms", &text),
            Some(text) => writer.compressed_file(stamp, "/proc/kallsyms", &text),
        });
    }

    fn bundle_names(&mut self, flow: &mut Flow, stamp: Stamp) -> Option<()> {
        flow.tracker.notes.as_ref()?;
        flow.tracker.settle_hits();
        // Symbol tables take the place of the rings.
        flow.merger = unspool_perf::Merger::new(Vec::new());
        let files = &flow.tracker.files.loaded;
        for id in files.keys().copied().collect::<Vec<_>>() {
            self.retire(flow, id);
        }
        self.collect_namings(flow);
        let unnamed = flow.tracker.files.loaded.len() + self.namings.len();
        flow.tracker.accounts.bundled_names(unnamed == 0);
        let mut notes = flow.tracker.notes.take()?;
        let symbols = ProcessSymbols::new(&mut notes);
        flow.tracker.output.write(|writer| {
            let mut warn = |message: &str| writer.log(stamp, Severity::WARNING, "Unspool", message);
            if unnamed > 0 {
                warn(&format!(
                    "The names of {unnamed} files are not bundled: their file system did not answer"
                ))?;
            }
            if notes.incomplete {
                warn("__symbols__ lacks some processes: there were too many, or /var/tmp is full")?;
            }
            Ok(())
        });
        Self::write_symbols(flow, stamp, &symbols);
        Some(())
    }

    /// The table has entries for every process that ever ran, so it is sent as it is made.
    fn write_symbols(flow: &mut Flow, stamp: Stamp, symbols: &ProcessSymbols) {
        let (mut encoder, mut part) = (SymbolEncoder::new(symbols.len()), Vec::new());
        for symbol in symbols.iter() {
            encoder.push(symbol, &mut part);
            if part.len() >= SYMBOLS_PART_SIZE {
                flow.tracker
                    .output
                    .write(|writer| writer.file_part(stamp, bundle::SYMBOLS_PATH, &part, false));
                part.clear();
                flow.flush();
            }
        }
        encoder.finish(&mut part);
        flow.tracker
            .output
            .write(|writer| writer.file(stamp, bundle::SYMBOLS_PATH, &part));
    }

    /// Writes the names that are left, at the end of the recording.
    pub fn finish(&mut self, flow: &mut Flow, stamp: Stamp) {
        let kallsyms = self.start_on_kallsyms(flow);
        self.bundle_names(flow, stamp);
        if let Some(kallsyms) = kallsyms {
            Self::bundle_kallsyms(flow, stamp, kallsyms);
        }
    }
}

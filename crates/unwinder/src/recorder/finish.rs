//! Letting go of files, and the last frames of a capture.

use std::rc::Rc;
use std::sync::Arc;

use unspool_capture::bundle::{self, FileNames, SymbolEncoder};
use unspool_capture::{Severity, Stamp};

use super::{Ending, Recorder};
use crate::clock::{self, SECOND};
use crate::fetch::{Subject, Ticket};
use crate::files::{FileId, Loaded};
use crate::names::{KernelHits, ProcessSymbols, name_hits, read_names};
use crate::{Error, Step};

/// The end of a recording waits this long for the names in one file.
const MAX_NAMING_WAIT: u64 = 5 * SECOND;
const SYMBOLS_PART_SIZE: usize = 128 << 10;

/// A file whose names are being read.
pub(super) struct Naming {
    id: FileId,
    paths: Vec<Rc<[u8]>>,
    ticket: Ticket<FileNames>,
}

/// The kernel's symbols, while they are being read.
struct Kallsyms {
    /// None if no worker was free.
    ticket: Option<Ticket<Vec<u8>>>,
    is_whole: bool,
}

impl Recorder {
    /// Starts on the symbols of the next fresh file, before a build overwrites it.
    pub(super) fn read_symbols_early(&mut self) {
        while let Some(&id) = self.fresh_files.front() {
            if let Some(loaded) = self.tracker.files.loaded.get_mut(&id) {
                let (file, version) = (Arc::clone(&loaded.opened.file), loaded.opened.version);
                loaded.symbols = self.workers.submit(Subject::EarlySymbols, move |_| {
                    read_names(&file, version, None)
                });
                if loaded.symbols.is_none() {
                    return;
                }
            }
            self.fresh_files.pop_front();
        }
    }

    /// Has a worker name a file's sampled functions and close it, which can block too.
    pub(super) fn retire(&mut self, id: FileId) -> Option<()> {
        let subject = self.tracker.files.loaded.get(&id)?.opened.version.subject();
        self.workers.can_take(subject).then_some(())?;
        self.tracker.settle_hits();
        let Loaded {
            opened,
            symbols,
            build_id,
            paths,
            hits,
            ..
        } = self.tracker.files.remove(id)?;
        self.fresh_files.retain(|&fresh| fresh != id);
        let ticket = self.workers.submit(subject, move |_| {
            let mut names = FileNames::default();
            (names.inode, names.changed) = (opened.version.inode, opened.changed);
            (names.functions, names.build_id) = (name_hits(&hits, opened, symbols), build_id);
            names
        })?;
        let names = self.wait_for(
            &ticket,
            if self.ending.is_some() {
                MAX_NAMING_WAIT
            } else {
                SECOND / 10
            },
        );
        let naming = Naming { id, paths, ticket };
        match names {
            Some(names) => self.write_names(&naming, names),
            None => self.namings.push(naming),
        }
        Some(())
    }

    pub(super) fn collect_namings(&mut self) {
        for naming in std::mem::take(&mut self.namings) {
            match naming.ticket.take() {
                Some(names) => self.write_names(&naming, names),
                None => self.namings.push(naming),
            }
        }
    }

    fn write_names(&mut self, naming: &Naming, mut names: FileNames) {
        let Some(notes) = self
            .tracker
            .notes
            .as_mut()
            .filter(|_| !names.functions.is_empty())
        else {
            return;
        };
        let file_name = naming
            .paths
            .first()
            .and_then(|path| path.rsplit(|&byte| byte == b'/').next());
        notes.functions(naming.id, file_name.unwrap_or_default(), &names.functions);
        let inode = names.inode;
        for path in &naming.paths {
            names.path = path.to_vec();
            names.inode = if names.path == b"[vdso]" { 0 } else { inode };
            let encoded = bundle::encode_names([&names]);
            self.tracker.output.write(|writer| {
                writer.file(Stamp::at(clock::now() as i64), bundle::NAMES_PATH, &encoded)
            });
        }
    }

    /// Has a worker list the kernel's symbols, if they are to be bundled.
    fn start_on_kallsyms(&mut self) -> Option<Kallsyms> {
        let symbols = self.kallsyms.take()?;
        let is_whole = self.tracker.kernel_hits.is_none();
        let hits = self
            .tracker
            .kernel_hits
            .take()
            .and_then(KernelHits::into_sorted);
        let job = move |_: &_| symbols.read(hits.as_deref());
        Some(Kallsyms {
            ticket: self.workers.submit(Subject::Process(0), job),
            is_whole,
        })
    }

    fn bundle_kallsyms(&mut self, stamp: Stamp, Kallsyms { ticket, is_whole }: Kallsyms) {
        let text = ticket.and_then(|ticket| self.wait_for(&ticket, MAX_NAMING_WAIT));
        self.tracker.output.write(|writer| match text {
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

    fn bundle_names(&mut self, stamp: Stamp) -> Option<()> {
        self.tracker.notes.as_ref()?;
        self.tracker.settle_hits();
        // Symbol tables take the place of the rings.
        self.merger = unspool_perf::Merger::new(Vec::new());
        let files = &self.tracker.files.loaded;
        for id in files.keys().copied().collect::<Vec<_>>() {
            self.retire(id);
        }
        self.collect_namings();
        let unnamed = self.tracker.files.loaded.len() + self.namings.len();
        let mut notes = self.tracker.notes.take()?;
        let symbols = ProcessSymbols::new(&mut notes);
        self.tracker.output.write(|writer| {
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
        self.write_symbols(stamp, &symbols);
        Some(())
    }

    /// The table has entries for every process that ever ran, so it is sent as it is made.
    fn write_symbols(&mut self, stamp: Stamp, symbols: &ProcessSymbols) {
        let (mut encoder, mut part) = (SymbolEncoder::new(symbols.len()), Vec::new());
        for symbol in symbols.iter() {
            encoder.push(symbol, &mut part);
            if part.len() >= SYMBOLS_PART_SIZE {
                self.tracker
                    .output
                    .write(|writer| writer.file_part(stamp, bundle::SYMBOLS_PATH, &part, false));
                part.clear();
                self.flush();
            }
        }
        encoder.finish(&mut part);
        self.tracker
            .output
            .write(|writer| writer.file(stamp, bundle::SYMBOLS_PATH, &part));
    }

    /// The kernel reports loss only in front of its next record, which may never come.
    fn count_unreported_loss(&mut self, stamp: Stamp) {
        let accounts = &mut self.tracker.accounts;
        accounts.totals.dropped_malformed += self.merger.corruptions();
        match self
            .events
            .lost()
            .map(|lost| lost.saturating_sub(accounts.totals.lost_in_kernel))
        {
            Some(0) => {}
            Some(unreported) if self.merger.loss_ahead() => {
                accounts.lost_in_kernel(&mut self.tracker.output, stamp, unreported)
            }
            // Linux 7.3 also counts the ticks that its timer missed, of which the rings never tell.
            Some(skipped) => accounts.skipped_by_kernel(&mut self.tracker.output, stamp, skipped),
            None => accounts.totals.uncounted_loss = self.merger.loss_ahead(),
        }
    }

    pub(super) fn finish(&mut self) -> Result<(), Error> {
        self.events.stop();
        let end_time = clock::now();
        if self.is_writable() {
            self.read_batch();
            self.send();
            let stamp = Stamp::at(end_time as i64);
            self.count_unreported_loss(stamp);

            self.tracker.forget_all();
            let kallsyms = self.start_on_kallsyms();
            self.bundle_names(stamp);
            if let Some(kallsyms) = kallsyms {
                self.bundle_kallsyms(stamp, kallsyms);
            }
            if let Some(Ending::Finish(failure)) = &self.ending {
                self.tracker.accounts.totals.failure.clone_from(failure);
            }
            self.tracker
                .accounts
                .close(&mut self.tracker.output, end_time);
            self.flush();
        }
        match self.ending.take() {
            Some(Ending::Unwritable(cause)) => Err(cause).during("cannot write the capture"),
            Some(Ending::Finish(_)) => self
                .tracker
                .output
                .close(end_time)
                .during("cannot finish the capture"),
            _ => Ok(()),
        }
    }
}

//! The loop from rings to frames, and all the waiting in it.

mod ask;
mod finish;
mod introduce;
mod pace;
mod satisfy;
mod wait;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sys::memfd::{MFdFlags, memfd_create};
use unspool_broker::protocol::Channel;
use unspool_capture::{Description, Stamp};
use unspool_perf::{Merger, Source};

use crate::clock::{self, SECOND};
use crate::fetch::{Subject, Ticket, Workers};
use crate::files::{Fetched, FileId, Key, Opened};
use crate::names::{KernelHits, KernelSymbols, Notes};
use crate::output::Output;
use crate::start::events::EventSet;
use crate::track::Tracker;
use crate::track::mounts::LastMounts;
use crate::{Error, Step};
use ask::Inquiry;
use finish::Naming;
use pace::Pace;

/// The most fetches for one record.
const MAX_ATTEMPTS: u32 = 1024;
/// Each takes a moment, during which records wait.
const MAX_RETIRED_PER_SWEEP: usize = 512;
/// The clock is read after this many records of a batch.
const RECORDS_PER_PULSE: u32 = 256;

/// Everything that a recording reads and writes.
pub struct Setup {
    /// The mapped rings.
    pub sources: Vec<Source>,
    /// The events behind them. Made-up rings have none.
    pub events: EventSet,
    /// Where the capture goes.
    pub output: OwnedFd,
    /// Ends the recording by becoming readable. Without it, the end of the output's input does.
    pub stop: Option<OwnedFd>,
    /// The control socket to the broker.
    pub control: Option<Arc<Channel>>,
    /// The lanes to the broker.
    pub lanes: Vec<Channel>,
    /// The kernel's symbols, to bundle.
    pub kallsyms: Option<KernelSymbols>,
    /// A file for notes. With it, the capture gets the names of its functions.
    pub spool: Option<File>,
    /// How the recording is made.
    pub description: Description,
}

enum Ending {
    /// The capture is to be finished. It says why if that is earlier than its owner wanted.
    Finish(Option<String>),
    ReaderGone,
    Unwritable(std::io::Error),
}

/// One recording.
pub struct Recorder {
    merger: Merger,
    tracker: Tracker,
    events: EventSet,
    workers: Workers,
    last_mounts: Arc<LastMounts>,
    inquiry: Inquiry,
    stop: Option<OwnedFd>,
    control: Option<Arc<Channel>>,
    kallsyms: Option<KernelSymbols>,
    ending: Option<Ending>,
    /// Files that were slow to come, and names that are being read.
    overdue: Vec<(Key, u64, Ticket<Fetched>)>,
    namings: Vec<Naming>,
    /// Fresh files whose symbols are yet to be read.
    fresh_files: VecDeque<FileId>,
    has_overdue_placements: bool,
    pace: Pace,
    last_heartbeat: u64,
    last_sweep: u64,
}

/// The vDSO has no file, so a copy of ours stands in for one.
fn own_vdso() -> Option<Opened> {
    let mut file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(unspool_sys::runtime::vdso()?).ok()?;
    Opened::read(file).map(|opened| Opened { since: 0, ..opened })
}

impl Recorder {
    /// Starts the workers and the capture. After this, the recording needs no way to open a file.
    pub fn new(setup: Setup) -> Result<Self, Error> {
        let now = clock::now();
        let mut output =
            Output::new(setup.output, now).during("cannot use the capture's descriptor")?;
        let mut description = setup.description;
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id");
        description.boot_id = Some(boot_id.unwrap_or_default().trim().into());
        description.version = Some(env!("CARGO_PKG_VERSION").into());
        description.arch = Some(std::env::consts::ARCH.into());
        let stamp = Stamp::at(now as i64);
        output.write(|writer| writer.description(stamp, &description));
        if let Ok(mounts) = fs::read("/proc/mounts") {
            output.write(|writer| writer.file(stamp, "/proc/mounts", &mounts));
        }
        let bundles_names = setup.spool.is_some();
        let kernel_hits = (bundles_names && setup.kallsyms.is_some()).then(KernelHits::new);
        let mut tracker = Tracker::new(output, setup.spool.map(Notes::new), kernel_hits);
        if let Some(vdso) = own_vdso() {
            let id = tracker.files.add(vdso, bundles_names, now);
            tracker.files.remember(Key::Vdso { is_32_bit: false }, id);
        }
        let smallest_ring = setup.sources.iter().map(|source| source.ring.size()).min();
        let is_packets = tracker.output.is_packets();
        Ok(Self {
            pace: Pace::new(
                smallest_ring.unwrap_or(0),
                description.settings.frequency,
                description.settings.stack_size.unwrap_or(0),
                is_packets,
            ),
            merger: Merger::new(setup.sources),
            tracker,
            events: setup.events,
            workers: Workers::start(setup.lanes).during("cannot start threads")?,
            last_mounts: Arc::default(),
            inquiry: Inquiry::default(),
            stop: setup.stop,
            control: setup.control,
            kallsyms: setup.kallsyms,
            ending: None,
            overdue: Vec::new(),
            namings: Vec::new(),
            fresh_files: VecDeque::new(),
            has_overdue_placements: false,
            last_heartbeat: now,
            last_sweep: now,
        })
    }

    pub(crate) fn events(&self) -> &EventSet {
        &self.events
    }

    /// Records until it is stopped, and finishes the capture. A reader that goes away is no error.
    ///
    /// The recorder's threads end when it is dropped.
    pub fn run(&mut self) -> Result<(), Error> {
        while self.ending.is_none() {
            self.read_batch();
            self.keep_house();
            self.sleep();
        }
        self.finish()
    }

    fn read_batch(&mut self) {
        self.tracker.now = clock::now();
        self.merger
            .begin_batch(|record| self.tracker.preview(record));
        if self.merger.is_half_full() {
            self.pace.saw_flood(self.tracker.now);
        }
        self.tracker.walker.warm_up();
        let (mut attempts, mut records) = (0, 0u32);
        while let Some(entry) = self.merger.peek() {
            if let Err(need) = self.tracker.handle(&entry, attempts >= MAX_ATTEMPTS) {
                attempts += 1;
                self.satisfy(need);
                continue;
            }
            self.merger.advance();
            (attempts, records) = (0, records.wrapping_add(1));
            if self.tracker.output.has_batch() || records.is_multiple_of(RECORDS_PER_PULSE) {
                self.pulse();
            }
        }
        self.merger.end_batch();
        self.inquiry = Inquiry::default();
    }

    fn keep_house(&mut self) {
        let now = self.tracker.now;
        let sweeps = now - self.last_sweep >= SECOND;
        self.collect_overdue(sweeps);
        self.collect_namings();
        self.read_symbols_early();
        if sweeps {
            self.last_sweep = now;
            self.tracker.sweep();
            if !self.last_mounts.is_empty() {
                let mounts = Arc::clone(&self.last_mounts);
                self.workers
                    .submit(Subject::Mounts, move |_| mounts.forget());
            }
            for id in self
                .tracker
                .files
                .expired(now)
                .into_iter()
                .take(MAX_RETIRED_PER_SWEEP)
            {
                self.retire(id);
            }
        }
        if !self.tracker.output.is_congested() {
            self.tracker
                .accounts
                .report_drops(&mut self.tracker.output, now);
        }
        if self.tracker.output.is_overrun() {
            self.end(Ending::Finish(Some(
                "the capture was not being read".into(),
            )));
        }
        self.send();
        self.pulse();
    }

    /// A capture that cannot be written matters more than why it was to be finished.
    fn end(&mut self, ending: Ending) {
        if matches!(
            (&self.ending, &ending),
            (None, _)
                | (
                    Some(Ending::Finish(_)),
                    Ending::ReaderGone | Ending::Unwritable(_)
                )
        ) {
            self.ending = Some(ending);
        }
    }

    fn is_writable(&self) -> bool {
        matches!(self.ending, None | Some(Ending::Finish(_)))
    }
}

//! The loop from rings to frames.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sys::memfd::{MFdFlags, memfd_create};
use unspool_bpf::hints::Hints;
use unspool_broker::protocol::Channel;
use unspool_capture::{Description, Stamp, Target, Unit};
use unspool_perf::{Merger, Source};

use crate::accounts::Accounts;
use crate::busy_time::BusyTime;
use crate::clock::{self, SECOND};
use crate::fetcher::Fetcher;
use crate::files::{Key, Opened};
use crate::flow::{Ending, Flow, Pace};
use crate::namer::Namer;
use crate::names::{KernelHits, KernelSymbols, Notes};
use crate::output::Output;
use crate::ring_loss::RingLoss;
use crate::start::events::EventSet;
use crate::track::Tracker;
use crate::workers::Workers;
use crate::{Error, Step};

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
    /// Where to tell BPF what to collect, if that takes the stacks.
    pub hints: Option<Hints>,
    /// Whether samples come already, but count only from the first exec on.
    pub awaits_exec: bool,
}

/// One recording.
pub struct Recorder {
    flow: Flow,
    fetcher: Fetcher,
    namer: Namer,
    target: Option<Target>,
    picks_tasks: bool,
    busy_time: Option<BusyTime>,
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
        let clock = description
            .event()
            .filter(|it| it.unit == Unit::Nanoseconds);
        let period = clock.and(description.events.iter().map(|it| it.period).min());
        let accounts = Accounts::new(RingLoss::new(period, setup.events.lost_side_band()));
        let mut tracker = Tracker::new(output, accounts, setup.spool.map(Notes::new), kernel_hits);
        if let Some(vdso) = own_vdso() {
            let id = tracker.files.add(vdso, bundles_names, now);
            tracker.files.remember(Key::Vdso { is_32_bit: false }, id);
        }
        let smallest_ring = setup.sources.iter().map(|source| source.ring.size()).min();
        let is_packets = tracker.output.is_packets();
        let mut merger = Merger::new(setup.sources);
        tracker.hints = setup.hints.map(Arc::new);
        tracker.hints.iter().for_each(|it| merger.share_room(it));
        tracker.awaits_exec = setup.awaits_exec;
        // Only copies fill a ring at a known rate.
        let known_rate = description
            .settings
            .frequency
            .filter(|_| tracker.hints.is_none());
        let flow = Flow {
            pace: Pace::new(
                smallest_ring.unwrap_or(0),
                known_rate,
                description.settings.stack_size.unwrap_or(0),
                is_packets,
            ),
            merger,
            tracker,
            events: setup.events,
            workers: Workers::start(setup.lanes).during("cannot start threads")?,
            stop: setup.stop,
            control: setup.control,
            ending: None,
            last_heartbeat: now,
            doubted_batches: 0,
        };
        let has_cpu_clocks = matches!(
            description.target,
            Some(Target::Cgroup | Target::Everything)
        );
        Ok(Self {
            target: description.target,
            picks_tasks: description.picks_tasks,
            busy_time: has_cpu_clocks
                .then(|| BusyTime::start(flow.events.cpus().collect()))
                .flatten(),
            flow,
            fetcher: Fetcher::default(),
            namer: Namer::new(setup.kallsyms),
            last_sweep: now,
        })
    }

    /// Enables the events.
    pub(crate) fn start(&self) -> std::io::Result<()> {
        self.flow.events.start()
    }

    /// Records until it is stopped, and finishes the capture. A reader that goes away is no error.
    ///
    /// The recorder's threads end when it is dropped.
    pub fn run(&mut self) -> Result<(), Error> {
        while self.flow.ending.is_none() {
            self.read_batch();
            self.keep_house();
            self.flow.sleep();
        }
        self.finish()
    }

    fn read_batch(&mut self) {
        let flow = &mut self.flow;
        flow.begin_batch();
        let (mut attempts, mut records) = (0, 0u32);
        while let Some(entry) = flow.merger.peek() {
            if let Err(need) = flow.tracker.handle(&entry, attempts >= MAX_ATTEMPTS) {
                attempts += 1;
                self.fetcher.satisfy(flow, need);
                Namer::read_symbols_early(flow);
                continue;
            }
            flow.merger.advance();
            (attempts, records) = (0, records.wrapping_add(1));
            if flow.tracker.output.has_batch() || records.is_multiple_of(RECORDS_PER_PULSE) {
                flow.pulse();
            }
        }
        if std::mem::take(&mut flow.tracker.saw_long_copy) {
            flow.pace.hurry();
        }
        flow.merger.end_batch();
        self.fetcher.end_batch();
    }

    fn keep_house(&mut self) {
        let flow = &mut self.flow;
        let now = flow.tracker.now;
        let sweeps = now - self.last_sweep >= SECOND;
        self.fetcher.collect_overdue(flow, sweeps);
        self.namer.collect_namings(flow);
        Namer::read_symbols_early(flow);
        if sweeps {
            self.last_sweep = now;
            flow.tracker.sweep();
            self.fetcher.forget_mounts(flow);
            let expired = flow.tracker.files.expired(now);
            for id in expired.into_iter().take(MAX_RETIRED_PER_SWEEP) {
                self.namer.retire(flow, id);
            }
        }
        let Tracker {
            accounts, output, ..
        } = &mut flow.tracker;
        if !output.is_congested() {
            accounts.report_losses(output, now);
        }
        if output.is_overrun() {
            flow.end(Ending::Finish(Some(
                "the capture was not being read".into(),
            )));
        }
        flow.send();
        flow.pulse();
    }

    /// Takes the kernel's account of the time that should have been sampled.
    fn count_cpu_time(&mut self, busy: Option<(u64, u64)>) {
        let (events, totals) = (&self.flow.events, &mut self.flow.tracker.accounts.totals);
        if self.picks_tasks {
            (totals.tasks, totals.cpu_time) = (0, events.count_of_side_band());
            return;
        }
        if self.target == Some(Target::Processes) {
            totals.tasks += events.threads() as u64;
            totals.cpu_time = events.count();
            return;
        }
        totals.tasks = 0;
        // The clocks of the whole machine, and of the root cgroup, also run in the idle task.
        (totals.cpu_time, totals.cpu_time_margin) = match busy.zip(events.count()) {
            Some(((busy, margin), counted)) if busy < counted => (Some(busy), margin),
            known => (known.map(|(_, counted)| counted), 0),
        };
    }

    fn finish(&mut self) -> Result<(), Error> {
        self.flow.events.stop();
        let end_time = clock::now();
        if self.flow.is_writable() {
            let busy = self.busy_time.as_ref().and_then(BusyTime::stop);
            self.read_batch();
            self.count_cpu_time(busy);
            let (flow, stamp) = (&mut self.flow, Stamp::at(end_time as i64));
            flow.send();
            flow.count_unreported_loss();
            flow.tracker.forget_all();
            self.namer.finish(flow, stamp);
            let Tracker {
                accounts, output, ..
            } = &mut flow.tracker;
            if let Some(Ending::Finish(failure)) = &flow.ending {
                accounts.totals.failure.clone_from(failure);
            }
            accounts.close(output, end_time);
            flow.flush();
        }
        let output = &mut self.flow.tracker.output;
        match self.flow.ending.take() {
            Some(Ending::Unwritable(cause)) => Err(cause).during("cannot write the capture"),
            Some(Ending::Finish(_)) => output.close(end_time).during("cannot finish the capture"),
            _ => Ok(()),
        }
    }
}

//! The loop from rings to frames.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use nix::sys::memfd::{MFdFlags, memfd_create};
use unspool_bpf::hints::Hints;
use unspool_broker::protocol::Channel;
use unspool_capture::{Description, Stamp, Subject, Target, Unit, Waits};
use unspool_perf::{Merger, Source};

use crate::accounts::Accounts;
use crate::busy_time::BusyTime;
use crate::clock::{self, SECOND};
use crate::cpu_counters::CpuCounters;
use crate::fetcher::{Fetcher, MAX_ATTEMPTS};
use crate::files::{Key, Opened};
use crate::flow::{Ending, Flow, Hotplug, Pace};
use crate::namer::Namer;
use crate::names::{KernelHits, KernelSymbols, Notes, name_ended_jits, name_running_jits};
use crate::output::Output;
use crate::preload::{Arena, Preload};
use crate::ring_loss::RingLoss;
use crate::start::events::EventSet;
use crate::track::Tracker;
use crate::track::interval::Interval;
use crate::track::watch::Watch;
use crate::waiting::{self, Scan};
use crate::workers::Workers;
use crate::{Error, Step};

/// Without BPF, sleeping threads are looked at once in this many periods.
const PERIODS_PER_LOOK: u64 = 10;
/// Each takes a moment, during which records wait.
const MAX_RETIRED_PER_SWEEP: usize = 512;
const TRIM_EVERY: u64 = 60 * SECOND;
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
    /// If BPF traces waits: a pass for the start, and one for the end.
    pub scans: Vec<Scan>,
    /// Whether the broker takes the requests that languages need.
    pub broker_knows_runtimes: bool,
    /// Where a library in the program reports allocations or calls.
    pub arena: Option<Arena>,
}

/// One recording.
pub struct Recorder {
    flow: Flow,
    fetcher: Fetcher,
    namer: Namer,
    target: Option<Target>,
    picks_tasks: bool,
    busy_time: Option<BusyTime>,
    is_by_clock: bool,
    /// The kernel's count for a few tracepoints is a sum of nanoseconds.
    counts_occurrences: bool,
    began: u64,
    last_sweep: u64,
    scans: Vec<Scan>,
    preload: Option<Preload>,
    /// Whether the events only count page faults.
    counts_faults: bool,
    cpu_counters: Option<CpuCounters>,
    intervals: Option<Intervals>,
    /// What the events had counted when the last interval ended.
    counted: u64,
    /// The time missed on CPUs that had come online by then.
    missed: u64,
}

/// How a recording that is always on is cut up.
struct Intervals {
    /// Each starts with it.
    description: Description,
    length: u64,
    due: u64,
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
        output.is_flooded = setup.arena.is_some();
        let mut description = setup.description;
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id");
        description.boot_id = Some(boot_id.unwrap_or_default().trim().into());
        description.version = Some(env!("CARGO_PKG_VERSION").into());
        description.arch = Some(std::env::consts::ARCH.into());
        description.unix_time = Some(clock::unix_time(now));
        let stamp = Stamp::at(now as i64);
        output.write(|writer| writer.description(stamp, &description));
        let interval = description
            .settings
            .interval
            .map(|it| u64::from(it) * 1_000_000);
        if let (None, Ok(mounts)) = (interval, fs::read("/proc/mounts")) {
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
        interval.inspect(|_| merger.pass_over_fleeting());
        tracker.hints = setup.hints.map(Arc::new);
        tracker.hints.iter().for_each(|it| merger.share_room(it));
        tracker.hints.iter().for_each(|it| it.begin(now));
        tracker.loom.has_waits = description.waits.is_some();
        tracker.awaits_exec = setup.awaits_exec;
        tracker.interval = interval.map(|_| Interval::new());
        let tick = period.filter(|_| description.waits == Some(Waits::Polled));
        let user_period = tick.filter(|_| description.samples_kernel == Some(false));
        tracker.watch = tick.map(|it| Watch::new(it.saturating_mul(PERIODS_PER_LOOK), user_period));
        // Only copies fill a ring at a known rate.
        let known_rate = description
            .settings
            .frequency
            .filter(|_| tracker.hints.is_none() && tracker.watch.is_none());
        let cpu_counters = (description.settings.cpu_counters == Some(true))
            .then(|| CpuCounters::start(setup.events.cpus(), &mut tracker.output, now))
            .flatten();
        let flow = Flow {
            arena: setup.arena.map(Rc::new),
            pace: match (interval, description.settings.stack_size.unwrap_or(0)) {
                (Some(_), _) => Pace::leisurely(),
                (_, stack_size) => Pace::new(
                    smallest_ring.unwrap_or(0),
                    known_rate,
                    stack_size,
                    is_packets,
                ),
            },
            hotplug: Hotplug::default(),
            merger,
            tracker,
            events: setup.events,
            workers: Workers::start(setup.lanes).during("cannot start threads")?,
            stop: setup.stop,
            control: setup.control,
            ending: None,
            last_heartbeat: now,
            doubted_batches: 0,
            broker_knows_runtimes: setup.broker_knows_runtimes,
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
            preload: (flow.arena.clone()).map(|it| Preload::new(it, &description.settings)),
            counts_faults: description.settings.subject() != Subject::Samples,
            cpu_counters,
            flow,
            fetcher: Fetcher::default(),
            namer: Namer::new(setup.kallsyms),
            is_by_clock: period.is_some(),
            counts_occurrences: description.target.is_some()
                && !description
                    .event()
                    .is_some_and(|it| it.name.starts_with("sched:sched_stat_")),
            began: now,
            last_sweep: now,
            scans: setup.scans,
            intervals: interval.map(|length| Intervals {
                description,
                length,
                due: now + length,
            }),
            counted: 0,
            missed: 0,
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
        let last_scan = self.scans.pop();
        // The first pass only has the files fetched. A process may exit as soon as it wakes.
        let mut scan = self.scans.pop().filter(|_| !self.flow.tracker.awaits_exec);
        if self.flow.tracker.watch.is_some() && !self.flow.tracker.awaits_exec {
            waiting::list_threads(&mut self.flow, self.began);
        }
        // One of them may be gone by the time that its samples are read.
        Fetcher::list_cgroups(&mut self.flow);
        let mut next_look = 0;
        while self.flow.ending.is_none() {
            self.read_batch();
            let now = self.flow.tracker.now;
            if now >= next_look {
                waiting::look(&mut self.flow, &mut self.fetcher);
                let watch = self.flow.tracker.watch.as_ref();
                next_look = watch.map_or(u64::MAX, |it| it.tick_after(now));
            }
            scan = scan.and_then(|it| it.advance(&mut self.flow, &mut self.fetcher));
            self.keep_house();
            let next_interval = self.keep_intervals();
            self.flow.sleep(if scan.is_some() {
                0
            } else {
                next_look.min(next_interval)
            });
        }
        self.finish(last_scan)
    }

    /// Ends an interval with the last batch if that is due, and says when the next is. The events
    /// run on, so what comes meanwhile is the next one's.
    fn keep_intervals(&mut self) -> u64 {
        let time = self.flow.tracker.now;
        let Some(mut intervals) = self.intervals.take_if(|it| time >= it.due) else {
            return self.intervals.as_ref().map_or(u64::MAX, |it| it.due);
        };
        self.end_interval(time);
        self.flow.tracker.begin_interval();
        intervals.description.unix_time = Some(clock::unix_time(time));
        self.flow
            .tracker
            .output
            .write(|writer| writer.description(Stamp::at(time as i64), &intervals.description));
        self.flow.send();
        if time % TRIM_EVERY < intervals.length {
            unspool_sys::runtime::trim_heap();
        }
        intervals.due += ((time - intervals.due) / intervals.length + 1) * intervals.length;
        self.intervals.insert(intervals).due
    }

    fn lap(&mut self) -> Option<(u64, u64)> {
        let missed = self.flow.tracker.accounts.totals.missed_cpu_time;
        let has_returns = std::mem::replace(&mut self.missed, missed) != missed;
        self.busy_time.as_mut()?.lap(has_returns)
    }

    fn end_interval(&mut self, time: u64) {
        let busy = self.lap();
        self.count(busy);
        let (flow, stamp) = (&mut self.flow, Stamp::at(time as i64));
        // A gap that is still open is told by the ring itself, later.
        if flow.ending.is_some() || !flow.merger.loss_ahead() {
            flow.count_unreported_loss();
        }
        name_ended_jits(flow);
        name_running_jits(flow);
        flow.tracker.name_labels(stamp);
        self.namer.end_interval(flow, stamp);
        flow.tracker.accounts.totals.shortfalls = flow.tracker.loom.shortfalls();
        flow.close_accounts(time);
    }

    fn read_batch(&mut self) {
        let flow = &mut self.flow;
        flow.begin_batch();
        let (mut attempts, mut records) = (0, 0u32);
        self.preload
            .iter_mut()
            .for_each(|it| it.look(&mut flow.tracker));
        loop {
            if let Some(preload) = self.preload.as_mut().filter(|_| attempts == 0) {
                // The causes of all that is older than the batch are in it.
                let limit = flow.merger.next_time().unwrap_or(flow.tracker.now);
                preload.drain(flow, &mut self.fetcher, limit);
            }
            let Some(entry) = flow.merger.peek() else {
                break;
            };
            if let Some(preload) = self.preload.as_mut().filter(|_| attempts == 0) {
                if let Some(pid) = preload.ended_by(&flow.tracker, &entry.record) {
                    let time = entry.time;
                    preload.read_ledger(flow, &mut self.fetcher, pid, time);
                    continue;
                }
                preload.note(&mut flow.tracker, &entry.record, entry.time);
            }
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
            name_ended_jits(flow);
            flow.tracker.watch.iter_mut().for_each(|it| it.sweep(now));
            self.fetcher.forget_mounts(flow);
            let expired = flow.tracker.files.expired(now, self.intervals.is_some());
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
        self.cpu_counters
            .as_mut()
            .and_then(|it| it.tick(output, now, false));
        if output.is_overrun() {
            flow.end(Ending::Finish(Some(
                "the capture was not being read".into(),
            )));
        }
        flow.send();
        flow.pulse();
    }

    /// Takes the kernel's account of what should have been sampled.
    fn count(&mut self, busy: Option<(u64, u64)>) {
        let (events, totals) = (&self.flow.events, &mut self.flow.tracker.accounts.totals);
        let counted = match self.picks_tasks {
            true => events.count_of_side_band(),
            false => events.count(),
        };
        let counted =
            counted.map(|all| all.saturating_sub(std::mem::replace(&mut self.counted, all)));
        let has_own_events = self.target == Some(Target::Processes) && !self.picks_tasks;
        totals.tasks = u64::from(has_own_events) * (totals.tasks + events.threads() as u64);
        if self.counts_faults {
            let page = unspool_sys::runtime::page_size() as u64;
            return totals.touched_bytes = counted.map(|it| it.saturating_mul(page));
        }
        if !self.is_by_clock {
            return totals.event_count = counted.filter(|_| self.counts_occurrences);
        }
        if self.target == Some(Target::Processes) {
            return totals.cpu_time = counted;
        }
        // The clocks of the whole machine, and of the root cgroup, also run in the idle task.
        (totals.cpu_time, totals.cpu_time_margin) = match busy.zip(counted) {
            Some(((busy, margin), counted)) if busy < counted => (Some(busy), margin),
            known => (known.map(|(_, counted)| counted), 0),
        };
    }

    /// Counts the waits that outlast the recording.
    fn end_waits(&mut self, mut scan: Option<Scan>, time: u64) {
        waiting::end_all(&mut self.flow, &mut self.fetcher, time);
        while let Some(rest) = scan {
            scan = rest.advance(&mut self.flow, &mut self.fetcher);
            // A thread that wakes meanwhile sends its own wait.
            self.read_batch();
        }
        let tracker = &mut self.flow.tracker;
        let lost = tracker.hints.as_ref().map_or(0, |it| it.lost_weight());
        tracker.accounts.totals.lost_weight =
            lost.saturating_add(tracker.accounts.totals.lost_weight);
    }

    fn finish(&mut self, scan: Option<Scan>) -> Result<(), Error> {
        if self.flow.tracker.watch.is_some() && self.flow.is_writable() {
            self.read_batch();
            while waiting::look(&mut self.flow, &mut self.fetcher) {}
        }
        self.preload.iter().for_each(Preload::stop);
        self.flow.attend_to_cpus();
        self.flow.events.news = None;
        self.flow.events.stop();
        let end_time = clock::now();
        self.flow
            .tracker
            .hints
            .iter()
            .for_each(|it| it.end(end_time));
        if self.flow.is_writable() && self.intervals.is_some() {
            self.read_batch();
            self.end_interval(end_time);
            self.flow.flush();
        } else if self.flow.is_writable() {
            let busy = self.lap();
            self.read_batch();
            self.end_waits(scan, end_time);
            self.count(busy);
            let (flow, stamp) = (&mut self.flow, Stamp::at(end_time as i64));
            flow.send();
            flow.count_unreported_loss();
            self.preload
                .iter_mut()
                .for_each(|it| it.close(flow, &mut self.fetcher, end_time));
            self.cpu_counters
                .as_mut()
                .and_then(|it| it.tick(&mut flow.tracker.output, end_time, true));
            flow.tracker.forget_all();
            name_ended_jits(flow);
            let shortfalls = flow.tracker.loom.shortfalls();
            flow.tracker.accounts.totals.shortfalls.extend(shortfalls);
            self.namer.finish(flow, stamp);
            flow.close_accounts(end_time);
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

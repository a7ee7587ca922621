//! The life of a recording: batches, intervals and the end. A plain recording has one interval.

mod replay;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use unspool_bpf::hints::Hints;
use unspool_capture::{Description, Packer, Stamp};
use unspool_perf::{MappedRing, Merger};
use unspool_runtimes::Catalog;

use crate::batch;
use crate::context::Context;
use crate::engine::Engine;
use crate::error::{Error, Step};
use crate::fetch::Fetcher;
use crate::files::{Files, Key, Opened, Retention};
use crate::host::{EndCause, Host};
use crate::naming::{Namer, name_ended_jits, name_running_jits};
use crate::pauses::{MAX_PAUSES, Pauses};
use crate::pipeline::Pipeline;
use crate::processes::ProcessTable;
use crate::rings::{EventSet, Pace, Rings};
use crate::sinks::{
    Buffer, EveryTask, Hits, KernelHits, KernelSymbols, SampledTasks, Sinks, SpanSink, Spool,
    TaskSink,
};
use crate::sources::{self, Inputs, Source};
use crate::time::{self, SECOND};
use crate::unwinder::Unwinder;
pub use replay::Replay;

/// Each takes a moment, during which records wait.
const MAX_RETIRED_PER_SWEEP: usize = 512;
const TRIM_EVERY: u64 = 60 * SECOND;
/// Past this size the languages' functions are forgotten between intervals, and learnt again.
const MAX_CATALOG: usize = 16 << 20;
/// Sysprof's client reads through a buffer of 64 KiB, which a frame must stay well within.
const MAX_ADDRESSES_IN_PACKET: usize = 4000;

/// All that a recording reads.
#[derive(Default)]
pub struct Setup {
    /// How it is made. Each interval starts with this.
    pub description: Description,
    /// The kernel's records.
    pub rings: Vec<MappedRing>,
    /// The events behind those. Made-up rings have none.
    pub events: EventSet,
    /// Where to tell BPF what to collect, if that takes the stacks.
    pub hints: Option<Hints>,
    /// Whether samples come already, but count only from the first exec on.
    pub awaits_exec: bool,
    /// What the sources need beside the rings, by name.
    pub descriptors: Vec<(String, OwnedFd)>,
    /// The kernel's symbols, to bundle.
    pub kallsyms: Option<KernelSymbols>,
    /// A file for notes. With it, the capture gets the names of its functions.
    pub spool: Option<File>,
    /// The machine's vDSO, which no process has a file for.
    pub vdso: Option<File>,
    /// The machine's `/proc/mounts`.
    pub mounts: Option<Vec<u8>>,
    /// For a [`Replay`]: how many nanoseconds ago its records began.
    pub age: u64,
}

/// One recording, from its first batch to its totals.
pub struct Lifecycle {
    engine: Engine,
    sources: Vec<Box<dyn Source>>,
    namer: Namer,
    description: Description,
    /// The length of an interval, and the end of the present one. Neither is ever reached if there is only one.
    interval: u64,
    due: u64,
    last_sweep: u64,
    age: u64,
}

/// What suits a recording's length.
struct Habits {
    tasks: Box<dyn TaskSink>,
    retention: Retention,
    pace: Pace,
}

impl Habits {
    /// For one that goes on without end, at a low rate.
    fn frugal(merger: &mut Merger) -> Self {
        merger.pass_over_fleeting();
        Self {
            tasks: Box::new(SampledTasks::new()),
            retention: Retention::LONG,
            pace: Pace::leisurely(),
        }
    }

    fn usual(pace: Pace) -> Self {
        Self {
            tasks: Box::<EveryTask>::default(),
            retention: Retention::USUAL,
            pace,
        }
    }
}

impl Lifecycle {
    /// Opens the sources, and starts the capture. After this it needs no way to open a file.
    pub fn new(setup: Setup, host: Box<dyn Host>) -> Result<Self, Error> {
        let (now, description) = (time::now(), setup.description);
        let settings = &description.settings;
        let interval = settings.interval.map(|it| u64::from(it) * 1_000_000);
        let smallest_ring = setup
            .rings
            .iter()
            .map(|it| it.ring.size())
            .min()
            .unwrap_or(0);
        let mut merger = Merger::new(setup.rings);
        // Only copies, with no records of switches between them, fill a ring at a known rate.
        let known_rate = settings
            .frequency
            .filter(|_| setup.hints.is_none() && description.waits.is_none());
        let stack_size = settings.stack_size.unwrap_or(0);
        let habits = match interval {
            Some(_) => Habits::frugal(&mut merger),
            None => Habits::usual(Pace::new(
                smallest_ring,
                known_rate,
                stack_size,
                host.takes_packets(),
            )),
        };
        let mut files = Files::new(habits.retention, setup.spool.is_some());
        if let Some(vdso) = setup.vdso.and_then(Opened::read) {
            let id = files.add(Opened { since: 0, ..vdso }, now);
            files.remember(Key::Vdso { is_32_bit: false }, id);
        }
        let hits = Hits {
            kernel: (setup.spool.is_some() && setup.kallsyms.is_some()).then(KernelHits::new),
            spool: setup.spool.map(Spool::new),
        };
        let packer = (settings.packed == Some(true)).then(Packer::default);
        let out = Buffer::new(now, packer).during("cannot start the capture")?;
        let most_frames = match host.takes_packets() {
            true => MAX_ADDRESSES_IN_PACKET,
            false => unspool_capture::MAX_ADDRESSES,
        };
        let may_poll = interval.is_none()
            && description
                .event()
                .is_some_and(|it| it.unit == unspool_capture::Unit::Nanoseconds);
        let (hints, cpus) = (setup.hints.map(Arc::new), setup.events.cpus().collect());
        let cx = Context {
            pipeline: Pipeline {
                table: ProcessTable::new(now),
                files,
                unwinder: Unwinder::new(most_frames, hints.clone(), may_poll),
                sinks: Sinks::new(out, habits.tasks, hits, SpanSink::of(&description)),
                awaits_exec: setup.awaits_exec,
                pauses: Pauses::default(),
            },
            rings: Rings::new(merger, setup.events, hints, &description, now),
            host,
            pace: habits.pace,
            producer: None,
            ending: None,
        };
        let mut this = Self {
            engine: Engine {
                cx,
                fetcher: Fetcher::default(),
            },
            sources: Vec::new(),
            namer: Namer::new(setup.kallsyms),
            description,
            interval: interval.unwrap_or(u64::MAX),
            due: interval.map_or(u64::MAX, |it| now + it),
            last_sweep: now,
            age: setup.age,
        };
        this.write_description(now);
        if this.description.settings.paused == Some(true) {
            this.engine.cx.pipeline.pauses.turn(now);
        }
        let Sinks { out, tasks, .. } = &mut this.engine.cx.pipeline.sinks;
        if let Some(mounts) = setup.mounts.filter(|_| tasks.wants_details()) {
            out.write(|writer| writer.file(Stamp::at(now as i64), "/proc/mounts", &mounts));
        }
        let mut inputs = Inputs {
            description: &this.description,
            cpus,
            descriptors: setup.descriptors,
        };
        for open in sources::ALL {
            this.sources.extend(open(&mut inputs, &mut this.engine)?);
        }
        Ok(this)
    }

    /// An error says why the settings cannot be met.
    pub(crate) fn prepare(&mut self) -> Result<(), String> {
        self.sources
            .iter_mut()
            .try_for_each(|it| it.prepare(&mut self.engine))
    }

    /// Enables the kernel's events.
    pub(crate) fn start(&self) -> std::io::Result<()> {
        self.engine.cx.rings.start()
    }

    /// Records until the host ends it, and finishes the capture. A reader that goes away is no error.
    pub fn run(&mut self) -> Result<(), Error> {
        let Self {
            engine, sources, ..
        } = self;
        sources.iter_mut().for_each(|it| it.start(engine));
        if !engine.cx.pipeline.sinks.tasks.wants_details() {
            // One of them may be gone by the time that its samples are read.
            engine.fetcher.tasks.list_cgroups(&mut engine.cx);
        }
        while self.engine.cx.ending.is_none() {
            batch::read(&mut self.engine, &mut self.sources);
            let wishes = self
                .sources
                .iter_mut()
                .map(|it| it.end_batch(&mut self.engine));
            let latest = wishes.min().unwrap_or(u64::MAX);
            self.keep_house();
            if self.engine.now() >= self.due {
                self.next_interval(self.engine.now());
            }
            if let Some(pauses) = self.engine.cx.sleep(latest.min(self.due)) {
                self.set_paused(pauses);
            }
        }
        let end_time = self.finish();
        let cx = &mut self.engine.cx;
        match cx.ending.take() {
            Some(EndCause::Unwritable(cause)) => Err(cause).during("cannot write the capture"),
            Some(EndCause::Finish(_)) => {
                cx.host.close(end_time).during("cannot finish the capture")
            }
            _ => Ok(()),
        }
    }

    fn set_paused(&mut self, pauses: bool) {
        if pauses == self.engine.is_paused() || !self.description.settings.may_pause() {
            return;
        } else if pauses && self.engine.cx.pipeline.pauses.count() >= MAX_PAUSES {
            return self.engine.cx.end(EndCause::Finish(Some(format!(
                "it was paused more than {MAX_PAUSES} times, which is the limit"
            ))));
        }
        self.sources
            .iter_mut()
            .for_each(|it| it.turn(&mut self.engine));
        self.engine.cx.pipeline.pauses.turn(time::now());
    }

    fn write_description(&mut self, time: u64) {
        self.description.unix_time = Some(time::unix_time(time).saturating_sub(self.age));
        let mut description = self.description.clone();
        description.settings.span_files = None;
        let out = &mut self.engine.cx.pipeline.sinks.out;
        out.write(|writer| writer.description(Stamp::at(time as i64), &description));
    }

    fn keep_house(&mut self) {
        let Engine { cx, fetcher } = &mut self.engine;
        let now = cx.pipeline.table.now;
        let sweeps = now - self.last_sweep >= SECOND;
        fetcher.files.collect_overdue(cx, sweeps);
        self.namer.collect_namings(cx);
        Namer::read_symbols_early(cx);
        if sweeps {
            self.last_sweep = now;
            let Pipeline {
                table,
                files,
                sinks,
                ..
            } = &mut cx.pipeline;
            table.sweep(files, sinks.listener());
            sinks.accounts.prune_faults();
            name_ended_jits(cx, &mut fetcher.jits);
            fetcher.tasks.sweep(cx);
            for id in cx
                .pipeline
                .files
                .expired(now)
                .into_iter()
                .take(MAX_RETIRED_PER_SWEEP)
            {
                self.namer.retire(cx, id);
            }
        }
        let Sinks { out, accounts, .. } = &mut cx.pipeline.sinks;
        if !out.is_congested() {
            accounts.report_losses(out, now, cx.rings.loss.samples());
        }
        if out.is_overrun() {
            cx.end(EndCause::Finish(Some(
                "the capture was not being read".into(),
            )));
        }
        if (cx.pace).sends(now, cx.pipeline.sinks.accounts.totals.written > 0) {
            cx.send();
        }
        cx.pulse();
    }

    /// Writes an interval's names and totals.
    fn end_interval(&mut self, time: u64, is_last: bool) {
        self.sources
            .iter_mut()
            .for_each(|it| it.account(&mut self.engine));
        let (Engine { cx, fetcher }, stamp) = (&mut self.engine, Stamp::at(time as i64));
        cx.pipeline.sinks.accounts.totals.paused = cx.pipeline.pauses.total(time);
        cx.rings
            .account(&mut cx.pipeline.sinks.accounts.totals, is_last);
        cx.send();
        if is_last {
            cx.pipeline.table.clear(cx.pipeline.sinks.listener());
        }
        name_ended_jits(cx, &mut fetcher.jits);
        name_running_jits(cx, &mut fetcher.jits);
        let Pipeline {
            sinks, unwinder, ..
        } = &mut cx.pipeline;
        sinks
            .tasks
            .end_interval(&mut sinks.out, stamp, &unwinder.interleaver.catalog);
        sinks
            .accounts
            .totals
            .shortfalls
            .extend(unwinder.interleaver.shortfalls());
        self.namer.end_interval(cx, stamp, is_last);
        let Sinks { out, accounts, .. } = &mut cx.pipeline.sinks;
        if let Some(EndCause::Finish(failure)) = &cx.ending {
            accounts.totals.failure.clone_from(failure);
        }
        accounts.report_losses(out, time, cx.rings.loss.samples());
        accounts.close(out, time);
    }

    /// The events run on, so what comes meanwhile is the next one's. That tells of everything anew.
    fn next_interval(&mut self, time: u64) {
        self.sources
            .iter_mut()
            .for_each(|it| it.cut(&mut self.engine, time));
        self.end_interval(time, false);
        let Pipeline {
            table,
            unwinder,
            sinks,
            ..
        } = &mut self.engine.cx.pipeline;
        let forgets_languages = unwinder.interleaver.catalog.memory() > MAX_CATALOG;
        for process in table.all() {
            process.memory.unplace(&(0..u64::MAX));
            process.memory.layout = None;
            process.runtimes.instances.retain(|_| !forgets_languages);
        }
        if forgets_languages {
            unwinder.interleaver.catalog = Catalog::default();
        }
        sinks.hits.spool.iter_mut().for_each(Spool::rewind);
        self.write_description(time);
        self.engine.cx.send();
        if time % TRIM_EVERY < self.interval {
            unspool_sys::runtime::trim_heap();
        }
        self.due += ((time - self.due) / self.interval + 1) * self.interval;
    }

    /// Has each source take a step, with a batch after it for as long as it asks for that.
    fn wind_down(&mut self, step: impl Fn(&mut dyn Source, &mut Engine) -> bool) {
        for at in 0..self.sources.len() {
            while step(&mut *self.sources[at], &mut self.engine) && self.engine.cx.is_writable() {
                batch::read(&mut self.engine, &mut self.sources);
            }
        }
    }

    /// Gives the time at which the events have stopped.
    fn finish(&mut self) -> u64 {
        self.engine.cx.attend_to_cpus();
        self.wind_down(|source, engine| source.stop(engine));
        let end_time = self.engine.cx.rings.stop();
        if self.engine.cx.is_writable() {
            batch::read(&mut self.engine, &mut self.sources);
            self.wind_down(|source, engine| source.drain(engine, end_time));
            self.engine.cx.pipeline.sinks.end_spans(end_time);
            self.end_interval(end_time, true);
            self.engine.cx.flush();
        }
        end_time
    }
}

//! Waits as BPF traces them. Each comes through the rings as it ends. Threads that are still waiting
//! at the start or the end send nothing, so a pass over all tasks fetches theirs.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use unspool_bpf::waits::IterBuffer;
use unspool_broker::protocol::FileRequest;
use unspool_capture::Stamp;
use unspool_perf::Layout;
use unspool_perf::record::{Record, SampleRecord, Task, Wait};

use super::cuts::Cuts;
use super::wait;
use crate::engine::Engine;
use crate::error::Step;
use crate::event::{Event, EventKind, Plain, RawStack};
use crate::host::open_one;
use crate::need::Want;
use crate::processes::Life;
use crate::sources::source::{Again, Inputs, MaybeSource, Source, Transition};
use crate::time;

/// One job reads so many threads, or so many bytes of stacks.
const THREADS_PER_JOB: usize = 256;
const BYTES_PER_JOB: usize = 4 << 20;
/// Further processes of one batch are looked up at their first sample.
const MAX_STARTED: usize = 1024;
/// The pause after a preview is this long at least, and so many times as long as that took.
const BETWEEN_PREVIEWS: u64 = time::SECOND / 25;
const REST_PER_PREVIEW: u64 = 20;

struct Traced {
    /// It only has the files fetched. A process may exit as soon as it wakes.
    first: Option<Scan>,
    last: Option<Scan>,
    /// The processes that have executed a program in this batch.
    started: Vec<Task>,
    iter_buffer: Option<Arc<IterBuffer>>,
    cuts: Cuts,
    /// When the next preview may be, and whether one is owed to a thread that still ran at the last.
    next_preview: u64,
    owes_preview: bool,
}

/// One of BPF's passes.
struct Scan {
    /// Where it leaves each thread's records.
    iter_buffer: Arc<IterBuffer>,
    iterator: File,
}

pub(super) fn open(inputs: &mut Inputs<'_>) -> MaybeSource {
    let iter_buffer = inputs
        .take("iter_buffer")
        .map(|it| IterBuffer::map(it.as_fd()))
        .transpose();
    let iter_buffer = iter_buffer.during("cannot map BPF's buffer")?.map(Arc::new);
    let [first, last] = [(); 2].map(|()| {
        let (iter_buffer, iterator) = (iter_buffer.clone()?, inputs.take("scan")?.into());
        Some(Scan {
            iter_buffer,
            iterator,
        })
    });
    Ok(Some(Box::new(Traced {
        first,
        last,
        started: Vec::new(),
        iter_buffer,
        cuts: Cuts::default(),
        // Each interval has a pass of its own.
        next_preview: inputs.description.settings.interval.map_or(0, |_| u64::MAX),
        owes_preview: false,
    })))
}

fn event<'a>(
    sample: &'a SampleRecord<'a>,
    stamp: Stamp,
    weigh: impl FnOnce(i32, Wait) -> Wait,
) -> Option<Event<'a>> {
    let tid = sample.task.tid;
    let of_wait = |it| wait::event(stamp, tid, &weigh(tid, it), RawStack::of_record(sample));
    wait::of_ended_thread(sample, stamp).or_else(|| sample.wait.map(of_wait))
}

impl Scan {
    /// The next threads' records, and itself if there are more.
    fn read(mut self) -> io::Result<(Vec<Vec<u8>>, Option<Self>)> {
        let (mut records, mut size) = (Vec::new(), 0);
        while records.len() < THREADS_PER_JOB && size < BYTES_PER_JOB {
            let Some(bytes) = self.iter_buffer.next(&mut self.iterator)? else {
                return Ok((records, None));
            };
            size += bytes.len();
            records.push(bytes);
        }
        Ok((records, Some(self)))
    }

    /// Handles the next threads, and gives itself back if there are more.
    fn advance(
        self,
        engine: &mut Engine,
        mut weigh: impl FnMut(i32, Wait) -> Wait,
    ) -> Option<Self> {
        let Some(Ok((records, rest))) = engine.cx.list(move |_| self.read()) else {
            engine.totals().lacks_last_waits = true;
            return None;
        };
        for bytes in records {
            let Record::Sample(sample) = Record::decode(&Layout::of_iter_buffer(), &bytes) else {
                engine.totals().dropped_malformed += 1;
                continue;
            };
            let stamp = time::stamp(sample.wait.map_or(0, |it| it.arrived), sample.task.pid);
            event(&sample, stamp, &mut weigh).inspect(|it| engine.emit(it));
            engine.cx.pulse();
        }
        engine.fetcher.tasks.end_batch();
        rest
    }
}

impl Traced {
    fn new_scan(&self, engine: &mut Engine) -> Option<Scan> {
        let iterator = engine
            .cx
            .list(|opener| open_one(opener, &FileRequest::Scan));
        Some(Scan {
            iter_buffer: self.iter_buffer.clone()?,
            iterator: iterator?.ok()?,
        })
    }

    /// Shows the open waits to the runtimes that [want that](unspool_runtimes::Interleaver::wants_preview). They weigh nothing yet.
    fn preview(&mut self, engine: &mut Engine) {
        let (start, has_run) = (
            time::now(),
            engine.cx.pipeline.unwinder.interleaver.wants_preview,
        );
        if start >= self.next_preview
            && (std::mem::replace(&mut self.owes_preview, has_run) || has_run)
        {
            let mut scan = self.new_scan(engine);
            while let Some(rest) = scan {
                scan = rest.advance(engine, |_, wait| wait);
            }
            engine.cx.pipeline.unwinder.interleaver.wants_preview = false;
            // A first pass also fetches files and starts inspectors.
            let rest = (time::now() - start) * REST_PER_PREVIEW * u64::from(self.next_preview > 0);
            self.next_preview = time::now() + rest.max(BETWEEN_PREVIEWS);
        }
    }
}

impl Source for Traced {
    fn start(&mut self, engine: &mut Engine) {
        self.first.take_if(|_| engine.awaits_exec());
    }

    #[inline]
    fn claim<'a>(&mut self, sample: &'a SampleRecord<'a>, stamp: Stamp) -> Option<Event<'a>> {
        event(sample, stamp, |tid, it| self.cuts.rest(tid, it))
    }

    /// A new thread's first wait is mostly too short to be sent, so this is what ties it to its past.
    fn observe(&mut self, engine: &mut Engine, task: Task, stamp: Stamp, step: Transition) {
        if let Transition::Fork(parent) = step {
            let kind = EventKind::Plain(Plain::Birth(task.tid));
            engine.emit(&Event::new(parent, stamp.time as u64, kind));
        } else if let Transition::Exec = step
            && self.started.len() < MAX_STARTED
        {
            self.started.push(task);
        }
    }

    fn end_batch(&mut self, engine: &mut Engine) -> u64 {
        // A program's first sample may be a wait, after which it exits and takes its command line along.
        for task in self.started.drain(..) {
            if engine
                .process(task.pid)
                .is_some_and(|it| it.life != Life::Exited && !it.identity.is_asked)
            {
                engine.satisfy(Want::Process, task, engine.now());
            }
        }
        self.first = self
            .first
            .take()
            .and_then(|it| it.advance(engine, |_, wait| wait));
        if self.first.is_none() && engine.cx.ending.is_none() {
            self.preview(engine);
        }
        self.first.as_ref().map_or(u64::MAX, |_| 0)
    }

    fn cut(&mut self, engine: &mut Engine, _: u64) {
        let mut scan = self.new_scan(engine);
        // Without a pass, the waits come whole in a later interval.
        scan.iter().for_each(|_| self.cuts.begin());
        while let Some(rest) = scan {
            scan = rest.advance(engine, |tid, wait| self.cuts.cut(tid, wait));
        }
    }

    /// A thread that wakes meanwhile sends its own wait, for the next batch.
    fn drain(&mut self, engine: &mut Engine, _: u64) -> Again {
        self.last
            .take()
            .map(|it| self.last = it.advance(engine, |tid, wait| self.cuts.rest(tid, wait)))
            .is_some()
    }
}

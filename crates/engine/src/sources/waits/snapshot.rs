//! One stack of each thread. Those that sleep are looked at, and only those that run have a clock.

use rustc_hash::FxHashMap;
use unspool_broker::protocol::{FileRequest, Look, MAX_LOOKS};
use unspool_capture::{Measure, StackEnd, Stamp};
use unspool_perf::record::{SampleRecord, Task, Wait};

use super::look;
use crate::engine::Engine;
use crate::event::{Event, EventKind, Moment, RawStack, SampleValue, UserStack};
use crate::host::EndCause;
use crate::sources::source::{Again, Source};
use crate::time::{self, SECOND};

/// A thread that runs has this long to be sampled, or to fall asleep.
const PATIENCE: u64 = SECOND / 20;
const BETWEEN_LOOKS: u64 = SECOND / 1000;
/// The bytes of stacks past which a look is handled at once, before its runtime may be known.
const MAX_HELD: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Snapshot {
    /// The threads that are still sought, each with its process and when it was first known to have a sample.
    /// That one may have come before its runtime could be read.
    sought: FxHashMap<i32, (i32, Option<u64>)>,
    /// Those with a sample in this batch.
    sampled: Vec<i32>,
    asleep: Vec<(Task, Look)>,
    held: usize,
    deadline: Option<u64>,
}

/// Many have one `now`, so that one reading of their runtime serves them all.
fn emit(engine: &mut Engine, (task, now): (Task, u64), look: &Look, blocked: u64) {
    let wait = Wait {
        blocked,
        since: now - blocked,
        woken: now,
        arrived: now,
        owner: look.owner,
        ..Wait::default()
    };
    look::emit(
        engine,
        (time::stamp(now, task.pid), task.tid),
        wait,
        Some(look),
    );
    engine.keep_pace_with_reader();
    engine.cx.pulse();
}

impl Snapshot {
    fn look(&mut self, engine: &mut Engine) {
        let now = time::now();
        for threads in Vec::from_iter(self.sought.keys().copied()).chunks(MAX_LOOKS) {
            let looks: Option<Vec<Option<Look>>> =
                engine.cx.request_list(FileRequest::Looks(threads.into()));
            engine.totals().lacks_last_waits |= looks.is_none();
            for (&tid, look) in threads
                .iter()
                .zip(looks.into_iter().flatten())
                .filter(|it| !it.1.as_ref().is_some_and(|it| it.is_running))
            {
                let (Some((pid, _)), Some(look)) = (self.sought.remove(&tid), look) else {
                    continue;
                };
                // A wait that weighs nothing has its files fetched, and its runtime inspected.
                self.held += look.stack.len();
                emit(
                    engine,
                    (Task { pid, tid }, now),
                    &look,
                    u64::from(self.held > MAX_HELD),
                );
                self.asleep
                    .extend((self.held <= MAX_HELD).then_some((Task { pid, tid }, look)));
            }
        }
    }
}

impl Source for Snapshot {
    fn start(&mut self, engine: &mut Engine) {
        let all: Option<Vec<(i32, i32)>> = engine.cx.request_list(FileRequest::Threads);
        engine.totals().lacks_last_waits |= all.is_none();
        self.sought = all
            .into_iter()
            .flatten()
            .map(|(pid, tid)| (tid, (pid, None)))
            .collect();
    }

    fn claim<'a>(&mut self, sample: &'a SampleRecord<'a>, stamp: Stamp) -> Option<Event<'a>> {
        match self.sought.get(&sample.task.tid)?.1 {
            Some(known) if stamp.time as u64 > known => drop(self.sought.remove(&sample.task.tid)),
            None if self.sampled.last() != Some(&sample.task.tid) => {
                self.sampled.push(sample.task.tid)
            }
            _ => {}
        }
        None
    }

    fn end_batch(&mut self, engine: &mut Engine) -> u64 {
        self.look(engine);
        let now = time::now();
        for tid in self.sampled.drain(..) {
            self.sought.entry(tid).and_modify(|it| it.1 = Some(now));
            self.deadline = None;
        }
        if self.sought.is_empty() || now > *self.deadline.get_or_insert(now + PATIENCE) {
            engine.cx.end(EndCause::Finish(None));
        }
        now + BETWEEN_LOOKS
    }

    fn drain(&mut self, engine: &mut Engine, time: u64) -> Again {
        let now = time::now();
        self.asleep
            .drain(..)
            .for_each(|(task, look)| emit(engine, (task, now), &look, 1));
        for (tid, (pid, _)) in self.sought.drain().filter(|it| it.1.1.is_none()) {
            let stack =
                RawStack::of_user(UserStack::Missing(StackEnd::WaitNotSeen), Moment::InKernel);
            engine.emit(&Event::new(
                Task { pid, tid },
                time,
                EventKind::Sample(SampleValue::of(Measure::default()), stack),
            ));
        }
        false
    }
}

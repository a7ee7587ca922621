//! Waits without BPF. The kernel's records say when each begins and ends, and a look at a thread
//! that is asleep gives its stack.
//!
//! A wait that is shorter than a tick counts only if it holds one, and then for a whole tick. Each
//! tick is at a random place in its interval, to be out of step with any program. The places are
//! fixed in advance, so no share depends on when the looks really come.
//!
//! The records also say how long each thread has run. What its clock's samples lack of that was spent
//! in the kernel.

use unspool_broker::protocol::{FileRequest, Look};
use unspool_capture::{Measure, StackEnd, Stamp};
use unspool_perf::record::{SampleRecord, Task, Wait};

use super::threads::WaitingThreads;
use super::{look, wait};
use crate::engine::Engine;
use crate::event::{Event, EventKind, Moment, RawStack, SampleValue, UserStack};
use crate::sources::source::{Again, Inputs, MaybeSource, Source, Transition};
use crate::time::{self, SECOND};

/// Sleeping threads are looked at once in this many periods of the clock.
const PERIODS_PER_LOOK: u64 = 10;

struct Polled {
    threads: WaitingThreads,
    next_look: u64,
    next_sweep: u64,
    has_read_last_switches: bool,
}

pub(super) fn open(inputs: &mut Inputs<'_>) -> MaybeSource {
    let description = inputs.description;
    Ok(description.event().map(|clock| {
        let user_period = (description.samples_kernel == Some(false)).then_some(clock.period);
        Box::new(Polled {
            threads: WaitingThreads::new(
                clock.period.saturating_mul(PERIODS_PER_LOOK),
                user_period,
            ),
            next_look: 0,
            next_sweep: 0,
            has_read_last_switches: false,
        }) as _
    }))
}

impl Polled {
    fn emit_wait(&self, engine: &mut Engine, tid: i32, stamp: Stamp, wait: Wait) -> Option<()> {
        let (pid, look) = self.threads.look(tid, stamp.time as u64)?;
        look::emit(engine, (Stamp { pid, ..stamp }, tid), wait, look);
        Some(())
    }

    /// Ends the thread's wait at the stamp's time.
    fn end_wait(&mut self, engine: &mut Engine, tid: i32, stamp: Stamp) -> Option<()> {
        self.emit_wait(
            engine,
            tid,
            stamp,
            self.threads.wait(tid, stamp.time as u64)?,
        )
    }

    /// Emits the time that a thread has run in the kernel until the stamp's.
    fn settle_run(&mut self, engine: &mut Engine, tid: i32, stamp: Stamp) -> Option<()> {
        let (pid, weight) = self.threads.take_unsampled(tid, stamp.time as u64)?;
        let mut measure = Measure::default();
        measure.weight = Some(weight);
        let stack = RawStack::of_user(
            UserStack::Missing(StackEnd::KernelNotSampled),
            Moment::InKernel,
        );
        engine.emit(&Event {
            stamp: Stamp { pid, ..stamp },
            tid,
            kind: EventKind::Sample(SampleValue::of(measure), stack),
        });
        Some(())
    }

    /// Looks at some of the threads that have fallen asleep, and returns whether there were any.
    fn look(&mut self, engine: &mut Engine) -> bool {
        let unseen = self.threads.take_unseen();
        if unseen.is_empty() {
            return false;
        }
        let looks: Option<Vec<Option<Look>>> =
            engine.cx.request_list(FileRequest::Looks(unseen.clone()));
        let stamp = time::stamp(time::now(), -1);
        for (tid, look) in unseen.into_iter().zip(looks.into_iter().flatten()) {
            self.threads.saw(tid, look);
            // A wait that weighs nothing has its files fetched while the process lives.
            if matches!(self.threads.look(tid, u64::MAX), Some((_, Some(_)))) {
                self.emit_wait(engine, tid, stamp, Wait::default());
            }
            engine.cx.pulse();
        }
        true
    }
}

impl Source for Polled {
    /// Follows the threads that are older than the recording.
    fn start(&mut self, engine: &mut Engine) {
        if !engine.awaits_exec() {
            let all: Option<Vec<(i32, i32)>> = engine.cx.request_list(FileRequest::Threads);
            engine.totals().lacks_last_waits |= all.is_none();
            for (pid, tid) in all.into_iter().flatten() {
                self.threads.add_old(Task { pid, tid }, engine.now());
            }
        }
    }

    fn claim<'a>(&mut self, sample: &'a SampleRecord<'a>, stamp: Stamp) -> Option<Event<'a>> {
        self.threads.note_sample(sample.task.tid, stamp.time as u64);
        wait::of_ended_thread(sample, stamp)
    }

    fn observe(&mut self, engine: &mut Engine, task: Task, stamp: Stamp, step: Transition) {
        match step {
            Transition::SwitchIn => self.end_wait(engine, task.tid, stamp),
            Transition::SwitchOut { .. } | Transition::Exit => {
                self.settle_run(engine, task.tid, stamp)
            }
            _ => None,
        };
        self.threads.note(task, step, stamp.time as u64);
    }

    fn end_batch(&mut self, engine: &mut Engine) -> u64 {
        let now = engine.now();
        if now >= self.next_look {
            self.look(engine);
            self.next_look = self.threads.tick_after(now);
        }
        if now >= self.next_sweep {
            self.threads.sweep(now);
            self.next_sweep = now + SECOND;
        }
        self.next_look
    }

    fn cut(&mut self, engine: &mut Engine, time: u64) {
        for task in self.threads.all() {
            let stamp = time::stamp(time, task.pid);
            self.settle_run(engine, task.tid, stamp);
            self.end_wait(engine, task.tid, stamp);
            self.threads.go_on(task.tid, time);
            engine.cx.pulse();
        }
    }

    fn stop(&mut self, engine: &mut Engine) -> Again {
        if !std::mem::replace(&mut self.has_read_last_switches, true) {
            return true;
        }
        while self.look(engine) {}
        false
    }

    fn drain(&mut self, engine: &mut Engine, time: u64) -> Again {
        self.cut(engine, time);
        false
    }
}

//! What a source may ask: above all, to have an event handled.

use std::collections::BTreeSet;

use unspool_capture::{Counter, CounterValue, Lack, Shortfall, Stamp, Timing, Totals};
use unspool_perf::record::Task;
use unspool_unwind::Shape;

use crate::context::Context;
use crate::event::{Event, EventKind, Plain};
use crate::fetch::Fetcher;
use crate::naming::Namer;
use crate::need::{Need, Want};
use crate::pipeline::Pipeline;
use crate::processes::Process;
use crate::unwinder;

/// The most fetches for one event: a few for each frame of the deepest stack.
pub(crate) const MAX_ATTEMPTS: u32 = 4096;
/// With this much waiting for the capture's reader, a producer is held up rather than frames dropped.
const MAX_BACKLOG: usize = 4 << 20;

pub(crate) struct Engine {
    pub cx: Context,
    pub fetcher: Fetcher,
}

impl Engine {
    /// Handles an event, and first fetches all that it needs.
    #[inline(always)]
    pub fn emit(&mut self, event: &Event<'_>) {
        let mut attempts = 0;
        while let Err(want) = self.cx.pipeline.handle(event, attempts >= MAX_ATTEMPTS) {
            attempts += 1;
            self.satisfy(want, event.task(), event.stamp.time as u64);
        }
    }

    /// The same for one that needs nothing, and is of no one thread.
    pub fn emit_plain(&mut self, stamp: Stamp, plain: Plain<'_>) {
        self.emit(&Event {
            stamp,
            tid: -1,
            kind: EventKind::Plain(plain),
        });
    }

    /// Defines a counter, from its category, name and description.
    pub fn define_counter(&mut self, stamp: Stamp, id: u32, texts: [&str; 3], value: CounterValue) {
        let [category, name, description] = texts.map(str::as_bytes);
        self.emit_plain(
            stamp,
            Plain::NewCounter(Counter {
                id,
                category,
                name,
                description,
                value,
            }),
        );
    }

    /// The number for the spans of a name, unless there are too many.
    pub fn span_name(&mut self, timing: Timing, text: &str) -> Option<u16> {
        let sinks = &mut self.cx.pipeline.sinks;
        sinks.spans.names.number(&mut sinks.out, timing, text)
    }

    /// Adds to the count of something that is missing.
    pub fn lacks(&mut self, lack: Lack, count: u64, subject: &str) {
        let all = &mut self.totals().shortfalls;
        match all
            .iter_mut()
            .find(|it| it.lack == lack && it.runtime == subject)
        {
            Some(known) => known.samples += count,
            None => all.push(Shortfall::new(lack, count, subject)),
        }
    }

    pub fn satisfy(&mut self, want: Want, task: Task, time: u64) {
        self.fetcher
            .satisfy(&mut self.cx, Need { want, task, time });
        Namer::read_symbols_early(&mut self.cx);
    }

    fn query<T>(
        &mut self,
        (task, time): (Task, u64),
        ask: impl Fn(&mut Pipeline) -> Result<T, Want>,
    ) -> Option<T> {
        (0..MAX_ATTEMPTS).find_map(|_| {
            let answer = ask(&mut self.cx.pipeline);
            answer.map_err(|want| self.satisfy(want, task, time)).ok()
        })
    }

    /// Has a function named, and gives the shape of the frame that a call returns to at `pc`.
    pub fn note_function(&mut self, at: (Task, u64), function: u64, pc: u64) -> Option<Shape> {
        self.query(at, |it| it.note_function(at.0.pid, function, pc))
    }

    /// See [`unwinder::signs_of_leaving`].
    pub fn signs_of_leaving(&mut self, at: (Task, u64), pc: u64) -> Option<BTreeSet<u32>> {
        self.query(at, |it| match it.table.get(at.0.pid) {
            Some(process) => unwinder::signs_of_leaving(&process.memory, &it.files, pc),
            None => Ok(BTreeSet::new()),
        })
    }

    /// As of the last event.
    #[inline]
    pub fn process(&self, pid: i32) -> Option<&Process> {
        self.cx.pipeline.table.get(pid)
    }

    /// Whether a process ends with this thread, which is about to.
    pub fn is_last_thread(&self, task: Task) -> bool {
        let count = self.process(task.pid).map(|it| it.threads.count);
        count.is_some_and(|it| it.map_or(task.tid == task.pid, |it| it == 1))
    }

    /// When the present batch began.
    pub fn now(&self) -> u64 {
        self.cx.pipeline.table.now
    }

    /// Whether the target has yet to be executed, so that no sample counts.
    pub fn awaits_exec(&self) -> bool {
        self.cx.pipeline.awaits_exec
    }

    pub fn is_paused(&self) -> bool {
        self.cx.pipeline.pauses.is_on()
    }

    pub fn totals(&mut self) -> &mut Totals {
        &mut self.cx.pipeline.sinks.accounts.totals
    }

    /// For a source that would rather wait than lose events: waits for a reader that is far behind.
    #[inline(always)]
    pub fn keep_pace_with_reader(&mut self) {
        if self.cx.pipeline.sinks.out.has_batch() {
            self.send_patiently();
        }
    }

    #[inline(never)]
    fn send_patiently(&mut self) {
        self.cx.pulse();
        if self.cx.pipeline.sinks.out.backlog() > MAX_BACKLOG {
            self.cx.flush();
        }
    }
}

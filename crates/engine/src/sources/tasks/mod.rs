//! The waits of goroutines and other [tasks](unspool_runtimes::tasks), which no thread shows.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZero;

use rustc_hash::FxHashMap;
use unspool_capture::{Lack, StackEnd, Stamp};
use unspool_perf::record::Task;
use unspool_runtimes::tasks::{Pass, QUESTION, TaskTable};

use super::source::{Again, Inputs, MaybeSource, Source, Transition};
use crate::engine::Engine;
use crate::event::{Event, EventKind, Moment, RawStack, SampleValue, UserStack};
use crate::fetch::ask_inspector;
use crate::time::{self, SECOND};

/// The time between two passes over a process's tasks is at least this, on average.
const PERIOD: u64 = SECOND / 100;
/// A single call is explained by its own waits, which are few.
const PERIOD_WITH_SPANS: u64 = SECOND / 400;
/// It grows so that passes take this part of a CPU at most, and give no more waits than this in a second.
const REST_PER_WORK: u64 = 20;
const WAITS_PER_SECOND: u64 = 4000;
const LONGEST_PERIOD: u64 = 2 * SECOND;
/// A program that has no tasks is asked again after a part of its age, up to this.
const LONGEST_IDLE_PERIOD: u64 = SECOND / 4;
/// Each has an inspector, of which others need some too.
const MAX_PROCESSES: usize = 32;
/// A pass over a million tasks takes some hundreds of answers.
const MAX_ANSWERS: usize = 4096;

struct Watched {
    /// The number of its runtime's instance.
    instance: usize,
    table: TaskTable,
    found: u64,
    /// How long its last pass took.
    last_work: u64,
    /// When its next pass is due, or none after its last.
    due: Option<u64>,
    /// The time that its first pass stands for the tasks from, if that is earlier than the pass.
    since: Option<u64>,
}

struct Tasks {
    began: u64,
    period: u64,
    watched: FxHashMap<i32, Watched>,
    dice: RandomState,
}

pub(super) fn open(inputs: &mut Inputs<'_>, engine: &mut Engine) -> MaybeSource {
    let tasks = Tasks {
        began: engine.now(),
        period: inputs
            .description
            .probe_cost
            .map_or(PERIOD, |_| PERIOD_WITH_SPANS),
        watched: FxHashMap::default(),
        dice: RandomState::new(),
    };
    Ok(inputs.description.waits.map(|_| Box::new(tasks) as _))
}

impl Watched {
    /// Emits the waits that have ended by `time`, and says how many.
    fn emit(&mut self, engine: &mut Engine, pid: i32, time: u64) -> u64 {
        let mut count = 0;
        for wait in self.table.drain() {
            let Some(length) = NonZero::new(time.saturating_sub(wait.since)) else {
                continue;
            };
            let stack = match wait.stack {
                [] => UserStack::Missing(StackEnd::WaitNotSeen),
                frames => UserStack::Known(frames),
            };
            let value = SampleValue::TaskWait(wait.task, length);
            let kind = EventKind::Sample(value, RawStack::of_user(stack, Moment::InKernel));
            engine.emit(&Event::new(Task { pid, tid: pid }, time, kind));
            engine.keep_pace_with_reader();
            count += 1;
        }
        count
    }

    fn close(&mut self, engine: &mut Engine, pid: i32, time: u64) {
        self.table.close();
        self.emit(engine, pid, time);
    }

    /// Makes a pass, and gives the usual time until the next, if there is to be one.
    fn pass(&mut self, engine: &mut Engine, pid: i32) -> Option<u64> {
        let (began, since, mut waits) = (time::now(), self.since.take(), 0);
        let time = since.unwrap_or(began);
        for _ in 0..MAX_ANSWERS {
            let answer = ask_inspector(
                &mut engine.cx,
                Task { pid, tid: pid },
                self.instance,
                QUESTION.into(),
            );
            let catalog = &mut engine.cx.pipeline.unwinder.interleaver.catalog;
            let pass = answer.map(|it| self.table.take(&it, time, catalog));
            waits += self.emit(engine, pid, time);

            let period = match pass {
                Some(Pass::GoesOn) => continue,
                Some(Pass::Done) => {
                    // One slow pass may only have waited for a CPU, or have started the inspector.
                    let work = time::now() - began;
                    let work = work.min(std::mem::replace(&mut self.last_work, work));
                    (work * REST_PER_WORK).max(waits * SECOND / WAITS_PER_SECOND)
                }
                Some(Pass::NoTasks) => ((began - self.found) / 16).min(LONGEST_IDLE_PERIOD),
                Some(Pass::Gone) => return None,
                // Its exit is among the records that are still to come.
                None if engine.cx.pipeline.table.upcoming.is_leaving(pid) => return None,
                Some(Pass::Unknown) | None => break,
            };
            return Some(period.min(LONGEST_PERIOD));
        }
        self.close(engine, pid, began);
        count_unread(engine, pid);
        None
    }
}

fn count_unread(engine: &mut Engine, pid: i32) {
    let name = engine
        .process(pid)
        .map(|it| it.best_name())
        .unwrap_or_default();
    let name = name
        .split(|&it| it == b' ')
        .next()
        .and_then(|it| it.rsplit(|&it| it == b'/').next());
    let name = String::from_utf8_lossy(name.unwrap_or_default()).into_owned();
    (engine.cx.pipeline.unwinder.interleaver).count(Lack::NoTasks, &name);
}

impl Tasks {
    fn find_new(&mut self, engine: &mut Engine) {
        let mut room = MAX_PROCESSES - self.watched.values().filter(|it| it.due.is_some()).count();
        while let Some((pid, instance)) = engine.fetcher.with_tasks.pop() {
            let Some(process) = engine
                .process(pid)
                .filter(|_| !self.watched.contains_key(&pid))
            else {
                continue;
            };
            let (now, is_old) = (
                time::now(),
                process.birth.is_none() && process.memory.program().is_none(),
            );
            let watched = Watched {
                instance,
                table: TaskTable::default(),
                found: now,
                last_work: 0,
                due: (room > 0).then_some(now),
                since: Some(if is_old { self.began } else { now }),
            };
            self.watched.insert(pid, watched);
            room = room.checked_sub(1).unwrap_or_else(|| {
                count_unread(engine, pid);
                0
            });
        }
    }
}

impl Source for Tasks {
    /// The process table forgets the mappings at the last thread's exit, which may be any one's.
    fn observe(&mut self, engine: &mut Engine, task: Task, stamp: Stamp, step: Transition) {
        let is_last = || {
            task.tid == task.pid
                || engine
                    .process(task.pid)
                    .is_some_and(|it| it.threads.count == Some(1))
        };
        if matches!(step, Transition::Exec) || matches!(step, Transition::Exit) && is_last() {
            engine.fetcher.with_tasks.retain(|it| it.0 != task.pid);
            if let Some(mut watched) = self.watched.remove(&task.pid) {
                watched.close(engine, task.pid, stamp.time as u64);
            }
        }
    }

    fn end_batch(&mut self, engine: &mut Engine) -> u64 {
        self.find_new(engine);
        for (&pid, watched) in &mut self.watched {
            if watched.due.is_some_and(|it| it <= time::now()) {
                // Passes come at random, to be out of step with any program.
                let later = |period| period / 2 + self.dice.hash_one(time::now()) % period;
                watched.due = watched
                    .pass(engine, pid)
                    .map(|it| time::now() + later(it.max(self.period)));
            }
        }
        self.watched
            .values()
            .filter_map(|it| it.due)
            .min()
            .unwrap_or(u64::MAX)
    }

    fn drain(&mut self, engine: &mut Engine, time: u64) -> Again {
        (self.watched.drain()).for_each(|(pid, mut it)| it.close(engine, pid, time));
        false
    }
}

//! Waits without BPF. The kernel's records say when each begins and ends, and a look at a thread
//! that is asleep gives its stack.
//!
//! A wait that is shorter than a tick counts only if it holds one, and then for a whole tick. Each
//! tick is at a random place in its interval, to be out of step with any program. The places are
//! fixed in advance, so no share depends on when the looks really come.
//!
//! The records also say how long each thread has run. What its clock's samples lack of that was spent
//! in the kernel.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZero;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_bpf::parcel::SP_AND_PC_MASK;
use unspool_broker::protocol::{Look, MAX_LOOK_SIZE, MAX_LOOKS};
use unspool_capture::{Measure, StackEnd, Stamp};
use unspool_perf::record::{Record, Sample, Task, UserState, Wait};

use super::{Need, Tracker, sink};
use crate::clock::SECOND;

/// The most bytes of stacks that are held for waits that go on.
const MAX_HELD: usize = 512 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Doing {
    Running,
    Runnable,
    Blocked,
    /// It is older than the recording, and no record has said.
    Unknown,
    /// The records of its last moments are still to come.
    Exiting,
}

struct Thread {
    pid: i32,
    doing: Doing,
    since: u64,
    look: Option<Look>,
    is_queued: bool,
    /// Whether a look has found it dead, and no record has come since.
    is_gone: bool,
    /// The nanoseconds that it has run, less what its samples weigh.
    unsampled: i64,
}

pub(crate) struct Watch {
    /// The nanoseconds between looks.
    tick: u64,
    /// Those between the clock's samples, if these leave the kernel out.
    user_period: Option<u64>,
    dice: RandomState,
    threads: FxHashMap<i32, Thread>,
    /// The threads that have fallen asleep since they were last looked at.
    queue: Vec<i32>,
    held: usize,
}

impl Watch {
    pub fn new(tick: u64, user_period: Option<u64>) -> Self {
        Self {
            tick: tick.max(1),
            user_period,
            dice: RandomState::new(),
            threads: FxHashMap::default(),
            queue: Vec::new(),
            held: 0,
        }
    }

    pub fn tick_after(&self, time: u64) -> u64 {
        let place = |number: u64| number * self.tick + self.dice.hash_one(number) % self.tick;
        let number = time / self.tick;
        Some(place(number))
            .filter(|&it| it > time)
            .unwrap_or_else(|| place(number + 1))
    }

    fn set(&mut self, task: Task, doing: Doing, since: u64) {
        let thread = self.threads.entry(task.tid).or_insert(Thread {
            pid: task.pid,
            doing,
            since,
            look: None,
            is_queued: false,
            is_gone: false,
            unsampled: 0,
        });
        if thread.doing == Doing::Running {
            let run = since.saturating_sub(thread.since);
            thread.unsampled = thread.unsampled.saturating_add_unsigned(run);
        }
        (thread.pid, thread.doing, thread.since) = (task.pid, doing, since);
        thread.is_gone = false;
        self.held -= thread.look.take().map_or(0, |it| it.stack.len());
        if matches!(doing, Doing::Blocked | Doing::Unknown)
            && !std::mem::replace(&mut thread.is_queued, true)
        {
            self.queue.push(task.tid);
        }
    }

    pub fn add_old(&mut self, task: Task, began: u64) {
        self.set(task, Doing::Unknown, began);
    }

    pub(super) fn note(&mut self, record: &Record<'_>, time: u64) {
        let has_exited = |task: Task| {
            self.threads
                .get(&task.tid)
                .is_some_and(|it| it.doing == Doing::Exiting)
        };
        let (task, doing) = match *record {
            Record::Departure { task, .. } if has_exited(task) => return,
            Record::Departure {
                task,
                is_preempted: false,
            } => (task, Doing::Blocked),
            Record::Departure { task, .. } => (task, Doing::Runnable),
            Record::Fork { child, .. } => {
                // An earlier thread may have had its id.
                let earlier = self.threads.remove(&child.tid).and_then(|it| it.look);
                self.held -= earlier.map_or(0, |it| it.stack.len());
                (child, Doing::Runnable)
            }
            Record::Exit(task) => (task, Doing::Exiting),
            Record::Comm {
                task, exec: true, ..
            } => {
                // Another thread has taken the place and the id of the main one.
                if has_exited(task) {
                    let others = self
                        .threads
                        .iter_mut()
                        .map(|it| it.1)
                        .filter(|it| it.pid == task.pid);
                    others.for_each(|it| (it.doing, it.since) = (Doing::Exiting, time));
                }
                (task, Doing::Running)
            }
            _ => return,
        };
        if task.pid > 0 && task.tid > 0 {
            self.set(task, doing, time);
        }
    }

    pub(super) fn note_sample(&mut self, tid: i32) {
        if let Some((thread, period)) = self.threads.get_mut(&tid).zip(self.user_period) {
            thread.unsampled = thread.unsampled.saturating_sub_unsigned(period);
        }
    }

    /// Takes the time that a thread has run in the kernel, once that is more than its clock's next
    /// sample can stand for.
    fn take_unsampled(&mut self, tid: i32, time: u64) -> Option<(i32, NonZero<u64>)> {
        let (period, thread) = (self.user_period?, self.threads.get_mut(&tid)?);
        let present_run =
            time.saturating_sub(thread.since) * u64::from(thread.doing == Doing::Running);
        let weight = u64::try_from(thread.unsampled.saturating_add_unsigned(present_run)).ok();
        let weight = weight.filter(|&it| it >= 2 * period)? - period / 2;
        thread.unsampled = thread.unsampled.saturating_sub_unsigned(weight);
        Some((thread.pid, NonZero::new(weight)?))
    }

    pub fn sweep(&mut self, now: u64) {
        // A main thread that has exited stays until the others have, since one may take its id.
        let living = self
            .threads
            .values()
            .filter(|it| it.doing != Doing::Exiting && !it.is_gone);
        let living = FxHashSet::from_iter(living.map(|it| it.pid));
        self.threads.retain(|tid, it| {
            let is_over = it.doing == Doing::Exiting && now.saturating_sub(it.since) >= SECOND;
            let is_kept = !is_over || living.contains(tid);
            self.held -= it.look.take_if(|_| !is_kept).map_or(0, |it| it.stack.len());
            is_kept
        });
    }

    /// The next threads to look at: those that fell asleep last, since they will wake first.
    pub fn take_unseen(&mut self) -> Vec<i32> {
        let mut taken = Vec::new();
        while taken.len() < MAX_LOOKS
            && let Some(tid) = self.queue.pop()
        {
            if let Some(thread) = self.threads.get_mut(&tid) {
                thread.is_queued = false;
                taken
                    .extend(matches!(thread.doing, Doing::Blocked | Doing::Unknown).then_some(tid));
            }
        }
        taken
    }

    /// Takes what was seen of a thread, which is nothing if it has gone.
    pub fn saw(&mut self, tid: i32, look: Option<Look>) {
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        thread.is_gone = look.is_none();
        let is_running = look.as_ref().is_none_or(|it| it.is_running);
        if thread.doing == Doing::Unknown && is_running {
            thread.doing = Doing::Running;
        }
        if let Some(mut look) =
            look.filter(|it| !is_running && self.held + it.stack.len() <= MAX_HELD)
        {
            look.stack.shrink_to_fit();
            self.held += look.stack.len();
            self.held -= thread.look.replace(look).map_or(0, |it| it.stack.len());
        }
    }

    /// The threads that are alive.
    pub fn all(&self) -> Vec<Task> {
        let task = |(&tid, thread): (&i32, &Thread)| Task {
            pid: thread.pid,
            tid,
        };
        self.threads
            .iter()
            .filter(|it| !it.1.is_gone)
            .map(task)
            .collect()
    }

    fn wait(&self, thread: &Thread, end: u64) -> Option<Wait> {
        let weight = match end.checked_sub(thread.since)? {
            length if length >= self.tick => length,
            _ => match self.tick_after(thread.since) {
                first if first > end => return None,
                first => self.tick * (1 + u64::from(self.tick_after(first) <= end)),
            },
        };
        let (blocked, runnable) = match thread.doing {
            Doing::Blocked | Doing::Unknown => (weight, 0),
            Doing::Runnable => (0, weight),
            Doing::Running | Doing::Exiting => return None,
        };
        Some(Wait {
            blocked,
            runnable,
            woken: end,
            arrived: end,
            ..Wait::default()
        })
    }
}

impl Tracker {
    fn offer_wait(
        &mut self,
        tid: i32,
        thread: &Thread,
        wait: Wait,
        stamp: Stamp,
        give_up: bool,
    ) -> Result<(), Need> {
        // A later look may have been of the thread's next wait.
        let look = thread
            .look
            .as_ref()
            .filter(|it| it.time <= stamp.time as u64);
        let seen = look.and_then(|it| it.registers);
        let registers = seen.unwrap_or_default();
        let words = registers.map(u64::to_ne_bytes);
        let sample = Sample {
            task: Task {
                pid: thread.pid,
                tid,
            },
            event: 0,
            period: None,
            block: None,
            cgroup: 0,
            wait: Some(Wait {
                is_unseen: seen.is_none(),
                ..wait
            }),
            ip: None,
            in_user_mode: false,
            kernel_chain: &[],
            user_chain: &[],
            user: look.filter(|_| registers[1] != 0).map(|look| UserState {
                is_32_bit: registers.iter().all(|it| it >> 32 == 0),
                register_mask: SP_AND_PC_MASK,
                registers: &words,
                stack: &look.stack,
                stack_room: MAX_LOOK_SIZE,
            }),
            delivery: None,
        };
        self.offer(
            &sample,
            Stamp {
                pid: thread.pid,
                ..stamp
            },
            give_up,
        )
    }

    fn with_watch(
        &mut self,
        action: impl FnOnce(&mut Self, &mut Watch) -> Result<(), Need>,
    ) -> Result<(), Need> {
        let Some(mut watch) = self.watch.take() else {
            return Ok(());
        };
        let result = action(self, &mut watch);
        self.watch = Some(watch);
        result
    }

    /// Writes the time that a thread has run in the kernel until the stamp's.
    pub fn settle_run(&mut self, tid: i32, stamp: Stamp) {
        let watch = self.watch.as_mut().filter(|_| !self.awaits_exec);
        if let Some((pid, weight)) = watch.and_then(|it| it.take_unsampled(tid, stamp.time as u64))
        {
            let mut measure = Measure::default();
            measure.weight = Some(weight);
            self.write_sample(&sink::Sample {
                block: None,
                stamp: Stamp { pid, ..stamp },
                tid,
                measure,
                stack: &[],
                user_start: 0,
                end: StackEnd::KernelNotSampled,
            });
        }
    }

    /// Ends the thread's wait at the stamp's time.
    pub fn end_wait(&mut self, tid: i32, stamp: Stamp, give_up: bool) -> Result<(), Need> {
        self.with_watch(|tracker, watch| {
            let Some(thread) = watch
                .threads
                .get(&tid)
                .filter(|it| it.doing != Doing::Exiting)
            else {
                return Ok(());
            };
            if let Some(wait) = watch.wait(thread, stamp.time as u64) {
                tracker.offer_wait(tid, thread, wait, stamp, give_up)?;
            }
            watch.set(
                Task {
                    pid: thread.pid,
                    tid,
                },
                Doing::Running,
                stamp.time as u64,
            );
            Ok(())
        })
    }

    /// Walks a look's stack for nothing, so that its files are fetched while the process lives.
    pub fn rehearse_wait(&mut self, tid: i32, stamp: Stamp, give_up: bool) -> Result<(), Need> {
        self.with_watch(|tracker, watch| match watch.threads.get(&tid) {
            Some(thread) if thread.look.is_some() => {
                tracker.offer_wait(tid, thread, Wait::default(), stamp, give_up)
            }
            _ => Ok(()),
        })
    }
}

//! What each thread is doing, by the records of its switches.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZero;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_broker::protocol::{Look, MAX_LOOKS};
use unspool_perf::record::{Task, Wait};

use crate::sources::source::Transition;
use crate::time::SECOND;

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

struct WaitingThread {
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

pub(super) struct WaitingThreads {
    /// The nanoseconds between looks.
    tick: u64,
    /// Those between the clock's samples, if these leave the kernel out.
    user_period: Option<u64>,
    dice: RandomState,
    threads: FxHashMap<i32, WaitingThread>,
    /// The threads that have fallen asleep since they were last looked at.
    queue: Vec<i32>,
    held: usize,
    /// A sample may be shown twice.
    last_sample: Option<(i32, u64)>,
}

impl WaitingThreads {
    pub fn new(tick: u64, user_period: Option<u64>) -> Self {
        Self {
            tick: tick.max(1),
            user_period,
            dice: RandomState::new(),
            threads: FxHashMap::default(),
            queue: Vec::new(),
            held: 0,
            last_sample: None,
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
        let thread = self.threads.entry(task.tid).or_insert(WaitingThread {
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

    pub fn note(&mut self, task: Task, step: Transition, time: u64) {
        let known = self.threads.get(&task.tid);
        let has_exited = known.is_some_and(|it| it.doing == Doing::Exiting);
        let (task, doing) = match step {
            Transition::SwitchIn | Transition::SwitchOut { .. } if has_exited => return,
            Transition::SwitchIn => match known {
                Some(&WaitingThread { pid, .. }) => (Task { pid, ..task }, Doing::Running),
                None => return,
            },
            Transition::SwitchOut {
                is_preempted: false,
            } => (task, Doing::Blocked),
            Transition::SwitchOut { .. } => (task, Doing::Runnable),
            Transition::Fork(_) => {
                // An earlier thread may have had its id.
                let earlier = self.threads.remove(&task.tid).and_then(|it| it.look);
                self.held -= earlier.map_or(0, |it| it.stack.len());
                (task, Doing::Runnable)
            }
            Transition::Exit => (task, Doing::Exiting),
            Transition::Exec => {
                // Another thread has taken the place and the id of the main one.
                if has_exited {
                    let others = self.threads.values_mut().filter(|it| it.pid == task.pid);
                    others.for_each(|it| (it.doing, it.since) = (Doing::Exiting, time));
                }
                (task, Doing::Running)
            }
        };
        if task.pid > 0 && task.tid > 0 {
            self.set(task, doing, time);
        }
    }

    pub fn note_sample(&mut self, tid: i32, time: u64) {
        if let Some((thread, period)) = self.threads.get_mut(&tid).zip(self.user_period)
            && self.last_sample.replace((tid, time)) != Some((tid, time))
        {
            thread.unsampled = thread.unsampled.saturating_sub_unsigned(period);
        }
    }

    /// Takes the time that a thread has run in the kernel, once that is more than its clock's next
    /// sample can stand for.
    pub fn take_unsampled(&mut self, tid: i32, time: u64) -> Option<(i32, NonZero<u64>)> {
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

    /// Has a thread's wait count only from `time` on.
    pub fn go_on(&mut self, tid: i32, time: u64) {
        if let Some(thread) = self
            .threads
            .get_mut(&tid)
            .filter(|it| !matches!(it.doing, Doing::Running | Doing::Exiting))
        {
            thread.since = thread.since.max(time);
        }
    }

    /// The threads that are alive.
    pub fn all(&self) -> Vec<Task> {
        let task = |(&tid, thread): (&i32, &WaitingThread)| Task {
            pid: thread.pid,
            tid,
        };
        self.threads
            .iter()
            .filter(|it| !it.1.is_gone)
            .map(task)
            .collect()
    }

    /// A thread's process, and what has been seen of it by `time`. A later look may have been of its next wait.
    pub fn look(&self, tid: i32, time: u64) -> Option<(i32, Option<&Look>)> {
        let thread = self.threads.get(&tid)?;
        Some((
            thread.pid,
            thread.look.as_ref().filter(|it| it.time <= time),
        ))
    }

    /// What a thread's present wait weighs if it ends at `end`.
    pub fn wait(&self, tid: i32, end: u64) -> Option<Wait> {
        let thread = self.threads.get(&tid)?;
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
            since: thread.since,
            woken: if blocked > 0 { end } else { thread.since },
            arrived: end,
            ..Wait::default()
        })
    }
}

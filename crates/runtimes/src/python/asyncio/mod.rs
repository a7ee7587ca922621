//! The tasks of asyncio that are suspended, each under the task that awaits it.

mod awaits;
mod registry;

use rustc_hash::FxHashMap;
use unspool_capture::Role;
use unspool_sys::runtime::now;

use super::heap::{Object, PyHeap};
use super::probe::lessons::Interpreters;

use crate::tasks::{Pass, TaskFrame, TaskReader, Tracker};
use registry::{Registry, TASK};

/// The most tasks that await each other in a row.
const MAX_NESTING: usize = 64;

struct Suspended {
    /// Its address and that of its coroutine.
    key: (u64, u64),
    /// The future that it waits for.
    awaited: u64,
    /// The futures that its end is to complete.
    completes: Vec<u64>,
    /// The frame that stands for its start.
    label: u32,
    /// Innermost first, up to that. None if it runs, or woke while it was being read.
    frames: Option<Vec<u32>>,
}

/// A task that another awaits.
struct Awaited {
    key: (u64, u64),
    /// That one's address, and the future that it waits for.
    awaiter: (u64, u64),
    since: u64,
    /// Its own label, and the frames that lie outside that.
    frames: Vec<u32>,
}

pub struct Asyncio<'a> {
    heap: PyHeap<'a>,
    registry: Registry,
    /// Where a task has its coroutine. The future that it waits for is before, and its name after.
    coroutine: Option<u64>,
    /// Of the present pass.
    unread: Vec<u64>,
    suspended: Vec<Suspended>,
    /// The numbers of the tasks that the last pass has seen, and the last that was given.
    numbers: FxHashMap<(u64, u64), u32>,
    last_number: u32,
    /// By the addresses of their outermost frames.
    awaited: FxHashMap<u64, Awaited>,
}

impl<'a> Asyncio<'a> {
    pub fn new(heap: PyHeap<'a>, list: Interpreters, sys_dict: u64) -> Self {
        Self {
            heap,
            registry: Registry::new(list, sys_dict),
            coroutine: None,
            unread: Vec::new(),
            suspended: Vec::new(),
            numbers: FxHashMap::default(),
            last_number: 0,
            awaited: FxHashMap::default(),
        }
    }

    /// The outermost frames of the tasks that the last pass has seen awaited.
    pub fn awaited(&self) -> impl Iterator<Item = u64> {
        self.awaited.keys().copied()
    }

    /// What has awaited the task with this outermost frame from a time until now, innermost first.
    pub fn awaiters(&self, frame: u64, time: u64) -> Option<&[u32]> {
        let (task, member) = (self.awaited.get(&frame)?, self.coroutine?);
        let holds = |(object, value), member| self.heap.field(object, member) == Some(value);
        let is_still = holds(task.key, member) && holds(task.awaiter, member - 8);
        (is_still && task.since <= time).then_some(&task.frames)
    }

    fn coroutine_member(&mut self, task: &Object) -> Option<u64> {
        let is_it = |&at: &u64| self.heap.object_of(task.at(at), "coroutine").is_some();
        self.coroutine = self.coroutine.or_else(|| (64..192).step_by(8).find(is_it));
        self.coroutine
    }

    /// Also gives a task that is not suspended its number.
    fn read(&mut self, address: u64, tracker: &mut Tracker) -> Option<Suspended> {
        let task = self
            .heap
            .object(address)
            .filter(|it| self.heap.is_instance(it, TASK))?;
        let (member, heap) = (self.coroutine_member(&task)?, &self.heap);
        let [awaited, coroutine, name] = [member - 8, member, member + 8].map(|it| task.at(it));
        let name = heap.text(name).filter(|it| !it.starts_with(b"Task-"));
        let label = name.map_or(b"[task]".into(), |it| [b"[task ", &it[..], b"]"].concat());
        let label = tracker.frame(TaskFrame::label(Role::Task, label));
        let chain = (awaited != 0)
            .then(|| awaits::chain(heap, coroutine))
            .flatten();
        let chain = chain.filter(|_| heap.field(address, member - 8) == Some(awaited));
        let numbered = |chain: Vec<_>| {
            chain
                .into_iter()
                .rev()
                .map(|it| tracker.frame(it))
                .chain([label])
                .collect()
        };
        Some(Suspended {
            key: (address, coroutine),
            awaited,
            completes: awaits::completed_by(heap, &task),
            label,
            frames: chain.map(numbered),
        })
    }

    fn report(&mut self, tracker: &mut Tracker) {
        let all = std::mem::take(&mut self.suspended);
        let waiting = || all.iter().filter(|it| it.awaited != 0);
        let awaiters = FxHashMap::from_iter(waiting().map(|it| (it.awaited, it)));
        let awaiter = |task: &Suspended| {
            let mut futures = [&task.key.0].into_iter().chain(&task.completes);
            futures
                .find_map(|it| awaiters.get(it).copied())
                .filter(|it| it.key != task.key)
        };
        let frames_from = |task: &Suspended| {
            let line = std::iter::successors(Some(task), |it| awaiter(it)).take(MAX_NESTING);
            Vec::from_iter(line.map_while(|it| it.frames.as_ref()).flatten().copied())
        };
        let (before, awaited_before) = (
            std::mem::take(&mut self.numbers),
            std::mem::take(&mut self.awaited),
        );
        for task in &all {
            let number = before.get(&task.key).copied().unwrap_or_else(|| {
                self.last_number = self.last_number % i32::MAX as u32 + 1;
                self.last_number
            });
            self.numbers.insert(task.key, number);
            if task.awaited != 0 {
                let stack = tracker.stack(frames_from(task));
                tracker.saw(number, stack);
            }
            if let Some((outer, frame)) =
                awaiter(task).zip(awaits::frame_address(&self.heap, task.key.1))
            {
                let (key, awaiter) = (task.key, (outer.key.0, outer.awaited));
                let known = awaited_before
                    .get(&frame)
                    .filter(|it| (it.key, it.awaiter) == (key, awaiter));
                let frames = [task.label].into_iter().chain(frames_from(outer)).collect();
                let since = known.map_or_else(now, |it| it.since);
                self.awaited.insert(
                    frame,
                    Awaited {
                        key,
                        awaiter,
                        since,
                        frames,
                    },
                );
            }
        }
    }
}

impl TaskReader for Asyncio<'_> {
    fn step(&mut self, tracker: &mut Tracker) -> Option<Pass> {
        match self.unread.pop() {
            Some(address) => {
                let task = self.read(address, tracker);
                self.suspended.extend(task);
            }
            None => {
                self.heap.forget_classes();
                match self.registry.tasks(&self.heap)? {
                    Some(all) => self.unread = all,
                    None => return Some(Pass::NoTasks),
                }
            }
        }
        if !self.unread.is_empty() {
            return Some(Pass::GoesOn);
        }
        self.report(tracker);
        Some(Pass::Done)
    }
}

//! The tasks of asyncio that are suspended, each under the task that awaits it.

mod awaits;
mod registry;

use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use unspool_capture::Role;

use super::heap::{Object, PyHeap};
use super::release::PyRelease;
use crate::Exports;
use crate::runtime::BoxedInspector;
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
    /// Innermost first. None if it woke while it was being read.
    frames: Option<Vec<u32>>,
}

struct Asyncio<'a> {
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
}

pub fn start<'a>(
    file: &Exports<'a>,
    bias: u64,
    memory: &'a dyn FileExt,
) -> Option<BoxedInspector<'a>> {
    let release = PyRelease::of(file)?.moved_by(bias);
    let reader = release
        .version
        .zip(release.interpreters)
        .map(|(version, list)| Asyncio {
            heap: PyHeap::new(memory, version),
            registry: Registry::new(list, release.sys_dict),
            coroutine: None,
            unread: Vec::new(),
            suspended: Vec::new(),
            numbers: FxHashMap::default(),
            last_number: 0,
        });
    Some(Tracker::inspector(reader))
}

impl Asyncio<'_> {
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
        let mut suspended = Suspended {
            key: (address, coroutine),
            awaited,
            completes: Vec::new(),
            frames: None,
        };
        if awaited == 0 {
            return Some(suspended);
        }
        suspended.completes = awaits::completed_by(heap, &task);
        let chain = awaits::chain(heap, coroutine)
            .filter(|_| heap.field(address, member - 8) == Some(awaited));
        suspended.frames = chain.map(|chain| {
            let name = heap.text(name).filter(|it| !it.starts_with(b"Task-"));
            let label = name.map_or(b"[task]".into(), |it| [b"[task ", &it[..], b"]"].concat());
            let frames = chain
                .into_iter()
                .rev()
                .chain([TaskFrame::label(Role::Task, label)]);
            frames.map(|it| tracker.frame(it)).collect()
        });
        Some(suspended)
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
        let before = std::mem::take(&mut self.numbers);
        for task in &all {
            let number = before.get(&task.key).copied().unwrap_or_else(|| {
                self.last_number = self.last_number % i32::MAX as u32 + 1;
                self.last_number
            });
            self.numbers.insert(task.key, number);
            if task.awaited != 0 {
                let line = std::iter::successors(Some(task), |it| awaiter(it)).take(MAX_NESTING);
                let frames = line.map_while(|it| it.frames.as_ref()).flatten();
                let stack = tracker.stack(frames.copied().collect());
                tracker.saw(number, stack);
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

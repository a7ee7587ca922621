//! Where asyncio lists its tasks: in a set of weak references, and from 3.14 on with each thread.

use crate::bytes::words;
use crate::memory::{Memory, linked};
use crate::python::heap::{PyHeap, is_pointer};
use crate::python::probe::lessons::Interpreters;
use crate::python::probe::{MAX_STATE, NEXT};

pub const TASK: &str = "_asyncio.Task";
const MAX_LISTED: usize = 1 << 20;
/// A task is no larger than this.
const TASK_SIZE: u64 = 256;

pub struct Registry {
    list: Interpreters,
    sys_dict: u64,
    /// The dictionary of modules, and how many it had when asyncio was last sought there.
    modules: Option<(u64, u64)>,
    /// The dictionary of `asyncio.tasks`, and the set.
    module: Option<u64>,
    set: Option<u64>,
    /// Where a thread has the head of its list, and a task its link. No header tells either.
    links: Option<(u64, u64)>,
}

impl Registry {
    pub fn new(list: Interpreters, sys_dict: u64) -> Self {
        Self {
            list,
            sys_dict,
            modules: None,
            module: None,
            set: None,
            links: None,
        }
    }

    /// The addresses of the main interpreter's tasks, if it has imported asyncio.
    pub fn tasks(&mut self, heap: &PyHeap<'_>) -> Option<Option<Vec<u64>>> {
        let (memory, list) = (heap.memory, self.list);
        let newest = memory.word(list.head, 0)?;
        let main = linked(Some(newest), MAX_LISTED, |it| {
            memory.word(it, list.next.into())
        })
        .last();
        let Some((main, module)) = main.and_then(|it| Some((it, self.find_module(heap, it)?)))
        else {
            return Some(None);
        };
        let tasks = match heap.version.minor {
            ..14 => self.in_set(heap, module),
            _ => self.in_threads(heap, main),
        };
        Some(Some(tasks.unwrap_or_default()))
    }

    fn find_module(&mut self, heap: &PyHeap<'_>, main: u64) -> Option<u64> {
        if self.module.is_none() {
            let known = self.modules.map(|it| it.0);
            let modules =
                known.or_else(|| heap.get(heap.memory.word(main, self.sys_dict)?, "modules"))?;
            let count = heap.field(modules, 16)?;
            (self.modules.replace((modules, count)) != Some((modules, count))).then_some(())?;
            self.module = heap.field(heap.get(modules, "asyncio.tasks")?, 16);
        }
        self.module
    }

    fn in_set(&mut self, heap: &PyHeap<'_>, module: u64) -> Option<Vec<u64>> {
        let name = if heap.version.minor < 12 {
            "_all_tasks"
        } else {
            "_scheduled_tasks"
        };
        self.set = self
            .set
            .or_else(|| heap.attribute(&heap.object(heap.get(module, name)?)?, "data"));
        let references = heap.items(&heap.object(self.set?)?)?;
        Some(
            references
                .into_iter()
                .filter_map(|it| heap.field(it, 16))
                .collect(),
        )
    }

    fn in_threads(&mut self, heap: &PyHeap<'_>, main: u64) -> Option<Vec<u64>> {
        let (memory, mut all) = (heap.memory, Vec::new());
        let newest = memory.word(main, self.list.threads.into());
        for thread in
            linked(newest, MAX_LISTED, |it| memory.word(it, NEXT)).filter(|&it| is_pointer(it))
        {
            self.links = self.links.or_else(|| find_links(heap, thread));
            let Some((head, link)) = self.links else {
                continue;
            };
            let nodes = linked(memory.word(thread, head), MAX_LISTED - all.len(), |it| {
                memory.word(it, 0)
            });
            all.extend(
                nodes
                    .take_while(|&it| it != thread + head)
                    .map(|it| it.wrapping_sub(link)),
            );
        }
        // A list that was changing may have led in a circle.
        all.sort_unstable();
        all.dedup();
        Some(all)
    }
}

/// The head is a word that points into a task, at a link that points back.
fn find_links(heap: &PyHeap<'_>, thread: u64) -> Option<(u64, u64)> {
    let state = heap.memory.some_bytes(thread, MAX_STATE as usize);
    let pointers = (0..)
        .step_by(8)
        .zip(words(&state))
        .filter(|it| is_pointer(it.1));
    let mut heads = pointers.filter(|&(at, first)| {
        first != thread + at && heap.memory.word(first, 8) == Some(thread + at)
    });
    heads.find_map(|(head, first)| {
        let is_task = |link: &u64| {
            heap.object(first - link)
                .is_some_and(|it| heap.is_instance(&it, TASK))
        };
        Some((head, (64..TASK_SIZE).step_by(8).find(is_task)?))
    })
}

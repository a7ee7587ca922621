//! Answering questions from the memory of a process that has CPython.

use std::os::unix::fs::FileExt;

use super::asyncio::Asyncio;
use super::heap::PyHeap;
use super::polling::Poller;
use super::release::PyRelease;
use super::talk::PyQuery;
use crate::runtime::BoxedInspector;
use crate::tasks::TaskInspector;
use crate::{Exports, Inspector, MAX_ANSWER, Rest};

/// So many addresses fit into an answer. Further tasks run without their awaiters.
const MAX_AWAITED: usize = MAX_ANSWER / 10;

struct PyInspector<'a> {
    tasks: TaskInspector<Asyncio<'a>>,
    poller: Option<Poller<'a>>,
}

pub fn start<'a>(
    file: &Exports<'a>,
    bias: u64,
    memory: &'a dyn FileExt,
) -> Option<BoxedInspector<'a>> {
    let release = PyRelease::of(file)?.moved_by(bias);
    let known = release.version.zip(release.interpreters);
    let heap = |version| PyHeap::new(memory, version);
    Some(Box::new(PyInspector {
        tasks: TaskInspector::new(
            known.map(|(it, list)| Asyncio::new(heap(it), list, release.sys_dict)),
        ),
        poller: known.map(|(it, list)| Poller::new(heap(it), list)),
    }))
}

impl Inspector for PyInspector<'_> {
    fn answer(&mut self, question: &[u8]) -> Option<Vec<u8>> {
        let TaskInspector { reader, tracker } = &self.tasks;
        let answer = match postcard::from_bytes(question).ok()? {
            PyQuery::Tasks => return self.tasks.answer(question),
            PyQuery::Polls => return self.poller.as_mut()?.answer(),
            PyQuery::Awaited => {
                let all = reader.iter().flat_map(Asyncio::awaited);
                postcard::to_stdvec(&Vec::from_iter(all.take(MAX_AWAITED)))
            }
            PyQuery::Awaiters(frame, time) => {
                let numbers = reader.as_ref().and_then(|it| it.awaiters(frame, time));
                let frames = numbers
                    .into_iter()
                    .flatten()
                    .map_while(|&it| tracker.numbered(it));
                postcard::to_stdvec(&Vec::from_iter(frames))
            }
        };
        // That is an empty list.
        Some(
            answer
                .ok()
                .filter(|it| it.len() <= MAX_ANSWER)
                .unwrap_or(vec![0]),
        )
    }

    fn prepare(&mut self) -> Option<Rest> {
        self.poller.as_mut()?.go_on()
    }
}

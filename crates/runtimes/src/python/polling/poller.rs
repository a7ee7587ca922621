//! The inspector's side: reading every thread again and again.

use rustc_hash::FxHashMap;
use unspool_capture::Role;
use unspool_sys::runtime::now;

use super::reading::{self, RawFrame};
use crate::Rest;
use crate::memory::{Memory, linked};
use crate::polling::{self, Backlog, GROUP_END, MAX_THREADS, Poll};
use crate::python::frames::{OWNED_BY_INTERPRETER, is_shim};
use crate::python::heap::PyHeap;
use crate::python::probe::lessons::Interpreters;
use crate::python::probe::{HOLDERS, INTERPRETER, IS_ACTIVE, NEXT};
use crate::tasks::TaskFrame;

/// A thread as it was last read.
#[derive(Default)]
struct Known {
    /// Outermost first, each with its number unless it stands for no function.
    frames: Vec<(RawFrame, Option<u32>)>,
    poll: Poll,
}

pub struct Poller<'a> {
    heap: PyHeap<'a>,
    list: Interpreters,
    is_wanted: bool,
    /// By the addresses of their states.
    threads: FxHashMap<u64, Known>,
    backlog: Backlog,
}

impl<'a> Poller<'a> {
    pub fn new(heap: PyHeap<'a>, list: Interpreters) -> Self {
        Self {
            heap,
            list,
            is_wanted: false,
            threads: FxHashMap::default(),
            backlog: Backlog::default(),
        }
    }

    fn is_anchor(&self, frame: &RawFrame) -> bool {
        let version = &self.heap.version;
        version.minor >= 12 && frame.bytes[version.entry_mark] >= OWNED_BY_INTERPRETER
    }

    /// None if the frame is no longer one.
    fn number(&mut self, frame: &RawFrame) -> Option<Option<u32>> {
        if self.is_anchor(frame) {
            return Some(None);
        }
        let (code, line) = self.heap.place(&frame.bytes)?;
        let (name, file) = (code.name.clone(), code.file.clone());
        if is_shim(&name, &file) {
            return Some(None);
        }
        let named = TaskFrame::Named {
            role: Role::Language as u8,
            name,
            file,
            first_line: code.first_line,
            line,
        };
        self.backlog.number(named).map(Some)
    }

    fn is_active(&self, state: u64) -> Option<bool> {
        let (memory, layout) = (self.heap.memory, &self.heap.version.layout);
        Some(match HOLDERS.iter().find(|it| it.0.since == layout.since) {
            Some(&(_, runtime, holder)) => {
                memory.word(
                    memory.word(memory.word(state, INTERPRETER)?, runtime)?,
                    holder,
                )? == state
            }
            None => memory.word(state, layout.status)? & IS_ACTIVE != 0,
        })
    }

    fn read(&mut self, state: u64, last: &Known) -> Option<Known> {
        let (is_active, (raw, is_all)) =
            (self.is_active(state)?, reading::frames(&self.heap, state)?);
        let count = raw.len();
        let kept = raw
            .iter()
            .zip(&last.frames)
            .take_while(|(a, b)| a.place() == b.0.place())
            .count();
        let mut frames = last.frames[..kept].to_vec();
        let new = raw.into_iter().skip(kept);
        frames.extend(new.map_while(|it| self.number(&it).map(|number| (it, number))));

        let (version, outermost) = (&self.heap.version, frames.first()?.0.address);
        let anchor = match version.minor {
            12.. => outermost,
            _ if kept > 0 => last.poll.anchor,
            _ => reading::outermost_record(&self.heap, state)?,
        };
        let numbers = frames.iter().rev().flat_map(|(frame, number)| {
            let ends_group = match version.minor {
                10 => true,
                11 => frame.bytes[version.entry_mark] != 0,
                _ => self.is_anchor(frame),
            };
            number
                .iter()
                .copied()
                .chain(ends_group.then_some(GROUP_END))
        });
        let (is_torn, time) = (!is_all || frames.len() < count, now());
        let poll = Poll {
            anchor,
            frames: numbers.collect(),
            is_active,
            is_torn,
            from: time,
            until: time,
        };
        Some(Known { frames, poll })
    }

    /// None if the process has gone.
    fn poll(&mut self) -> Option<()> {
        let (memory, list) = (self.heap.memory, self.list);
        let follow = |head, next| linked(head, MAX_THREADS, move |it| memory.word(it, next));
        let interpreters = follow(Some(memory.word(list.head, 0)?), list.next.into());
        let states = interpreters.flat_map(|it| follow(memory.word(it, list.threads.into()), NEXT));
        let mut before = std::mem::take(&mut self.threads);
        for state in Vec::from_iter(states.take(MAX_THREADS)) {
            let last = before.remove(&state).unwrap_or_default();
            let Some(mut new) = self.read(state, &last) else {
                before.insert(state, last);
                continue;
            };
            self.backlog.follow(last.poll, &mut new.poll);
            self.threads.insert(state, new);
        }
        before
            .into_values()
            .for_each(|it| self.backlog.keep(it.poll));
        Some(())
    }

    /// Polls, once that has been asked for.
    pub fn go_on(&mut self) -> Option<Rest> {
        self.is_wanted.then(|| self.poll())??;
        Some(polling::rest())
    }

    pub fn answer(&mut self) -> Option<Vec<u8>> {
        if !std::mem::replace(&mut self.is_wanted, true) {
            self.poll();
        }
        self.backlog
            .answer(self.threads.values().map(|it| &it.poll))
    }
}

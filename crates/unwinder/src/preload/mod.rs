//! Allocations and calls, as a library in the program reports them: one more source of samples.
//!
//! Each thread writes to a lane of its own. The lanes are merged by time with one another and with
//! the kernel's records, so a message comes after the mappings that it needs and before its thread's exit.

mod arena;
mod calls;
mod message;
mod nesting;
mod roll;
mod stack_copy;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use unspool_capture::{Settings, Subject, metadata_id};
use unspool_perf::record::{Record, Task};
use unspool_sys::preload::layout::*;

use crate::clock;
use crate::fetcher::Fetcher;
use crate::flow::Flow;
use crate::track::Tracker;
pub use arena::Arena;
use arena::Ring;
use calls::Calls;
use message::Message;
use roll::Roll;
use stack_copy::StackCopy;

/// With this much waiting for the capture's reader, the program is held up rather than frames dropped.
const MAX_BACKLOG: usize = 1 << 20;

#[derive(Default)]
struct Lane {
    /// The positions of the next message, and of the end of those that this batch has found.
    next: u64,
    end: u64,
    /// That of the last message. Times never go back within a lane.
    time: u64,
    task: Option<Task>,
    stack: StackCopy,
}

pub(crate) struct Preload {
    arena: Rc<Arena>,
    lanes: Vec<Lane>,
    fronts: BinaryHeap<Reverse<(u64, usize)>>,
    /// When the lanes were last looked at. No message that was found can be later.
    looked: u64,
    copied_words: usize,
    /// None if allocations are recorded.
    calls: Option<Calls>,
    roll: Roll,
}

impl Lane {
    #[inline]
    fn front_time(&self, ring: Ring<'_>, looked: u64) -> u64 {
        ring.word(self.next).min(looked).max(self.time)
    }
}

impl Preload {
    /// Lets the library begin.
    pub fn new(arena: Rc<Arena>, settings: &Settings) -> Self {
        let is_trace = settings.preloaded() == Some(Subject::Calls);
        arena.set(AT_INTERVAL, settings.memory_interval.unwrap_or(0).into());
        arena.set(
            AT_MODE,
            if is_trace { MODE_TRACE } else { MODE_HEAP } as u64,
        );
        Self {
            arena,
            lanes: Vec::new(),
            fronts: BinaryHeap::with_capacity(LANES),
            looked: 0,
            copied_words: 0,
            calls: is_trace.then(Calls::new),
            roll: Roll::default(),
        }
    }

    /// Finds what has been written. Call it after the batch of the kernel's records has begun.
    pub fn look(&mut self, tracker: &mut Tracker) {
        let used = self.arena.lanes_used().max(self.lanes.len());
        self.lanes.resize_with(used, Lane::default);
        for (number, lane) in self.lanes.iter_mut().enumerate() {
            let ring = self.arena.ring(number);
            lane.end = ring.head();
            if lane.end.wrapping_sub(lane.next) > ring.size() {
                tracker.accounts.totals.dropped_malformed += 1;
                lane.next = lane.end;
                ring.release(lane.next);
            }
        }
        self.looked = clock::now();
        self.fronts.clear();
        let filled = self
            .lanes
            .iter()
            .enumerate()
            .filter(|it| it.1.next != it.1.end);
        let front = |(number, lane): (usize, &Lane)| {
            Reverse((
                lane.front_time(self.arena.ring(number), self.looked),
                number,
            ))
        };
        self.fronts.extend(filled.map(front));
    }

    /// Handles the messages up to `limit`.
    pub fn drain(&mut self, flow: &mut Flow, fetcher: &mut Fetcher, limit: u64) {
        let arena = Rc::clone(&self.arena);
        while let Some(&Reverse((time, number))) = self.fronts.peek()
            && time <= limit
        {
            self.fronts.pop();
            let until = self.fronts.peek().map_or(limit, |next| limit.min(next.0.0));
            let next = self.run(flow, fetcher, number, arena.ring(number), until);
            self.fronts.extend(next.map(|time| Reverse((time, number))));
        }
    }

    /// Handles one lane's messages up to `until`, and gives the time of its next one.
    fn run(
        &mut self,
        flow: &mut Flow,
        fetcher: &mut Fetcher,
        number: usize,
        ring: Ring<'_>,
        until: u64,
    ) -> Option<u64> {
        loop {
            let lane = &mut self.lanes[number];
            let (start, time) = (lane.next, lane.front_time(ring, self.looked));
            if start == lane.end {
                ring.release(start);
                return None;
            } else if time > until {
                return Some(time);
            }
            let decoded = Message::decode(|at| ring.word(start.wrapping_add(at)));
            let Some((message, len)) = decoded.filter(|it| it.1 <= lane.end.wrapping_sub(start))
            else {
                // Nothing marks the start of the next message.
                flow.tracker.accounts.totals.dropped_malformed += 1;
                lane.next = lane.end;
                continue;
            };
            (lane.next, lane.time) = (start.wrapping_add(len), time);
            let (end, task) = (lane.next, lane.task);
            let last = |words: usize| {
                (0..words as u64)
                    .map(move |at| ring.word(end.wrapping_sub(words as u64 - at)).to_ne_bytes())
            };
            let stamp = clock::stamp(time, task.map_or(0, |it| it.pid));
            let output = &mut flow.tracker.output;
            match (message, task, &mut self.calls) {
                (Message::Enter(entry), Some(task), Some(calls)) => {
                    calls.enter(flow, fetcher, task, time, entry)
                }
                (Message::Exit { function, sp }, Some(task), Some(calls)) => {
                    calls.exit(flow, fetcher, task, time, (function, sp))
                }
                (Message::Patch { below_top, words }, Some(_), None) => {
                    let room = lane.stack.room(below_top, words, &mut self.copied_words);
                    room.iter_mut()
                        .zip(last(words))
                        .for_each(|(old, new)| *old = new);
                }
                (
                    Message::Allocate {
                        block,
                        stack_bytes,
                        is_part,
                    },
                    Some(task),
                    None,
                ) => {
                    let mut registers = [[0; 8]; REGISTERS];
                    registers
                        .iter_mut()
                        .zip(last(REGISTERS))
                        .for_each(|(old, new)| *old = new);
                    let sample = lane
                        .stack
                        .sample(task, block, &registers, stack_bytes, is_part);
                    fetcher.persist(flow, |tracker, give_up| {
                        tracker.offer(&sample, stamp, give_up)
                    });
                }
                (Message::Free(address), Some(task), None) => {
                    output.write(|writer| writer.allocation(stamp, task.tid, address, 0, &[]))
                }
                (Message::Revive(address), Some(task), None) => {
                    output.write(|writer| writer.undone_free(stamp, task.tid, address))
                }
                (
                    Message::Hello {
                        task,
                        has_own_malloc,
                    },
                    ..,
                ) => {
                    lane.task = Some(task);
                    self.roll.hello(task.pid, has_own_malloc);
                }
                (Message::Stall(waited), Some(task), Some(calls)) => calls.stall(task.tid, waited),
                // What it left meanwhile is not known.
                (Message::Gap, Some(task), Some(calls)) => calls.end(output, task.tid, 0),
                (Message::Stall(_) | Message::Gap, ..) => {}
                _ => flow.tracker.accounts.totals.dropped_malformed += 1,
            }
            if (start ^ end) >= ring.size() / 8 {
                ring.release(end);
            }
            if flow.tracker.output.has_batch() {
                flow.pulse();
                if flow.tracker.output.backlog() > MAX_BACKLOG {
                    flow.flush();
                }
            }
        }
    }

    fn free_lanes(&mut self, has_ended: impl Fn(Task) -> bool) {
        for (number, lane) in self.lanes.iter_mut().enumerate() {
            if lane.task.take_if(|it| has_ended(*it)).is_some() {
                self.copied_words -= std::mem::take(&mut lane.stack).size();
                self.arena.ring(number).release(lane.next);
                self.arena.set(AT_OWNERS + number, 0);
            }
        }
    }

    /// Sees one of the kernel's records just before the tracker does.
    pub fn note(&mut self, tracker: &mut Tracker, record: &Record<'_>, time: u64) {
        match (record, &mut self.calls) {
            (
                &Record::Fork {
                    parent_tid, child, ..
                },
                Some(calls),
            ) if child.pid == child.tid => calls.fork(parent_tid, child, time),
            (&Record::Exit(task), calls) => {
                calls
                    .iter_mut()
                    .for_each(|it| it.end(&mut tracker.output, task.tid, time));
                self.free_lanes(|it| it.tid == task.tid);
                if task.pid == task.tid {
                    self.roll.leave(tracker, task.pid);
                }
            }
            (
                &Record::Comm {
                    task, exec: true, ..
                },
                calls,
            ) => {
                match calls {
                    Some(calls) => (calls.threads_of(Some(task.pid)).into_iter())
                        .for_each(|tid| calls.end(&mut tracker.output, tid, time)),
                    None => tracker.output.write(|writer| {
                        writer.metadata(clock::stamp(time, task.pid), metadata_id::EXEC, "")
                    }),
                }
                self.free_lanes(|it| it.pid == task.pid || it.tid == task.tid);
                self.roll.exec(tracker, task.pid);
            }
            _ => {}
        }
    }

    /// Has the library stop, and lets go of the threads that wait for room.
    pub fn stop(&self) {
        self.arena.set(AT_MODE, 0);
    }

    /// Ends the calls that still run, and enters in the totals what was not seen.
    pub fn close(&mut self, tracker: &mut Tracker, time: u64) {
        if let Some(calls) = &mut self.calls {
            (calls.threads_of(None).into_iter())
                .for_each(|tid| calls.end(&mut tracker.output, tid, time));
        }
        let unseen = self.roll.close(tracker, self.arena.get(AT_STRAYS));
        let totals = &mut tracker.accounts.totals;
        totals.shortfalls.extend(unseen);
        (totals.lost_in_program, totals.lost_bytes) =
            (self.arena.get(AT_LOST), self.arena.get(AT_LOST_BYTES));
    }
}

//! Allocations and calls, as a library in the program reports them: one more source of samples.
//!
//! Each thread writes to a lane of its own. The lanes are merged by time with one another and with
//! the kernel's records, so a message comes after the mappings that it needs and before its thread's exit.

mod arena;
mod calls;
mod cursor;
mod ledgers;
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
use cursor::Cursor;
use ledgers::Ledgers;
use message::Message;
use roll::Roll;
use stack_copy::StackCopy;

#[derive(Default)]
struct Lane {
    cursor: Cursor,
    task: Option<Task>,
    stack: StackCopy,
}

pub(crate) struct Preload {
    arena: Rc<Arena>,
    lanes: Vec<Lane>,
    fronts: BinaryHeap<Reverse<(u64, usize)>>,
    copied_words: usize,
    /// None if allocations are recorded.
    calls: Option<Calls>,
    roll: Roll,
    ledgers: Ledgers,
}

/// These take one thread's messages up to a time, and give back the first that is not for them.
impl Lane {
    #[inline(never)]
    fn take_calls(
        &mut self,
        ring: Ring<'_>,
        until: u64,
        flow: &mut Flow,
        fetcher: &mut Fetcher,
        (task, calls): (Task, &mut Calls),
    ) -> Option<Message> {
        let (mut turn, mut cursor) = (calls.turn(flow, fetcher, task), self.cursor);
        let rest = loop {
            match cursor.take(ring, flow, until) {
                Some(Message::Enter(entry)) => turn.enter(flow, fetcher, cursor.time, entry),
                Some(Message::Exit { function, sp }) => {
                    turn.exit(&mut flow.tracker.output, cursor.time, function, sp)
                }
                Some(Message::Stall(waited)) => turn.stall(waited),
                Some(Message::Throw) => turn.throw(),
                Some(Message::Gap) => turn.forget(&mut flow.tracker.output),
                rest => break rest,
            }
        };
        self.cursor = cursor;
        rest
    }

    #[inline(never)]
    fn take_blocks(
        &mut self,
        ring: Ring<'_>,
        until: u64,
        flow: &mut Flow,
        fetcher: &mut Fetcher,
        (task, copied_words): (Task, &mut usize),
    ) -> Option<Message> {
        loop {
            let message = self.cursor.take(ring, flow, until)?;
            let (stamp, output) = (
                clock::stamp(self.cursor.time, task.pid),
                &mut flow.tracker.output,
            );
            match message {
                Message::Patch { below_top, words } => self
                    .cursor
                    .copy_last(ring, self.stack.room(below_top, words, copied_words)),
                Message::Allocate {
                    block,
                    stack_bytes,
                    is_part,
                } => {
                    let mut registers = [[0; 8]; REGISTERS];
                    self.cursor.copy_last(ring, &mut registers);
                    let sample = self
                        .stack
                        .sample(task, block, &registers, stack_bytes, is_part);
                    fetcher.insist(flow, |tracker, give_up| {
                        tracker.offer(&sample, stamp, give_up)
                    });
                }
                Message::Free(address) => {
                    output.write(|writer| writer.allocation(stamp, task.tid, address, 0, &[]))
                }
                Message::Revive(address) => {
                    output.write(|writer| writer.undone_free(stamp, task.tid, address))
                }
                Message::Stall(_) | Message::Gap => {}
                rest => return Some(rest),
            }
        }
    }
}

impl Preload {
    /// Lets the library begin.
    pub fn new(arena: Rc<Arena>, settings: &Settings) -> Self {
        let is_trace = settings.preloaded() == Some(Subject::Calls);
        arena.set(AT_INTERVAL, settings.memory_interval.unwrap_or(0).into());
        arena.set(AT_CLOCK, clock::now());
        arena.set(
            AT_MODE,
            if is_trace { MODE_TRACE } else { MODE_HEAP } as u64,
        );
        Self {
            arena,
            lanes: Vec::new(),
            fronts: BinaryHeap::with_capacity(LANES),
            copied_words: 0,
            calls: is_trace.then(Calls::new),
            roll: Roll::default(),
            ledgers: Ledgers::default(),
        }
    }

    /// Finds what has been written. Call it after the batch of the kernel's records has begun.
    pub fn look(&mut self, tracker: &mut Tracker) {
        let used = self.arena.lanes_used().max(self.lanes.len());
        self.lanes.resize_with(used, Lane::default);
        for (number, Lane { cursor, .. }) in self.lanes.iter_mut().enumerate() {
            let ring = self.arena.ring(number);
            cursor.end = ring.head();
            if cursor.end.wrapping_sub(cursor.next) > ring.size() {
                tracker.accounts.totals.dropped_malformed += 1;
                cursor.next = cursor.end;
                ring.release(cursor.next);
            }
        }
        let now = clock::now();
        if self.arena.get(AT_MODE) != 0 {
            self.arena.set(AT_CLOCK, now);
        }
        self.fronts.clear();
        for (number, Lane { cursor, .. }) in self.lanes.iter_mut().enumerate() {
            cursor.looked = now;
            let front = cursor.front_time(self.arena.ring(number));
            self.fronts
                .extend(front.map(|time| Reverse((time, number))));
        }
    }

    /// Handles the messages up to `limit`.
    pub fn drain(&mut self, flow: &mut Flow, fetcher: &mut Fetcher, limit: u64) {
        while let Some(&Reverse((time, number))) = self.fronts.peek()
            && time <= limit
        {
            self.fronts.pop();
            let (lane, ring) = (&mut self.lanes[number], self.arena.ring(number));
            let until = self.fronts.peek().map_or(limit, |next| limit.min(next.0.0));
            let rest = match (lane.task, &mut self.calls) {
                (Some(task), Some(calls)) => {
                    lane.take_calls(ring, until, flow, fetcher, (task, calls))
                }
                (Some(task), None) => {
                    lane.take_blocks(ring, until, flow, fetcher, (task, &mut self.copied_words))
                }
                (None, _) => lane.cursor.take(ring, flow, until),
            };
            let front = lane.cursor.front_time(ring);
            match rest {
                Some(Message::Hello {
                    task,
                    has_own_malloc,
                }) => {
                    lane.task = Some(task);
                    self.roll.hello(task.pid, has_own_malloc);
                }
                Some(Message::Ledger(number)) => {
                    if let Some(task) = lane.task {
                        self.ledgers.assign(&self.arena, task.pid, number);
                    }
                }
                Some(_) => flow.tracker.accounts.totals.dropped_malformed += 1,
                None => {}
            }
            self.fronts
                .extend(front.map(|time| Reverse((time, number))));
        }
    }

    fn free_lanes(&mut self, has_ended: impl Fn(Task) -> bool) {
        for (number, lane) in self.lanes.iter_mut().enumerate() {
            if let Some(task) = lane.task.take_if(|it| has_ended(*it)) {
                self.copied_words -= std::mem::take(&mut lane.stack).size();
                self.arena.ring(number).release(lane.cursor.next);
                self.arena.disown(number, task.tid);
            }
        }
    }

    /// The program that one of the kernel's records ends, if it has a ledger to be [read](Self::read_ledger) first.
    pub fn ended_by(&self, tracker: &Tracker, record: &Record<'_>) -> Option<i32> {
        let pid = match *record {
            Record::Comm {
                task, exec: true, ..
            } => task.pid,
            Record::Exit(task) if tracker.processes.get(&task.pid)?.threads == Some(1) => task.pid,
            _ => return None,
        };
        self.ledgers.has(pid).then_some(pid)
    }

    /// Writes the blocks that were live in a program just before it ended at `time`.
    pub fn read_ledger(&mut self, flow: &mut Flow, fetcher: &mut Fetcher, pid: i32, time: u64) {
        self.ledgers
            .close(&self.arena, flow, fetcher, (pid, time.saturating_sub(1)));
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
            // The end of the last process with this id was lost.
            (&Record::Fork { child, .. }, None) if child.pid == child.tid => {
                self.ledgers.discard(&self.arena, child.pid)
            }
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
                    Some(calls) => calls.end_all(&mut tracker.output, Some(task.pid), time),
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
        self.arena.set(AT_CLOCK, 0);
    }

    /// Ends the calls that still run, and enters in the totals what was not seen.
    pub fn close(&mut self, flow: &mut Flow, fetcher: &mut Fetcher, time: u64) {
        for pid in self.ledgers.pids() {
            self.read_ledger(flow, fetcher, pid, time);
        }
        let tracker = &mut flow.tracker;
        if let Some(calls) = &mut self.calls {
            calls.end_all(&mut tracker.output, None, time);
        }
        let unseen = self.roll.close(tracker, self.arena.get(AT_STRAYS));
        let totals = &mut tracker.accounts.totals;
        totals.shortfalls.extend(unseen);
        (totals.lost_in_program, totals.lost_bytes) =
            (self.arena.get(AT_LOST), self.arena.get(AT_LOST_BYTES));
    }
}

//! Each thread writes to a lane of its own. The lanes are merged by time with one another and with
//! the kernel's records, so a message comes after the mappings that it needs and before its thread's exit.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::AsFd;
use std::rc::Rc;

use unspool_capture::Stamp;
use unspool_perf::record::{Task, Word};
use unspool_sys::preload::layout::*;

use super::arena::{Arena, Ring};
use super::coverage::Coverage;
use super::cursor::Cursor;
use super::message::Message;
use crate::engine::Engine;
use crate::error::Error;
use crate::sources::source::{Again, Inputs, MaybeSource, Source, Transition};
use crate::time;

/// What makes events of one library's messages.
pub(crate) trait Reports: 'static {
    /// The word that lets the library begin.
    const MODE: usize;

    /// Takes messages until there are no more, or one is not for it, which it gives back.
    fn take(&mut self, engine: &mut Engine, turn: &mut Turn<'_>) -> Option<Message>;

    fn observe(&mut self, engine: &mut Engine, task: Task, time: u64, step: Transition);

    /// The thread of this lane has gone.
    fn free_lane(&mut self, _lane: usize) {}

    /// Ends what is still open.
    fn drain(&mut self, engine: &mut Engine, time: u64);

    fn account(&mut self, _engine: &mut Engine) {}
}

/// One thread's messages, while nothing else comes between them.
pub(crate) struct Turn<'a> {
    pub task: Task,
    pub lane: usize,
    ring: Ring<'a>,
    cursor: Cursor,
    until: u64,
}

impl Turn<'_> {
    /// The next message and its time.
    #[inline(always)]
    pub fn next(&mut self, engine: &mut Engine) -> Option<(Message, u64)> {
        let message = self.cursor.take(self.ring, engine, self.until)?;
        Some((message, self.cursor.time))
    }

    /// Copies the last words of that message.
    #[inline(always)]
    pub fn copy_last(&self, words: &mut [Word]) {
        self.cursor.copy_last(self.ring, words);
    }
}

#[derive(Default)]
struct Lane {
    cursor: Cursor,
    task: Option<Task>,
}

struct Lanes<R> {
    reports: R,
    arena: Rc<Arena>,
    lanes: Vec<Lane>,
    fronts: BinaryHeap<Reverse<(u64, usize)>>,
    coverage: Coverage,
}

/// Maps the arena, and lets the library begin.
pub(crate) fn open<R: Reports>(
    inputs: &mut Inputs<'_>,
    engine: &mut Engine,
    reports: impl FnOnce(&Rc<Arena>) -> R,
) -> MaybeSource {
    let file = inputs.take("arena");
    let file =
        file.ok_or_else(|| Error("the program's library has been given no memory".into()))?;
    let arena = Rc::new(Arena::map(file.as_fd())?);
    let reports = reports(&arena);
    arena.set(AT_CLOCK, time::now());
    arena.set(AT_MODE, R::MODE as u64);
    engine.cx.producer = Some(Rc::clone(&arena) as _);
    engine.cx.pipeline.sinks.out.is_flooded = true;
    Ok(Some(Box::new(Lanes {
        reports,
        arena,
        lanes: Vec::new(),
        fronts: BinaryHeap::with_capacity(LANES),
        coverage: Coverage::default(),
    })))
}

impl<R: Reports> Lanes<R> {
    fn free_lanes(&mut self, has_ended: impl Fn(Task) -> bool) {
        for (number, lane) in self.lanes.iter_mut().enumerate() {
            if let Some(task) = lane.task.take_if(|it| has_ended(*it)) {
                self.reports.free_lane(number);
                self.arena.ring(number).release(lane.cursor.next);
                self.arena.disown(number, task.tid);
            }
        }
    }
}

impl<R: Reports> Source for Lanes<R> {
    /// Finds what has been written.
    fn begin_batch(&mut self, engine: &mut Engine) {
        let used = self.arena.lanes_used().max(self.lanes.len());
        self.lanes.resize_with(used, Lane::default);
        for (number, Lane { cursor, .. }) in self.lanes.iter_mut().enumerate() {
            let ring = self.arena.ring(number);
            cursor.end = ring.head();
            if cursor.end.wrapping_sub(cursor.next) > ring.size() {
                engine.totals().dropped_malformed += 1;
                cursor.next = cursor.end;
                ring.release(cursor.next);
            }
        }
        let now = time::now();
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

    fn run_until(&mut self, engine: &mut Engine, limit: u64) {
        while let Some(&Reverse((time, number))) = self.fronts.peek()
            && time <= limit
        {
            self.fronts.pop();
            let (lane, ring) = (&mut self.lanes[number], self.arena.ring(number));
            let until = self.fronts.peek().map_or(limit, |next| limit.min(next.0.0));
            let rest = match lane.task {
                Some(task) => {
                    let mut turn = Turn {
                        task,
                        lane: number,
                        ring,
                        cursor: lane.cursor,
                        until,
                    };
                    let rest = self.reports.take(engine, &mut turn);
                    lane.cursor = turn.cursor;
                    rest
                }
                None => lane.cursor.take(ring, engine, until),
            };
            match rest {
                Some(Message::Hello {
                    task,
                    has_own_malloc,
                }) => {
                    lane.task = Some(task);
                    self.coverage.hello(task.pid, has_own_malloc);
                }
                Some(_) => engine.totals().dropped_malformed += 1,
                None => {}
            }
            let front = lane.cursor.front_time(ring);
            self.fronts
                .extend(front.map(|time| Reverse((time, number))));
        }
    }

    fn observe(&mut self, engine: &mut Engine, task: Task, stamp: Stamp, step: Transition) {
        self.reports.observe(engine, task, stamp.time as u64, step);
        match step {
            Transition::Exit => {
                self.free_lanes(|it| it.tid == task.tid);
                if task.pid == task.tid {
                    self.coverage.leave(engine, task.pid);
                }
            }
            Transition::Exec => {
                self.free_lanes(|it| it.pid == task.pid || it.tid == task.tid);
                self.coverage.exec(engine, task.pid);
            }
            _ => {}
        }
    }

    /// Has the library stop, and lets go of the threads that wait for room.
    fn stop(&mut self, _: &mut Engine) -> Again {
        self.arena.set(AT_MODE, 0);
        self.arena.set(AT_CLOCK, 0);
        false
    }

    fn drain(&mut self, engine: &mut Engine, time: u64) -> Again {
        self.reports.drain(engine, time);
        let unseen = self.coverage.close(engine, self.arena.get(AT_STRAYS));
        engine.totals().shortfalls.extend(unseen);
        false
    }

    fn account(&mut self, engine: &mut Engine) {
        self.reports.account(engine);
        let totals = engine.totals();
        (totals.lost_in_program, totals.lost_bytes) =
            (self.arena.get(AT_LOST), self.arena.get(AT_LOST_BYTES));
    }
}

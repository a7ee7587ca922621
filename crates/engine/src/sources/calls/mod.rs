//! Calls of a program that was built to report them, as the library with its hooks passes them on.

mod nesting;
mod threads;

use unspool_capture::Subject;
use unspool_perf::record::Task;
use unspool_sys::preload::layout::MODE_TRACE;

use super::preload::{self, Message, Reports, Turn};
use super::source::{Inputs, MaybeSource, Transition};
use crate::engine::Engine;
use threads::Calls;

pub(super) fn open(inputs: &mut Inputs<'_>, engine: &mut Engine) -> MaybeSource {
    match inputs.description.settings.preloaded() {
        Some(Subject::Calls) => preload::open(inputs, engine, |_| Calls::new()),
        _ => Ok(None),
    }
}

impl Reports for Calls {
    const MODE: usize = MODE_TRACE;

    #[inline]
    fn take(&mut self, engine: &mut Engine, turn: &mut Turn<'_>) -> Option<Message> {
        let mut thread = self.resume(engine, turn.task);
        loop {
            match turn.next(engine)? {
                (Message::Enter(entry), time) => thread.enter(engine, time, entry),
                (Message::Exit { function, sp }, time) => thread.exit(engine, time, function, sp),
                (Message::Stall(waited), _) => thread.stall(waited),
                (Message::Throw, _) => thread.throw(),
                (Message::Gap, _) => thread.forget(engine),
                (rest, _) => return Some(rest),
            }
        }
    }

    fn observe(&mut self, engine: &mut Engine, task: Task, time: u64, step: Transition) {
        match step {
            Transition::Fork(parent) if task.pid == task.tid => self.fork(parent.tid, task, time),
            Transition::Exit => self.end(engine, task.tid, time),
            Transition::Exec => self.end_all(engine, Some(task.pid), time),
            _ => {}
        }
    }

    fn drain(&mut self, engine: &mut Engine, time: u64) {
        self.end_all(engine, None, time);
    }
}

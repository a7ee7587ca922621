//! The event of one wait.

use std::num::NonZero;

use unspool_capture::{Measure, StackEnd, Stamp, State, Waker};
use unspool_perf::record::{SampleRecord, Wait};

use super::awaited;
use crate::event::{Event, EventKind, Moment, RawStack, SampleValue, UserStack};

/// A wait has two parts, of which either or both may weigh nothing.
#[inline]
pub(super) fn event<'a>(stamp: Stamp, tid: i32, wait: &Wait, mut stack: RawStack<'a>) -> Event<'a> {
    let waker = wait.waker.map(|(pid, tid, name)| Waker { pid, tid, name });
    let parts = [
        (State::Blocked, wait.blocked, wait.since, wait.woken),
        (State::Runnable, wait.runnable, wait.woken, wait.arrived),
    ];
    let measures = parts.map(|(state, weight, start, end)| {
        let mut measure = Measure::default();
        measure.weight = Some(NonZero::new(weight)?);
        measure.ended_ago = (stamp.time as u64).saturating_sub(end);
        (measure.state, measure.length) = (state, NonZero::new(end.saturating_sub(start)));
        if state == State::Blocked {
            measure.waker = waker;
            awaited::describe(wait, &mut measure);
        }
        Some(measure)
    });
    if !stack.moment.is_in_user_mode() {
        stack.moment = match wait.is_first && stamp.pid != tid {
            true => Moment::Newborn,
            false => Moment::Parked,
        };
    }
    if wait.is_unseen && matches!(stack.user, UserStack::Missing(_)) {
        stack.user = UserStack::Missing(StackEnd::WaitNotSeen);
    }
    let kind = EventKind::Sample(SampleValue::Measures(measures), stack);
    Event { stamp, tid, kind }
}

/// A thread that has given up its id has ended, so no more time is part of its life.
#[inline]
pub(super) fn of_ended_thread<'a>(sample: &SampleRecord<'_>, stamp: Stamp) -> Option<Event<'a>> {
    let nothing = RawStack::of_user(UserStack::Missing(StackEnd::NoUserStack), Moment::InKernel);
    let nobody = Stamp { pid: -1, ..stamp };
    (sample.task.tid < 0).then(|| event(nobody, -1, &Wait::default(), nothing))
}

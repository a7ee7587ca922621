//! The end of a wait: weighing it, and sending its stack if it weighs anything.

use std::io;
use std::os::fd::OwnedFd;

use super::thread_states::{
    ENTRY, NEWBORN, TASK_EXIT_STATE, ThreadStates, entry, is_recorded, note, word,
};
use crate::asm::{CONTEXT, Code, Compare, Hook, RESULT, Value, helper, variables};
use crate::hints::{BEGAN, ENDED};
use crate::payload::fact;
use crate::stacks::kernel::{IS_EXITING, TASK_FLAGS};
use crate::stacks::state::{OF_WAITS, TASK};
use crate::stacks::thinning::{Budget, level};
use crate::stacks::{Outlet, add_user_side, record, shared};

variables! { OF_WAITS;
    pub SINCE,
    pub WOKEN,
    pub NOW,
    pub BLOCKED,
    pub RUNNABLE,
    /// When the waker came, or 0.
    pub CALLED,
}

/// Four samples a period, and a wait of 128 periods is always one.
fn budget(period: u64) -> Budget {
    Budget {
        window: 256 * period,
        samples: 1024,
        highest_level: 7,
    }
}

/// Cuts the wait to the recording, and divides it into [`BLOCKED`] and [`RUNNABLE`].
pub fn measure(code: &mut Code) {
    code.raise(SINCE, shared(BEGAN));
    code.when(shared(ENDED).differs(0), |code| {
        code.lower(NOW, shared(ENDED))
    });
    code.lower(SINCE, NOW);
    code.raise(WOKEN, SINCE);
    code.lower(WOKEN, NOW);
    code.set(BLOCKED, WOKEN - SINCE);
    code.set(RUNNABLE, NOW - WOKEN);
}

/// Sends the wait as it has been weighed, with its stacks.
pub fn send(code: &mut Code, has_kernel_frames: bool) {
    record::begin(code);
    code.set(fact::BLOCKED, BLOCKED);
    code.set(fact::RUNNABLE, RUNNABLE);
    code.set(fact::WOKEN, WOKEN);
    code.set(fact::ARRIVED, NOW);
    code.set(fact::IS_FIRST_WAIT, entry(word::STATE) & NEWBORN);
    code.when(CALLED.equals(WOKEN), |code| {
        for index in 0..3 {
            code.set(fact::WAKER.after(index), entry(word::WAKER + index as i16));
        }
    });
    if has_kernel_frames {
        record::add_kernel_frames(code);
    }
    let is_exiting = (Value::from(TASK).field(TASK_FLAGS) & IS_EXITING).differs(0);
    code.when(!is_exiting, |code| {
        code.call(("add_user_side", &add_user_side))
    });
    record::send_last(code);
}

/// A part that is shorter than the period is sampled each time that such parts add up to one, and
/// then weighs a period.
fn weigh(code: &mut Code, period: u64) {
    for (part, credit) in [BLOCKED, RUNNABLE].into_iter().zip(word::CREDITS) {
        code.when((part >> level()).below(period), |code| {
            note(code, credit, (part >> level()) + entry(credit));
            code.set(part, 0);
            code.when(entry(credit).at_least(period), |code| {
                note(code, credit, entry(credit) - period);
                code.set(part, Value::from(period) << level());
            });
        });
    }
}

pub fn load(thread_states: &ThreadStates, outlet: &Outlet, hook: Hook) -> io::Result<OwnedFd> {
    let (options, states) = (thread_states.options, outlet.states()?);
    let mut main = Code::new(hook);
    let code = &mut main;
    if hook == Hook::RawTracepoint {
        let has_switched = Value::from(CONTEXT).word(0) & 0xff;
        code.finish_if(has_switched.equals(0), 0);
    }
    helper!(code, CurrentTask);
    thread_states.open(code, false);
    // Its life is over, and its id is gone or another thread's.
    code.finish_if(Value::from(TASK).field(TASK_EXIT_STATE).differs(0), 0);
    outlet.enter(code, &states);
    code.set(CALLED, entry(word::WOKEN));
    note(code, word::WOKEN, 0);
    // If it left a CPU that had no events yet, its wait must not pass for a run.
    note(code, word::ARRIVED, 0);
    // A scan may be about to claim the same wait.
    code.take(Value::from(ENTRY) + 8 * word::SINCE as u64);
    code.finish_if(RESULT.equals(0) | shared(BEGAN).equals(0), 0);
    code.set(SINCE, RESULT);
    helper!(code, Time);
    code.set(NOW, RESULT);
    note(code, word::ARRIVED, RESULT);
    code.set(WOKEN, CALLED);
    let is_unexplained = CALLED.equals(0) & entry(word::STATE).within(1, NEWBORN);
    code.when(is_unexplained, |code| code.set(WOKEN, NOW));

    budget(options.period).relax(code, NOW);
    measure(code);
    weigh(code, options.period);
    code.finish_if((BLOCKED | RUNNABLE).equals(0) | !is_recorded(), 0);
    budget(options.period).spend(code);
    send(code, options.kernel);
    main.load("unspool_arrive")
}

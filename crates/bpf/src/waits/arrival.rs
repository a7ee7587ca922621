//! The end of a wait: weighing it, and sending its stack if it weighs anything.

use std::io;
use std::os::fd::OwnedFd;

use crate::asm::{Assembler, CONTEXT, Compare, Hook, RESULT, Size, Value, helper, variables};
use crate::hints::{BEGAN, ENDED, RuntimeSet};
use crate::kernel::{CALL_PLACE, FUTEX_CALL, IS_EXITING, TASK, TASK_FLAGS, of_task, register};
use crate::options::Setting;
use crate::payload::{NEWBORN, fact};
use crate::stacks::maps::PayloadMaps;
use crate::stacks::memory::read_user;
use crate::stacks::record;
use crate::stacks::state::shared;
use crate::stacks::thinning::{Budget, level};
use crate::stacks::user::add_user_side;
use crate::thread_states::{ENTRY, TASK_EXIT_STATE, ThreadStates, entry, is_recorded, note, word};

variables! {
    pub SINCE,
    pub WOKEN,
    pub NOW,
    pub BLOCKED,
    pub RUNNABLE,
    /// When the waker came, or 0.
    pub CALLED,
}

/// Where a `pthread_mutex_t` of glibc has the id of its owner.
const MUTEX_OWNER: u64 = 8;

/// Four samples a period, and a wait of 128 periods is always one.
fn budget(period: Value) -> Budget {
    Budget {
        window: period * 256,
        samples: 1024,
        highest_level: 7,
    }
}

/// Cuts the wait to the recording, and divides it into [`BLOCKED`] and [`RUNNABLE`].
pub fn measure(code: &mut Assembler) {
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
pub fn send(code: &mut Assembler, thread_states: &ThreadStates, payload_maps: &PayloadMaps) {
    record::begin(code);
    code.set(fact::BLOCKED, BLOCKED);
    code.set(fact::RUNNABLE, RUNNABLE);
    code.set(fact::WOKEN, WOKEN);
    code.set(fact::ARRIVED, NOW);
    code.set(fact::SINCE, SINCE);
    code.set(fact::STATE, entry(word::STATE));
    helper!(code, TaskRegisters, TASK);
    // On aarch64 the number has only 32 bits, and the verifier refuses a wider read.
    code.set(fact::CALL, RESULT.load(Size::U32, 8 * CALL_PLACE));
    code.when(CALLED.equals(WOKEN), |code| {
        for index in 0..3 {
            code.set(fact::WAKER.after(index), entry(word::WAKER + index as i16));
        }
        code.set(fact::FIRST_WAKER, entry(word::FIRST_WAKER));
        code.set(fact::FIRST_WOKEN, entry(word::FIRST_WAKER + 1));
    });
    code.when(
        thread_states.settings.has(Setting::Kernel),
        record::add_kernel_frames,
    );
    let is_exiting = (of_task(TASK_FLAGS) & IS_EXITING).differs(0);
    code.when(!is_exiting, |code| {
        add_user_side(
            code,
            &thread_states.namespace,
            &payload_maps.probes,
            RuntimeSet::MAX,
        )
    });
    // After a wait the mutex has another owner, so only a scan's is of use.
    if code.may_sleep() {
        let is_futex = (fact::CALL << 32).equals(FUTEX_CALL << 32);
        code.when(is_futex & fact::WORD.equals(8), |code| {
            let mutex = fact::REGISTERS.after(register::ARGUMENTS[0]);
            read_user(code, fact::OWNER.address(), 4.into(), mutex + MUTEX_OWNER);
        });
    }
    record::send_last(code);
}

/// Parts that are shorter than the period are laid end to end. Each period of that has one random point, and the part
/// that it falls in weighs a period. Points at equal distances would keep in step with a program that repeats itself.
fn weigh(code: &mut Assembler, period: impl Fn() -> Value) {
    variables! { POINT, END, }
    for (part, credit) in [BLOCKED, RUNNABLE].into_iter().zip(word::CREDITS) {
        code.when((part >> level()).below(period()), |code| {
            let start = || (entry(credit) << 32) >> 32;
            code.set(POINT, entry(credit) >> 32);
            code.set(END, (part >> level()) + start());
            code.set(part, 0);
            code.when(POINT.within(start(), END), |code| {
                code.set(part, period() << level())
            });
            code.when(END.at_least(period()), |code| {
                code.set(END, END - period());
                helper!(code, Random);
                code.set(POINT, (((RESULT << 32) >> 32) * period()) >> 32);
                code.when(POINT.below(END), |code| {
                    code.set(part, (period() << level()) + part)
                });
            });
            note(code, credit, (POINT << 32) | END);
        });
    }
}

pub fn load(
    thread_states: &ThreadStates,
    payload_maps: &PayloadMaps,
    hook: Hook,
) -> io::Result<OwnedFd> {
    let (budget, states) = (
        budget(thread_states.period()),
        payload_maps.states(payload_maps.cpus)?,
    );
    let mut main = Assembler::new(hook);
    let code = &mut main;
    if hook == Hook::RawTracepoint {
        let has_switched = Value::from(CONTEXT).word(0) & 0xff;
        code.finish_if(has_switched.equals(0), 0);
    }
    helper!(code, CurrentTask);
    thread_states.open(code, false);
    // Its life is over, and its id is gone or another thread's.
    code.finish_if(of_task(TASK_EXIT_STATE).differs(0), 0);
    payload_maps.enter(code, &states);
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
    code.when(CALLED.differs(0), |code| note(code, word::RESUMED, NOW));
    code.set(WOKEN, CALLED);
    let is_unexplained = CALLED.equals(0) & entry(word::STATE).within(1, NEWBORN);
    code.when(is_unexplained, |code| code.set(WOKEN, NOW));

    budget.relax(code, NOW);
    measure(code);
    weigh(code, || thread_states.period());
    code.finish_if((BLOCKED | RUNNABLE).equals(0) | !is_recorded(), 0);
    budget.spend(code);
    send(code, thread_states, payload_maps);
    main.load("unspool_arrive")
}

//! What is kept for each thread, and the small programs that keep it.

use std::io;
use std::os::fd::OwnedFd;

use unspool_sys::bpf::Array;

use crate::asm::{
    Assembler, CONTEXT, Compare, Condition, Field, FieldKind, Hook, Kept, RESULT, Size, Types,
    Value, helper,
};
use crate::ids::Namespace;
use crate::kernel::{CALL_PLACE, IS_ARM, TASK, task_field};
use crate::options::{OptionsMap, Setting};
use crate::payload::{NEWBORN, fact};

/// The entry of [`TASK`].
pub const ENTRY: Kept = Kept(6);
const OTHER: Kept = Kept(3);

/// The words of an entry.
pub mod word {
    /// When the thread left its CPU, or 0 if no wait is open.
    pub const SINCE: i16 = 0;
    pub const WOKEN: i16 = 1;
    /// The task's state as it left, which is 0 unless it sleeps, or else `NEWBORN`.
    pub const STATE: i16 = 2;
    /// Tells the program that the thread ran when it was last known to be recorded, or is 0.
    pub const STAMP: i16 = 3;
    /// For each part of a wait, how much of a period has passed, and above that the point in it that is sampled.
    pub const CREDITS: [i16; 2] = [4, 5];
    /// Since when it has run without that being in its debt, or 0.
    pub const ARRIVED: i16 = 6;
    /// Its time on a CPU, less what its ticks have weighed.
    pub const DEBT: i16 = 7;
    /// The waker's numbers, and then its name.
    pub const WAKER: i16 = 8;
    /// When it last got a CPU after being woken.
    pub const RESUMED: i16 = 11;
    /// The numbers of the first waker in a relay, and when that woke the next.
    pub const FIRST_WAKER: i16 = 12;
    pub const COUNT: u32 = 14;
}

pub const TASK_STATE: Field = task_field("__state", FieldKind::U32);
/// 0 until the task is a zombie or dead. The kernel may run it a little longer.
pub const TASK_EXIT_STATE: Field = task_field("exit_state", FieldKind::U32);
const TASK_EXECS: Field = task_field("self_exec_id", FieldKind::U64);
const TASK_KERNEL_STACK: Field = task_field("stack", FieldKind::Pointer);
const LONG_AGO: u64 = 1;
/// A debt within this many periods is chance, which gives a short thread its share.
const SLACK_PERIODS: u64 = 3;

pub fn entry(word: i16) -> Value {
    Value::from(ENTRY).word(word)
}

pub fn note(code: &mut Assembler, word: i16, value: impl Into<Value>) {
    code.store(Size::U64, ENTRY.into(), 8 * word, value);
}

fn stamp_of(task: impl Into<Value>) -> Value {
    task.into().field(TASK_EXECS) + 1
}

/// The kernel stops recording a task only at an exec.
pub fn is_recorded() -> Condition {
    entry(word::STAMP).equals(stamp_of(TASK))
}

/// The entries of all threads.
#[derive(Debug)]
pub struct ThreadStates {
    entries: Array,
    pub namespace: Namespace,
    pub settings: OptionsMap,
}

impl ThreadStates {
    /// One with no entry yet.
    pub fn new() -> io::Result<Self> {
        let types = Types::of_key_and_words(word::COUNT);
        Ok(Self {
            entries: Array::of_tasks(&types, 8 * word::COUNT as usize)?,
            namespace: Namespace::own()?,
            settings: OptionsMap::new()?,
        })
    }

    pub fn period(&self) -> Value {
        self.settings.get(Setting::WaitPeriod)
    }

    /// Keeps the weights of the [`TASK`]'s ticks near its true time on a CPU, or leaves the program.
    ///
    /// A clock misses the scheduler's own time, and short runs that its interrupt has itself started.
    /// It would also count the part of a switch that is in a wait. Only ticks soon after a switch make
    /// up for that, or a long run would be charged with the short ones before it.
    pub fn weigh_tick(&self, code: &mut Assembler) {
        let periods = |count: u64| self.period() * count;
        self.look_up(code, TASK, false);
        code.when(RESULT.differs(0), |code| {
            code.keep(ENTRY, RESULT);
            let is_timed = entry(word::ARRIVED).differs(0);
            code.when(is_timed.clone(), |code| {
                helper!(code, Time);
                code.set(fact::WEIGHT, RESULT - entry(word::ARRIVED));
                Self::end_run(code, RESULT);
                note(code, word::ARRIVED, RESULT);
            });
            code.when(is_timed | entry(word::SINCE).above(LONG_AGO), |code| {
                let is_short = || Value::from(fact::WEIGHT).below(self.period() >> 2);
                let is_period = !is_short() & Value::from(fact::WEIGHT).below(periods(3) >> 1);
                code.when(is_period, |code| code.set(fact::WEIGHT, self.period()));
                code.when(is_short(), |code| self.settle_debt(code));
                note(code, word::DEBT, entry(word::DEBT) - fact::WEIGHT);
            });
        });
    }

    fn settle_debt(&self, code: &mut Assembler) {
        let periods = |count: u64| self.period() * count;
        // This is never negative, unlike the debt.
        code.set_result(entry(word::DEBT) + periods(SLACK_PERIODS + 1));
        code.finish_if(RESULT.below(periods(2)), 0);
        code.set(fact::WEIGHT, self.period());
        code.when(RESULT.above(periods(2 * SLACK_PERIODS)), |code| {
            code.set(
                fact::WEIGHT,
                ((RESULT - periods(2 * SLACK_PERIODS)) >> 2) + self.period(),
            );
        });
    }

    fn end_run(code: &mut Assembler, now: Value) {
        note(
            code,
            word::DEBT,
            entry(word::DEBT) + now - entry(word::ARRIVED),
        );
    }

    fn look_up(&self, code: &mut Assembler, task: impl Into<Value>, creates: bool) {
        let (entries, task) = (Value::map(&self.entries), task.into());
        helper!(code, TaskStorage, entries, task, 0, u64::from(creates));
    }

    /// Makes the [`RESULT`] the [`TASK`] and finds its entry, or leaves the program.
    pub fn open(&self, code: &mut Assembler, creates: bool) {
        code.keep(TASK, RESULT);
        self.look_up(code, RESULT, creates);
        code.finish_if(RESULT.equals(0), 0);
        code.keep(ENTRY, RESULT);
    }

    fn begin_wait(code: &mut Assembler, time: impl Into<Value>) {
        note(code, word::STATE, Value::from(TASK).field(TASK_STATE));
        note(code, word::STAMP, stamp_of(TASK));
        note(code, word::SINCE, time);
    }

    /// Entries are made only where no lock of the scheduler is held. Random points give a short
    /// thread its share.
    fn create(&self, code: &mut Assembler) {
        self.open(code, true);
        code.finish_if(entry(word::STAMP).differs(0), 0);
        for credit in word::CREDITS {
            helper!(code, Random);
            note(
                code,
                credit,
                (((RESULT & u64::from(u32::MAX)) * self.period()) >> 32) << 32,
            );
        }
    }

    pub fn on_departure(&self) -> io::Result<OwnedFd> {
        let mut code = Assembler::new(Hook::PerfEvent);
        helper!(code, CurrentTask);
        self.open(&mut code, false);
        helper!(code, Time);
        Self::begin_wait(&mut code, RESULT);
        code.when(entry(word::ARRIVED).differs(0), |code| {
            Self::end_run(code, RESULT);
            note(code, word::ARRIVED, 0);
        });
        code.load("unspool_depart")
    }

    /// A new task waits for its first turn.
    pub fn on_birth(&self, tracepoint: u32) -> io::Result<OwnedFd> {
        let mut code = Assembler::new(Hook::TypedTracepoint(tracepoint));
        helper!(code, CurrentTask);
        self.open(&mut code, false);
        code.keep(OTHER, entry(word::STAMP));
        code.set_result(Value::from(CONTEXT).word(0));
        self.create(&mut code);
        let parent = Value::from(OTHER);
        code.finish_if(parent.clone().equals(0), 0);
        let is_confined = self.settings.has(Setting::Confined);
        code.finish_if(is_confined & parent.differs(stamp_of(TASK)), 0);
        helper!(code, Time);
        Self::begin_wait(&mut code, RESULT);
        note(&mut code, word::STATE, NEWBORN);
        code.load("unspool_birth")
    }

    /// Gives each task an entry, and perhaps a wait that began before the recording.
    pub fn marker(&self, iterator: u32, begins_waits: bool) -> io::Result<OwnedFd> {
        let mut code = Assembler::new(Hook::Iterator(iterator));
        self.namespace.learn(&mut code, OTHER.address());
        code.set_result(Value::from(CONTEXT).word(1));
        code.finish_if(RESULT.equals(0), 0);
        self.create(&mut code);
        if begins_waits {
            Self::begin_wait(&mut code, LONG_AGO);
        }
        code.load("unspool_mark")
    }

    pub fn on_waking(&self, tracepoint: u32) -> io::Result<OwnedFd> {
        let mut main = Assembler::new(Hook::TypedTracepoint(tracepoint));
        let code = &mut main;
        code.set_result(Value::from(CONTEXT).word(0));
        self.open(code, false);
        helper!(code, Time);
        note(code, word::WOKEN, RESULT);

        // An interrupt is not the doing of the task that it happens to meet. It has a stack of its
        // own, except on x86 when it meets a user's code.
        note(code, word::WAKER, CONTEXT);
        helper!(code, CurrentTask);
        code.keep(TASK, RESULT);
        note(code, word::WAKER + 1, RESULT.field(TASK_KERNEL_STACK));
        code.set_result(entry(word::WAKER) - entry(word::WAKER + 1));
        note(code, word::WAKER, 0);
        code.finish_if(RESULT.at_least(kernel_stack_size()), 0);
        if !IS_ARM {
            helper!(code, TaskRegisters, TASK);
            code.finish_if(RESULT.word(CALL_PLACE).equals(u64::MAX), 0);
        }
        code.when(self.settings.has(Setting::Confined), |code| {
            self.look_up(code, TASK, false);
            code.finish_if(RESULT.equals(0), 0);
            code.finish_if(RESULT.word(word::STAMP).differs(stamp_of(TASK)), 0);
        });
        let waker = || Value::from(ENTRY) + 8 * word::WAKER as u64;
        self.namespace.store_ids(code, waker(), TASK.into());
        helper!(code, CurrentName, waker() + 8, 16);
        self.note_relay(code);
        main.load("unspool_waking")
    }

    /// A crowd at a lock wake one another in turn, so fast that only some of their waits are sampled. Each
    /// of those therefore says who began the relay. The [`TASK`] is the waker.
    fn note_relay(&self, code: &mut Assembler) {
        note(code, word::FIRST_WAKER, entry(word::WAKER));
        note(code, word::FIRST_WAKER + 1, entry(word::WOKEN));
        self.look_up(code, TASK, false);
        code.finish_if(RESULT.equals(0), 0);
        let has_run = entry(word::WOKEN) - RESULT.word(word::RESUMED);
        code.finish_if(
            RESULT.word(word::WAKER).equals(0) | has_run.above(self.period() >> 2),
            0,
        );
        for word in [word::FIRST_WAKER, word::FIRST_WAKER + 1] {
            note(code, word, RESULT.word(word));
        }
    }
}

fn kernel_stack_size() -> u64 {
    (16 << 10).max(unspool_sys::runtime::page_size() as u64)
}

//! The program at probes. It only says where a thread is, and the engine pairs the starts of calls with their ends.

use std::io;
use std::os::fd::OwnedFd;

use unspool_sys::bpf::Array;

use crate::asm::{Assembler, CONTEXT, Compare, Hook, RESULT, Size, Value, helper, variables};
use crate::collector::Collector;
use crate::hints::RuntimeSet;
use crate::kernel::{IS_ARM, TASK, register, register_places};
use crate::payload::fact;
use crate::stacks::record;
use crate::stacks::user::add_user_side;

/// Bits of a cookie. The code is Go's.
pub const IN_GO: u64 = 1 << 8;
/// The probe is in an allocator, so its hits have [values](Hit::values).
pub const OF_HEAP: u64 = 1 << 9;
/// It sends a whole [payload](crate::payload) in place of a hit.
pub const WITH_STACK: u64 = 1 << 10;
/// The function that begins here leaves its result where its first argument points.
pub const STORES: u64 = 1 << 11;

/// This program can be preempted, so it locks its state: that of its CPU, or else a spare one of so many, in so many tries.
const SPARE_STATES: u64 = 8;
const TRIES: u64 = 3;
/// The threads that can be in a function that [`STORES`] at once, if their ids fall well.
const STORERS: u64 = 4096;
/// Its record has this in place of a payload's flags.
const FLAGS: u32 = 2;
/// Where a goroutine's record has the top of its stack, and the three words among which its status and its number are.
const STACK_TOP: u64 = 8;
const AROUND_STATUS: u64 = 144;
/// The status of one that runs, and the bit that the collector may add.
const RUNNING: u64 = 2;
const SCANNED: u64 = 0x1000;

/// The words of a record. Only those of Go's code go on after the return address.
const COOKIE: i16 = 1;
const PC: i16 = 2;
const SP: i16 = 3;
const RETURN_ADDRESS: i16 = 4;
const GOROUTINE: i16 = 5;
const TOP: i16 = 6;
const STATUS: i16 = 7;
const WORDS: u64 = 10;
/// Those of an allocator go on with their values instead.
const VALUES: i16 = 5;

/// A thread has reached a probe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hit {
    /// What the probe was placed with.
    pub cookie: u64,
    /// Its address.
    pub pc: u64,
    /// The stack pointer. In Go's code it counts from the top of the stack, which may move.
    pub depth: u64,
    /// What a return from here would go to.
    pub return_address: u64,
    /// The address of the goroutine's record, or 0.
    pub goroutine: u64,
    /// That goroutine's number, or 0.
    pub task: u32,
    /// What a return from here would give, the first two arguments, and what has been [stored](STORES).
    pub values: [u64; 4],
}

impl Hit {
    /// None unless the raw data of a record is one.
    #[inline]
    pub fn decode(raw: &[u8]) -> Option<Self> {
        let words = raw.strip_prefix(&FLAGS.to_ne_bytes())?.as_chunks().0;
        let word = |at: i16| {
            words
                .get(at as usize - 1)
                .map_or(0, |it| u64::from_ne_bytes(*it))
        };
        let hit = Self {
            cookie: word(COOKIE),
            pc: word(PC),
            depth: word(SP),
            return_address: word(RETURN_ADDRESS),
            ..Self::default()
        };
        if hit.cookie & OF_HEAP != 0 {
            let values = [0, 1, 2, 3].map(|it| word(VALUES + it));
            return Some(Self { values, ..hit });
        }
        // The number follows the status, which is a word later in Go 1.23 and 1.24.
        let status = [STATUS, STATUS + 1]
            .into_iter()
            .find(|&it| word(it) & !SCANNED == RUNNING);
        Some(Self {
            depth: word(SP).wrapping_sub(word(TOP)),
            goroutine: word(GOROUTINE),
            task: status.map_or(0, |it| word(it + 1) as u32 & i32::MAX as u32),
            ..hit
        })
    }
}

fn word(number: i16) -> Value {
    Assembler::scratch(WORDS).word(number)
}

fn put(code: &mut Assembler, word: i16, value: impl Into<Value>) {
    code.store(Size::U64, Assembler::scratch(WORDS), 8 * word, value)
}

fn read(code: &mut Assembler, word: i16, words: u64, from: Value) {
    let to = Assembler::scratch(WORDS) + 8 * word as u64;
    helper!(code, ReadUser, to, 8 * words, from)
}

fn register(number: usize) -> Value {
    Value::from(CONTEXT).word(register_places()[number])
}

/// Sends so many words of the record.
fn send(code: &mut Assembler, collector: &Collector, words: u64) {
    const THIS_CPU: u64 = u32::MAX as u64;
    let (outputs, data) = (
        Value::map(&collector.payload_maps.outputs),
        Assembler::scratch(WORDS) + 4,
    );
    helper!(
        code,
        PerfEventOutput,
        CONTEXT,
        outputs,
        THIS_CPU,
        data,
        8 * words - 4
    );
}

/// What the probes in allocators need.
struct HeapMaps {
    states: Array,
    locks: Array,
    /// For each thread, its stack pointer and its first argument at the last function that [`STORES`].
    storers: Array,
    state_count: u64,
}

impl HeapMaps {
    fn new(collector: &Collector) -> io::Result<Self> {
        let count = collector.payload_maps.cpus + SPARE_STATES as usize;
        Ok(Self {
            states: collector.payload_maps.states(count)?,
            locks: Array::new(8 * count.next_power_of_two(), 1, 0)?,
            storers: Array::new(16 * STORERS as usize, 1, 0)?,
            state_count: count as u64,
        })
    }

    fn lock(&self, number: Value) -> Value {
        Value::contents(&self.locks) + (number & (self.state_count.next_power_of_two() - 1)) * 8
    }

    /// Makes the thread's words of `storers` the [`RESULT`].
    fn find_storer(&self, code: &mut Assembler) {
        helper!(code, PidAndTid);
        code.set_result(Value::contents(&self.storers) + (RESULT & (STORERS - 1)) * 16);
    }

    /// Sends a payload and leaves the program, unless no state is free.
    fn send_stack(&self, code: &mut Assembler, collector: &Collector) {
        variables! { NUMBER, }
        let (number, is_busy, maps) = (VALUES, VALUES + 1, &collector.payload_maps);
        let try_lock = |code: &mut Assembler, which: Value| {
            put(code, number, which);
            code.exchange(self.lock(word(number)), 1);
            put(code, is_busy, RESULT);
        };
        helper!(code, Cpu);
        try_lock(code, RESULT);
        for _ in 0..TRIES {
            code.when(word(is_busy).differs(0), |code| {
                helper!(code, Random);
                try_lock(code, (RESULT & (SPARE_STATES - 1)) + maps.cpus as u64);
            });
        }
        code.when(word(is_busy).equals(0), |code| {
            maps.enter_with(code, &self.states, word(number));
            code.set(NUMBER, word(number));
            record::begin(code);
            code.set(fact::COOKIE, word(COOKIE));
            helper!(code, Time);
            code.set(fact::SINCE, RESULT);
            helper!(code, CurrentTask);
            code.keep(TASK, RESULT);
            add_user_side(
                code,
                &collector.thread_states.namespace,
                &maps.probes,
                RuntimeSet::MAX,
            );
            record::send_last(code);
            code.take(self.lock(NUMBER.into()));
            code.finish(0);
        });
    }

    fn send(&self, code: &mut Assembler, collector: &Collector) {
        let [first, second, _] = register::ARGUMENTS;
        code.when((word(COOKIE) & STORES).differs(0), |code| {
            self.find_storer(code);
            code.store(Size::U64, RESULT, 0, register(register::SP));
            code.store(Size::U64, RESULT, 8, register(first));
        });
        code.when((word(COOKIE) & WITH_STACK).differs(0), |code| {
            self.send_stack(code, collector)
        });
        for (at, number) in (VALUES..).zip([register::RESULT, first, second]) {
            put(code, at, register(number));
        }
        put(code, VALUES + 3, 0);
        self.find_storer(code);
        code.when(RESULT.word(0).equals(word(SP)), |code| {
            read(code, VALUES + 3, 1, RESULT.word(1))
        });
        send(code, collector, VALUES as u64 + 4);
        code.finish(0);
    }
}

/// Loads a program that sends its hits through the rings of `collector`. It takes longer to load if it is `for_heap` too.
pub fn load(collector: &Collector, for_heap: bool) -> io::Result<OwnedFd> {
    let mut main = Assembler::new(Hook::Uprobes);
    let (code, heap) = (
        &mut main,
        for_heap.then(|| HeapMaps::new(collector)).transpose()?,
    );
    code.store(Size::U32, Assembler::scratch(WORDS), 4, u64::from(FLAGS));
    helper!(code, Cookie, CONTEXT);
    put(code, COOKIE, RESULT);
    put(code, PC, register(register::PC));
    put(code, SP, register(register::SP));
    match IS_ARM {
        true => put(code, RETURN_ADDRESS, register(register::ARM_LINK)),
        false => read(code, RETURN_ADDRESS, 1, register(register::SP)),
    }
    if let Some(heap) = &heap {
        code.when((word(COOKIE) & OF_HEAP).differs(0), |code| {
            heap.send(code, collector)
        });
    }
    code.when((word(COOKIE) & IN_GO).equals(0), |code| {
        send(code, collector, GOROUTINE as u64);
        code.finish(0);
    });
    put(code, GOROUTINE, register(register::GOROUTINE));
    read(code, TOP, 1, register(register::GOROUTINE) + STACK_TOP);
    read(
        code,
        STATUS,
        3,
        register(register::GOROUTINE) + AROUND_STATUS,
    );
    send(code, collector, WORDS);
    main.load("unspool_hits")
}

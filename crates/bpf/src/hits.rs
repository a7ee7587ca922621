//! The program at the probes of spans. It only says where a thread is, and the engine pairs starts with ends.

use std::io;
use std::os::fd::OwnedFd;

use crate::asm::{Assembler, CONTEXT, Compare, Hook, RESULT, Size, Value, helper};
use crate::collector::Collector;
use crate::kernel::{IS_ARM, register, register_places};

/// The bit of a cookie that says that the code is Go's.
pub const IN_GO: u64 = 1 << 8;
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
        // The number follows the status, which is a word later in Go 1.23 and 1.24.
        let status = [STATUS, STATUS + 1]
            .into_iter()
            .find(|&it| word(it) & !SCANNED == RUNNING);
        Some(Self {
            cookie: word(COOKIE),
            pc: word(PC),
            depth: word(SP).wrapping_sub(word(TOP)),
            return_address: word(RETURN_ADDRESS),
            goroutine: word(GOROUTINE),
            task: status.map_or(0, |it| word(it + 1) as u32 & i32::MAX as u32),
        })
    }
}

/// Loads a program that sends its hits through the rings of `collector`.
pub fn load(collector: &Collector) -> io::Result<OwnedFd> {
    const THIS_CPU: u64 = u32::MAX as u64;
    let (mut main, places) = (Assembler::new(Hook::Uprobes), register_places());
    let (code, record) = (&mut main, || Assembler::scratch(WORDS));
    let register = |number: usize| Value::from(CONTEXT).word(places[number]);
    let put = |code: &mut Assembler, word: i16, value: Value| {
        code.store(Size::U64, record(), 8 * word, value)
    };
    let read = |code: &mut Assembler, word: i16, words: u64, from: Value| {
        helper!(code, ReadUser, record() + 8 * word as u64, 8 * words, from)
    };
    let send = |code: &mut Assembler, words: u64| {
        let outputs = Value::map(&collector.payload_maps.outputs);
        helper!(
            code,
            PerfEventOutput,
            CONTEXT,
            outputs,
            THIS_CPU,
            record() + 4,
            8 * words - 4
        );
    };
    code.store(Size::U32, record(), 4, u64::from(FLAGS));
    helper!(code, Cookie, CONTEXT);
    put(code, COOKIE, RESULT);
    put(code, PC, register(register::PC));
    put(code, SP, register(register::SP));
    match IS_ARM {
        true => put(code, RETURN_ADDRESS, register(register::ARM_LINK)),
        false => read(code, RETURN_ADDRESS, 1, register(register::SP)),
    }
    code.when((record().word(COOKIE) & IN_GO).equals(0), |code| {
        send(code, GOROUTINE as u64);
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
    send(code, WORDS);
    main.load("unspool_spans")
}

//! Filling a record with memory, and sending it.

use super::deposit::deposit;
use super::limits::MAX_COPY;
use super::memory::read_user;
use super::state::{HINTS, OFFSET_MASK, OUTPUTS, ROOM, USED, record, record_end};
use crate::asm::{
    Assembler, BREAK, CONTEXT, CONTINUE, Compare, Condition, Hook, RESULT, Size, Value, Var,
    helper, variables,
};
use crate::hints::LOST_WEIGHT;
use crate::kernel::{TASK, register};
use crate::payload::{ADDRESS_BITS, CODE_TAG, IS_CONTINUED, fact, place};

/// A perf record's size has 16 bits, and the kernel puts fields of its own in front.
const MAX_RECORD: u64 = 0xff00;
const MAX_PIECE: u64 = 24 << 10;
/// The smallest size of a page.
pub const PAGE: u64 = 4096;
/// This much is sent even when the ring is filling. Small stacks stay whole, and deep ones are cut
/// off before any sample is lost.
const ALWAYS_SENT: u64 = 4096;
/// As many as the kernel gives to perf by default.
const MAX_KERNEL_FRAMES: u64 = 127;

/// Enough to see the end of a prologue or an epilogue.
const NEXT_CODE: u64 = 64;

/// The word after the room.
const IS_IN_PARTS: i16 = 1;

variables! {
    /// The stack has been copied up to here.
    pub(super) SENT,
    /// Whether the ring has refused a part of the payload.
    IS_LOST,
    UNTIL,
    LENGTH,
    IS_PAGE_BY_PAGE,
}

pub fn begin(code: &mut Assembler) {
    for index in 0..place(fact::REGISTERS) {
        code.set(fact::WORD.after(index), 0);
    }
    code.set(USED, fact::SIZE);
    code.set(IS_LOST, 0);
}

pub fn add_kernel_frames(code: &mut Assembler) {
    let frames = record() + fact::SIZE;
    match code.may_sleep() {
        true => helper!(code, GetTaskStack, TASK, frames, 8 * MAX_KERNEL_FRAMES, 0),
        false => helper!(code, GetStack, CONTEXT, frames, 8 * MAX_KERNEL_FRAMES, 0),
    }
    code.when(RESULT.at_most(8 * MAX_KERNEL_FRAMES), |code| {
        code.set(fact::KERNEL_BYTES, RESULT);
        code.set(USED, RESULT + fact::SIZE);
    });
}

/// The kernel counts a record that finds no room as lost. Nothing more of that payload is sent, so
/// it counts one for each sample.
fn send(code: &mut Assembler, flags: u32) {
    const THIS_CPU: u64 = u32::MAX as u64;
    code.finish_if(IS_LOST.differs(0), 0);
    code.store(Size::U32, record(), -4, u64::from(flags));
    if code.hook() == Hook::RawTracepoint {
        code.store(Size::U64, ROOM.into(), 8 * IS_IN_PARTS, u64::from(flags));
    }
    let (data, size) = (record() - 4, (USED & OFFSET_MASK) + 4);
    match code.may_sleep() {
        true => code.call(("deposit", &deposit)),
        false => helper!(
            code,
            PerfEventOutput,
            CONTEXT,
            OUTPUTS,
            THIS_CPU,
            data,
            size
        ),
    }
    code.set(IS_LOST, RESULT);
    let room = || Value::from(ROOM).word(0);
    code.lower(USED, room());
    code.store(Size::U64, ROOM.into(), 0, room() - USED);
    code.set(USED, fact::KERNEL_BYTES + fact::SIZE);
}

/// Whether this CPU is between two parts of a wait's payload, where no other may come.
pub fn is_in_parts() -> Condition {
    Value::from(ROOM).word(IS_IN_PARTS).differs(0)
}

pub fn send_last(code: &mut Assembler) {
    code.call(("send_last", &|code| send(code, 0)));
    if code.hook() == Hook::RawTracepoint {
        code.store(Size::U64, ROOM.into(), 8 * IS_IN_PARTS, 0);
    }
    code.when(IS_LOST.differs(0), |code| {
        let weight = fact::WEIGHT + fact::BLOCKED + fact::RUNNABLE;
        code.add_to(Value::from(HINTS) + 8 * LOST_WEIGHT, weight);
    });
}

/// Sends the record as a part, unless it has room for a piece of this length.
pub fn make_room(code: &mut Assembler, length: impl Into<Value>) {
    code.when((USED + length).at_least(MAX_RECORD), |code| {
        code.call(("send_part", &|code| send(code, IS_CONTINUED)));
    });
}

/// Takes the bytes after the next word of the record as a piece.
pub fn keep_piece(code: &mut Assembler, address: Value, length: Value) {
    code.store(
        Size::U64,
        record_end(),
        0,
        length.clone() << ADDRESS_BITS | address,
    );
    code.set(USED, USED + length + 8);
}

/// Adds a note of these words.
pub fn note(code: &mut Assembler, tag: u64, words: &[Value]) {
    let length = 8 * words.len() as u64;
    make_room(code, length + 8);
    code.set_result(record_end());
    for (index, word) in (1..).zip(words) {
        code.store(Size::U64, RESULT, 8 * index, word.clone());
    }
    keep_piece(code, tag.into(), length.into());
}

/// Adds a note of so many bytes of the process, a multiple of 8, with zeros if they cannot be read.
/// With `is_exact` it then leaves the function instead.
pub fn note_memory(code: &mut Assembler, tag: Value, from: Value, length: Var, is_exact: bool) {
    make_room(code, length + 8);
    read_user(code, record_end() + 8, length & OFFSET_MASK, from);
    if is_exact {
        code.finish_if(RESULT.differs(0), 0);
    }
    keep_piece(code, tag, length.into());
}

pub fn add_next_instructions(code: &mut Assembler) {
    make_room(code, NEXT_CODE + 8);
    let pc = fact::REGISTERS.after(register::PC);
    read_user(code, record_end() + 8, NEXT_CODE.into(), pc.into());
    code.when(RESULT.equals(0), |code| {
        keep_piece(code, CODE_TAG.into(), NEXT_CODE.into())
    });
}

pub fn is_lost() -> Condition {
    IS_LOST.differs(0)
}

/// Whether the ring is too full for more of this sample.
pub fn lacks_room(length: impl Into<Value>) -> Condition {
    let room = Value::from(ROOM).word(0) + ALWAYS_SENT;
    IS_LOST.differs(0) | (USED + length).above(room)
}

/// Sends memory that holds frames, as if it were of a stack.
pub fn copy(code: &mut Assembler, from: Var, until: Var) {
    code.set(SENT, from);
    copy_until(code, until);
}

/// Copies the stack from [`SENT`] on, and passes over the pages that are not in memory.
pub fn copy_until(code: &mut Assembler, until: impl Into<Value>) {
    code.set(UNTIL, until);
    code.set(IS_PAGE_BY_PAGE, 0);
    code.repeat(MAX_COPY / PAGE + 4, ("copy", &copy_piece));
}

fn copy_piece(code: &mut Assembler) {
    code.finish_if(SENT.at_least(UNTIL), BREAK);
    code.set(LENGTH, (UNTIL - SENT + 7) & !7);
    code.lower(LENGTH, MAX_PIECE);
    code.when(IS_PAGE_BY_PAGE.differs(0), |code| {
        code.lower(LENGTH, Value::from(PAGE) - (SENT & (PAGE - 1)));
    });
    code.when(lacks_room(LENGTH), |code| {
        code.lower(LENGTH, ALWAYS_SENT / 4);
        code.when(lacks_room(LENGTH), |code| {
            code.set(fact::IS_PARTIAL, 1);
            code.finish(BREAK);
        });
    });
    make_room(code, LENGTH);
    read_user(code, record_end() + 8, LENGTH & OFFSET_MASK, SENT.into());
    code.when(RESULT.differs(0), |code| {
        code.set(SENT, SENT + LENGTH * IS_PAGE_BY_PAGE);
        code.set(IS_PAGE_BY_PAGE, 1);
        code.finish(CONTINUE);
    });
    keep_piece(code, SENT.into(), LENGTH.into());
    code.set(SENT, SENT + LENGTH);
}

//! Filling a record with memory, and sending it.

use super::state::{
    BPF_OUTPUTS, HINTS, IS_LOST, OF_RECORD, OFFSET_MASK, PEEKED, ROOM, SENT, TASK, USED, record,
    record_end,
};
use crate::asm::{
    BREAK, CONTEXT, CONTINUE, Code, Compare, Condition, Hook, RESULT, Size, Value, Var, helper,
    variables,
};
use crate::hints::LOST_WEIGHT;
use crate::payload::{ADDRESS_BITS, CODE_TAG, IS_CONTINUED, fact};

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

variables! { OF_RECORD;
    UNTIL,
    LENGTH,
    IS_PAGE_BY_PAGE,
}

pub fn read_user(code: &mut Code, to: Value, length: Value, from: Value) {
    match code.may_sleep() {
        true => helper!(code, ReadTask, to, length, from, TASK, 0),
        false => helper!(code, ReadUser, to, length, from),
    }
}

/// A bad address costs a page fault, so most are turned down unread.
pub fn is_pointer(var: Var) -> Condition {
    var.within(1 << 16, 1 << 48) & (var & 7).equals(0)
}

/// Reads words of the process into [`PEEKED`], and gives whether that failed.
pub fn peek(code: &mut Code, address: impl Into<Value>, words: u64) -> Condition {
    read_user(code, PEEKED.address(), (8 * words).into(), address.into());
    RESULT.differs(0)
}

pub fn begin(code: &mut Code) {
    for index in 0..(fact::REGISTERS.0 - fact::WORD.0) as usize / 8 {
        code.set(fact::WORD.after(index), 0);
    }
    code.set(USED, fact::SIZE);
    code.set(IS_LOST, 0);
}

pub fn add_kernel_frames(code: &mut Code) {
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
fn send(code: &mut Code, flags: u32) {
    const THIS_CPU: u64 = u32::MAX as u64;
    code.finish_if(IS_LOST.differs(0), 0);
    code.store(Size::U32, record(), -4, u64::from(flags));
    if code.hook() == Hook::RawTracepoint {
        code.store(Size::U64, ROOM.into(), 8 * IS_IN_PARTS, u64::from(flags));
    }
    let (data, size) = (record() - 4, (USED & OFFSET_MASK) + 4);
    match code.may_sleep() {
        true => code.call(("deposit", &crate::waits::deposit)),
        false => helper!(
            code,
            PerfEventOutput,
            CONTEXT,
            BPF_OUTPUTS,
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

pub fn send_last(code: &mut Code) {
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
pub fn make_room(code: &mut Code, length: impl Into<Value>) {
    code.when((USED + length).at_least(MAX_RECORD), |code| {
        code.call(("send_part", &|code| send(code, IS_CONTINUED)));
    });
}

/// Takes the bytes after the next word of the record as a piece.
pub fn keep_piece(code: &mut Code, address: Value, length: Value) {
    code.store(
        Size::U64,
        record_end(),
        0,
        length.clone() << ADDRESS_BITS | address,
    );
    code.set(USED, USED + length + 8);
}

pub fn add_next_instructions(code: &mut Code) {
    make_room(code, NEXT_CODE + 8);
    let pc = fact::REGISTERS.after(super::kernel::register::PC);
    read_user(code, record_end() + 8, NEXT_CODE.into(), pc.into());
    code.when(RESULT.equals(0), |code| {
        keep_piece(code, CODE_TAG.into(), NEXT_CODE.into())
    });
}

/// Whether the ring is too full for more of this sample.
pub fn lacks_room(length: impl Into<Value>) -> Condition {
    let room = Value::from(ROOM).word(0) + ALWAYS_SENT;
    IS_LOST.differs(0) | (USED + length).above(room)
}

/// Copies the stack from [`SENT`] on, and passes over the pages that are not in memory.
pub fn copy_until(code: &mut Code, until: impl Into<Value>) {
    code.set(UNTIL, until);
    code.set(IS_PAGE_BY_PAGE, 0);
    code.repeat(super::MAX_COPY / PAGE + 4, ("copy", &copy_piece));
}

fn copy_piece(code: &mut Code) {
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

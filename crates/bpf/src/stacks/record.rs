//! Filling a record with memory, and sending it.

use super::state::{
    COURIERS, IS_LOST, OF_RECORD, OFFSET_MASK, PEEKED, ROOM, SENT, USED, record, record_end,
};
use crate::asm::{
    BREAK, CONTEXT, CONTINUE, Code, Compare, Condition, RESULT, STATE, Size, Value, Var, helper,
    variables,
};
use crate::parcel::{ADDRESS_BITS, IS_CONTINUED, fact};

/// A perf record's size has 16 bits, and the kernel puts fields of its own in front.
const MAX_RECORD: u64 = 0xff00;
const MAX_PIECE: u64 = 16 << 10;
/// The smallest size of a page.
const PAGE: u64 = 4096;
const FACTS_SIZE: u64 = fact::END.0 as u64;
/// This much is sent even when the ring is filling. Small stacks stay whole, and deep ones are cut
/// off before any sample is lost.
const ALWAYS_SENT: u64 = 4096;
/// As many as the kernel gives to perf by default.
const MAX_KERNEL_FRAMES: u64 = 127;

variables! { OF_RECORD;
    UNTIL,
    LENGTH,
    IS_PAGE_BY_PAGE,
}

/// Reads words of the process into [`PEEKED`], and gives whether that failed.
pub fn peek(code: &mut Code, address: impl Into<Value>, words: u64) -> Condition {
    helper!(code, ReadUser, PEEKED.address(), 8 * words, address.into());
    RESULT.differs(0)
}

pub fn begin(code: &mut Code) {
    code.set(USED, FACTS_SIZE);
    code.set(IS_LOST, 0);
}

pub fn add_kernel_frames(code: &mut Code) {
    let frames = record() + FACTS_SIZE;
    helper!(code, GetStack, CONTEXT, frames, 8 * MAX_KERNEL_FRAMES, 0);
    code.when(RESULT.at_most(8 * MAX_KERNEL_FRAMES), |code| {
        code.set(fact::KERNEL_BYTES, RESULT);
        code.set(USED, RESULT + FACTS_SIZE);
    });
}

/// The kernel counts a record that finds no room as lost. Nothing more of that parcel is sent, so
/// it counts one for each sample.
fn send(code: &mut Code, flags: u32) {
    const THIS_CPU: u64 = u32::MAX as u64;
    code.finish_if(IS_LOST.differs(0), 0);
    code.store(Size::U32, record(), -4, u64::from(flags));
    let (data, size) = (record() - 4, (USED & OFFSET_MASK) + 4);
    helper!(
        code,
        PerfEventOutput,
        CONTEXT,
        COURIERS,
        THIS_CPU,
        data,
        size
    );
    code.set(IS_LOST, RESULT);
    let room = || Value::from(ROOM).word(0);
    code.lower(USED, room());
    code.store(Size::U64, ROOM.into(), 0, room() - USED);
    code.set(USED, fact::KERNEL_BYTES + FACTS_SIZE);
}

pub fn send_last(code: &mut Code) {
    helper!(code, ReadKernel, record(), FACTS_SIZE, STATE);
    send(code, 0);
}

/// Makes room for a piece, and reads it to just after the record's end. Gives whether that failed.
pub fn read_piece(code: &mut Code, address: Var, length: Var) -> Condition {
    code.when((USED + length).at_least(MAX_RECORD), |code| {
        code.call(("send_part", &|code| {
            let place = fact::KERNEL_BYTES.0;
            code.store(Size::U64, record(), place, fact::KERNEL_BYTES);
            send(code, IS_CONTINUED);
        }));
    });
    helper!(
        code,
        ReadUser,
        record_end() + 8,
        length & OFFSET_MASK,
        address
    );
    RESULT.differs(0)
}

/// Takes the piece that was just read into the record.
pub fn keep_piece(code: &mut Code, address: Var, length: Var) {
    code.store(Size::U64, record_end(), 0, length << ADDRESS_BITS | address);
    code.set(USED, USED + length + 8);
}

/// Whether the ring is too full for more of this sample.
pub fn lacks_room(length: Var) -> Condition {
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
    let has_failed = read_piece(code, SENT, LENGTH);
    code.when(has_failed, |code| {
        code.set(SENT, SENT + LENGTH * IS_PAGE_BY_PAGE);
        code.set(IS_PAGE_BY_PAGE, 1);
        code.finish(CONTINUE);
    });
    keep_piece(code, SENT, LENGTH);
    code.set(SENT, SENT + LENGTH);
}

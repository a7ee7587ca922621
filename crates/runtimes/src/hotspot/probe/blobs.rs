//! Which blob of generated code an address is in.

use unspool_bpf::probe::*;

use super::layout::{JvmMember, place, tag};
use super::lessons::{BLOCK_HEADER, INTERPRETER_HINT, IS_BLOB, SEGMENT};
use super::state::{
    CODE_SIZE, HEADER, HEADER_SIZE, METHOD, NEAR, NOTES_LEFT, PC, SEGMENTS, SEGMENTS_SIZE,
    of_layout, offset, only_once,
};

const MAX_SEGMENTS: u64 = 1 << 16;
/// How many segments are searched for one address, and for one sample.
const SOUGHT: u64 = 4096;
const ALL_SOUGHT: u64 = 4 * SOUGHT;

variables! {
    BLOCK,
    HINT,
    /// The code that the window has.
    COPIED,
    SEGMENTS_LEFT,
    /// The hint with its start and its size.
    INTERPRETER,
}

pub(super) fn begin(code: &mut Assembler) {
    look_up(code, INTERPRETER, INTERPRETER_HINT);
    code.set(SEGMENTS_LEFT, ALL_SOUGHT);
}

fn is_interpreter(address: Value) -> Condition {
    (address - ((INTERPRETER << 16) >> 16)).below((INTERPRETER >> 48) << 4)
}

pub(super) fn may_be_interpreter(address: Value) -> Condition {
    INTERPRETER.equals(0) | is_interpreter(address)
}

fn of_blob(size: Size, place: impl Into<Value>, alignment: u64) -> Value {
    let place = (place.into() + BLOCK_HEADER) & (HEADER_SIZE - alignment);
    (window() + HEADER + place).load(size, 0)
}

fn is_block(at: impl Fn() -> Value) -> Condition {
    (at().word(0) - 1).below(MAX_SEGMENTS) & (at().word(1) & 0xff).equals(1)
}

/// Reads the header at [`BLOCK`], and gives whether it is one: its blob points into itself.
fn read_header(code: &mut Assembler) -> Condition {
    read_user(code, window() + HEADER, HEADER_SIZE.into(), BLOCK.into());
    let code_begin = of_blob(Size::U64, of_layout(|it| it.code_begin), 8);
    is_block(|| window() + HEADER) & (code_begin - BLOCK).below(SEGMENT * MAX_SEGMENTS)
}

fn holds_address() -> Condition {
    let end = of_blob(Size::U64, of_layout(|it| it.data_end), 8);
    PC.within(BLOCK, end)
}

/// Notes the blob that holds [`PC`]. If that is new, it leaves its [`METHOD`] to be noted.
pub(super) fn add(code: &mut Assembler) {
    code.set(METHOD, 0);
    code.finish_if(is_interpreter(PC.into()) | lacks_room(64), 0);
    only_once(code, PC);
    look_up(code, HINT, PC >> u64::from(SEGMENT.ilog2()) | IS_BLOB);
    code.when(HINT.differs(0), |code| {
        let distance = HINT & ((MAX_SEGMENTS - 1) * SEGMENT);
        code.set(BLOCK, (PC & !(SEGMENT - 1)) - distance);
        let is_header = read_header(code);
        code.when(!(is_header & holds_address()), |code| code.set(HINT, 0));
    });
    code.when(HINT.equals(0), |code| {
        let is_tip = PC.equals(sampled(register::PC));
        code.when(CODE_SIZE.equals(2 * NEAR) & !is_tip, |code| {
            // Most of what is that near is data. `call rel32` or `call r10` precedes a return address.
            peek(code, PC - 8, 1);
            let follows_call = ((peeked(0) >> 24) & 0xff).equals(0xe8);
            code.finish_if(!(follows_call | (peeked(0) >> 48).equals(0xd2ff)), 0);
        });
        code.set(BLOCK, (PC & !(SEGMENT - 1)) + SEGMENT);
        code.set(COPIED, BLOCK);
        code.repeat(SOUGHT, ("java_segment", &try_segment));
        code.finish_if(COPIED.differs(0) | !holds_address(), 0);
    });
    let compilation = || of_blob(Size::U32, offset(JvmMember::CompileId), 4);
    let method = || of_blob(Size::U64, place::BLOB_METHOD, 8);
    let is_new = HINT.equals(0) | (HINT >> 32).differs(compilation());
    code.when(is_new, |code| code.set(METHOD, method()));
    let frame = of_blob(Size::U32, of_layout(|it| it.frame_size), 4);
    let start = BLOCK + BLOCK_HEADER;
    let words = [PC.into(), start, compilation(), frame, method()];
    note(code, tag::BLOB, &words);
    code.set(NOTES_LEFT, NOTES_LEFT - 1);
}

/// Goes one segment back. [`COPIED`] becomes 0 if a block starts there.
fn try_segment(code: &mut Assembler) {
    code.finish_if(SEGMENTS_LEFT.equals(0), BREAK);
    code.set(SEGMENTS_LEFT, SEGMENTS_LEFT - 1);
    code.set(BLOCK, BLOCK - SEGMENT);
    code.when(BLOCK.below(COPIED), |code| {
        code.set(COPIED, BLOCK & !(SEGMENTS_SIZE - 1));
        let segments = window() + SEGMENTS;
        read_user(code, segments, SEGMENTS_SIZE.into(), COPIED.into());
        code.finish_if(RESULT.differs(0), BREAK);
    });
    let segment = || window() + SEGMENTS + (BLOCK & (SEGMENTS_SIZE - SEGMENT));
    code.finish_if(!is_block(segment), CONTINUE);
    let is_header = read_header(code);
    code.when(is_header, |code| {
        code.set(COPIED, 0);
        code.finish(BREAK);
    });
}

//! Which blob of generated code an address is in.

use unspool_bpf::probe::*;

use super::layout::{Member, tag};
use super::lessons::{INTERPRETER_HINT, IS_BLOB, IS_STRAY, SEGMENT};
use super::state::{
    HEADER, HEADER_SIZE, METHOD, NOTES_LEFT, PC, SEGMENTS, SEGMENTS_SIZE, offset, only_once,
};

const MAX_SEGMENTS: u64 = 1 << 16;
/// A block is at most this much larger than its blob needs. Its segments may be of twice the size.
const MAX_SLACK: u64 = 1024;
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

fn of_blob(size: Size, member: Member) -> Value {
    let alignment = if size == Size::U64 { 8 } else { 4 };
    let place = (offset(member) + offset(Member::BlockHeader)) & (HEADER_SIZE - alignment);
    (place + window() + HEADER).load(size, 0)
}

/// A block's header has its length in segments, and in its second half whether it is used.
fn is_block(at: impl Fn() -> Value) -> Condition {
    let is_used = (at() + ((offset(Member::BlockHeader) >> 1) & 12)).load(Size::U16, 0) & 0xff;
    (at().load(Size::U32, 0) - 1).below(MAX_SEGMENTS) & is_used.equals(1)
}

/// Reads the header at [`BLOCK`], and gives whether it is one: its blob has a name, and fills it.
fn read_header(code: &mut Assembler) -> Condition {
    read_user(code, window() + HEADER, HEADER_SIZE.into(), BLOCK.into());
    let least = || (window() + HEADER).load(Size::U32, 0) * SEGMENT;
    let size = || of_blob(Size::U32, Member::BlobSize);
    is_block(|| window() + HEADER)
        & of_blob(Size::U64, Member::BlobName).within(1 << 32, 1 << 48)
        & size().at_most(least() * 2)
        & (size() + MAX_SLACK).above(least())
}

fn holds_address() -> Condition {
    (PC - BLOCK).below(of_blob(Size::U32, Member::BlobSize) + offset(Member::BlockHeader))
}

/// Notes the blob that holds [`PC`]. If that is new, it leaves its [`METHOD`] to be noted.
pub(super) fn add(code: &mut Assembler) {
    code.set(METHOD, 0);
    code.finish_if(is_interpreter(PC.into()) | lacks_room(64), 0);
    only_once(code, PC);
    look_up(code, HINT, PC >> u64::from(SEGMENT.ilog2()) | IS_BLOB);
    code.finish_if(HINT.equals(IS_STRAY), 0);
    code.when(HINT.differs(0), |code| {
        let distance = HINT & ((MAX_SEGMENTS - 1) * SEGMENT);
        code.set(BLOCK, (PC & !(SEGMENT - 1)) - distance);
        let is_header = read_header(code);
        code.when(!(is_header & holds_address()), |code| code.set(HINT, 0));
    });
    code.when(HINT.equals(0), |code| {
        code.set(BLOCK, (PC & !(SEGMENT - 1)) + SEGMENT);
        code.set(COPIED, BLOCK);
        code.repeat(SOUGHT, ("java_segment", &try_segment));
        code.when(COPIED.differs(0) | !holds_address(), |code| {
            code.when(SEGMENTS_LEFT.differs(0), |code| {
                note(code, tag::STRAY, &[PC.into()])
            });
            code.finish(0);
        });
    });
    let compilation = || of_blob(Size::U32, Member::CompileId);
    let method = || of_blob(Size::U64, Member::BlobMethod);
    let is_new = HINT.equals(0) | (HINT >> 32).differs(compilation());
    code.when(is_new, |code| code.set(METHOD, method()));
    let frame = of_blob(Size::U32, Member::FrameSize);
    let start = BLOCK + offset(Member::BlockHeader);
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

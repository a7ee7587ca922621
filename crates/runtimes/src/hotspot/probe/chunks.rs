//! The frames that a virtual thread has left on the heap.
//!
//! After it has been parked, only its innermost frames return to the stack. The others stay in the
//! chunks of its continuation until they are returned to.

use unspool_bpf::probe::*;

use super::layout::{Member, tag};
use super::state::{AT, END, MAX_SEARCHED, THREAD, is_code, offset};

pub(super) const MAX_CHUNKS: u64 = 64;

/// The places of members in JDK 21 and 25, in bytes. A pair is for 32-bit references, and for whole ones.
const CONTINUATION: u64 = 16;
const TAIL: [u64; 2] = [32, 48];
const SIZE: i16 = 12;
const PC_WORD: usize = 2;
const SP: i16 = 24;
const BOTTOM: i16 = 28;
const PARENT_WORD: usize = 5;
const OWNER: i16 = 44;
const FRAMES: [u64; 2] = [48, 56];

/// How far a 32-bit reference may be shifted, and in place of that, what says that they are whole.
const SHIFTS: [u64; 3] = [3, 0, 4];
const WHOLE: u64 = 32;
/// The generational ZGC has one of these bits set below a pointer.
const COLOURS: std::ops::Range<u64> = 12..16;

variables! {
    /// The thread's entry into its continuation, which is on the stack. 0 until the stack is done.
    ENTRY,
    OBJECT,
    SHIFT,
    CHUNK,
}

pub(super) fn begin(code: &mut Assembler) {
    code.set(ENTRY, 0);
}

pub(super) fn has_begun() -> Condition {
    ENTRY.differs(0)
}

fn of_chunk(place: i16) -> Value {
    peeked(0).address().load(Size::U32, place)
}

/// The heap's base is taken to be a multiple of all that a reference can reach.
fn widened(reference: Value) -> Value {
    ((OBJECT >> 32 >> SHIFT) << 32 | reference) << SHIFT
}

/// Makes [`CHUNK`] that which a word refers to.
fn follow(code: &mut Assembler, word: Var) {
    code.set(CHUNK, word);
    code.when(SHIFT.differs(WHOLE), |code| {
        code.set(CHUNK, (CHUNK << 32) >> 32);
        code.when(CHUNK.differs(0), |code| {
            code.set(CHUNK, widened(CHUNK.into()))
        });
    });
    code.when(CHUNK.below(1 << 16), |code| code.set(CHUNK, 0));
    for bit in COLOURS {
        let is_coloured = CHUNK.at_least(1 << 48) & (word & (1 << bit)).differs(0);
        code.when(is_coloured, |code| code.set(CHUNK, word >> (bit + 1)));
    }
}

fn read_chunk(code: &mut Assembler) -> Condition {
    code.set(peeked(1), 0);
    code.when(is_pointer(CHUNK), |code| drop(peek(code, CHUNK, 6)));
    let is_ordered =
        of_chunk(SP).at_most(of_chunk(SIZE)) & of_chunk(BOTTOM).at_most(of_chunk(SIZE));
    of_chunk(SIZE).within(1, 1 << 28) & is_ordered
}

/// Finds the first chunk, by trying each kind of reference.
fn find_tail(code: &mut Assembler) {
    let sp = sampled(register::SP);
    code.finish_if(offset(Member::ContEntry).equals(0), BREAK);
    peek(code, THREAD + offset(Member::ContEntry), 1);
    code.set(ENTRY, peeked(0));
    code.finish_if(!ENTRY.within(sp, stack_top()), BREAK);
    peek(code, ENTRY + CONTINUATION, 1);
    code.set(OBJECT, peeked(0));
    code.finish_if(!is_pointer(OBJECT), BREAK);
    code.set(SHIFT, WHOLE);
    for shift in SHIFTS {
        code.when(SHIFT.equals(WHOLE), |code| {
            code.set(SHIFT, shift);
            peek(code, OBJECT + TAIL[0], 1);
            follow(code, peeked(0));
            let is_chunk = read_chunk(code);
            // A collector that moves objects meanwhile may not have mended the way back.
            let is_its = widened(of_chunk(OWNER)).equals(OBJECT) | is_code(peeked(PC_WORD));
            code.when(!(is_chunk & is_its), |code| code.set(SHIFT, WHOLE));
        });
    }
    code.when(SHIFT.equals(WHOLE), |code| {
        peek(code, OBJECT + TAIL[1], 1);
        follow(code, peeked(0));
        code.finish_if(CHUNK.equals(0), BREAK);
    });
}

/// Sends the next chunk, and has it searched. Ends the loop after the last.
pub(super) fn next(code: &mut Assembler) {
    code.when(!has_begun(), find_tail);
    code.when(CHUNK.equals(0), |code| {
        note(code, tag::LAST_CHUNK, &[ENTRY.into()]);
        code.finish(BREAK);
    });
    let is_chunk = read_chunk(code);
    code.finish_if(!is_chunk, BREAK);
    code.set(AT, CHUNK + FRAMES[0]);
    code.when(SHIFT.equals(WHOLE), |code| code.set(AT, CHUNK + FRAMES[1]));
    code.set(END, of_chunk(BOTTOM));
    // The first updates of JDK 21 have the size of the outermost frame's arguments there.
    let is_size = END.below(of_chunk(SP)) | (END * 2).at_most(of_chunk(SIZE));
    code.when(is_size, |code| code.set(END, of_chunk(SIZE) - END));
    code.set(END, END * 8 + AT);
    code.set(AT, of_chunk(SP) * 8 + AT);
    follow(code, peeked(PARENT_WORD));
    code.finish_if(AT.at_least(END), CONTINUE);
    let words = [ENTRY, AT, END, peeked(PC_WORD)].map(Value::from);
    note(code, tag::CHUNK, &words);
    // The innermost frame's address of code and frame pointer are just below.
    code.set(AT, AT - 16);
    code.lower(END, AT + MAX_SEARCHED);
    copy(code, AT, END);
}

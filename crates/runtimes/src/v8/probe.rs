//! Noting which functions and code a thread of V8 is in, at the moment of a sample.
//!
//! The notes decide no frame: every stretch of the stack that looks like one gets them. The unwinder
//! chooses no address, only one of the known [`PATHS`].

use unspool_bpf::probe::*;

use super::layout::{IdentityPath, PATHS, SCRIPT_ID, slot};
use crate::recent::Recent;

/// The tags of the notes.
pub mod tag {
    /// A `JSFunction`, its `SharedFunctionInfo`, its script, and the ids of the script and of the function in it.
    pub const FUNCTION: u64 = 512;
    /// An address of code, the eight bytes before it and the eight from it on.
    pub const CODE: u64 = 520;
}

/// The address under which the hint is kept. It is one more than an index into [`PATHS`].
pub const PATH_HINT: u64 = 40;

const MAX_SEARCHED: u64 = 1 << 20;
const MAX_NOTES: u64 = 4096;
/// The words that are tested in one turn.
const STRIDE: u64 = 8;
/// Where in the window each thing is read to, and its size.
const WORDS_SIZE: u64 = 2048;
const NOTED: Recent = Recent(3072);

variables! {
    PATH,
    /// The words that are left to search, and the first of them that the window has.
    AT,
    END,
    COPIED,
    NOTES_LEFT,
    /// The last pair of words that may be a frame record.
    LAST_LINK,
    LAST_RETURN,
    /// What is to be noted next.
    PC,
    FUNCTION,
    SCRIPT,
    SCRIPT_NUMBER,
}

pub fn probe(code: &mut Assembler, _memo: Value) {
    look_up(code, PATH, PATH_HINT);
    code.when(PATH.differs(0), |code| code.call(("add_v8", &add)));
}

fn add(code: &mut Assembler) {
    let sp = || sampled(register::SP) & !7;
    code.set(AT, sp() + slot::FUNCTION);
    code.set(END, stack_top());
    code.lower(END, AT + MAX_SEARCHED);
    code.set(NOTES_LEFT, MAX_NOTES);
    for var in [COPIED, LAST_LINK, SCRIPT] {
        code.set(var, 0);
    }
    NOTED.clear(code);
    // Many built-in functions have no frame, and the innermost record lies below the search.
    let (second, third) = (LAST_RETURN, FUNCTION);
    peek(code, sp(), 2);
    code.set(PC, sampled(register::PC));
    code.set(second, peeked(0));
    code.set(third, peeked(1));
    if IS_ARM {
        code.set(second, sampled(register::ARM_LINK));
    }
    let add_next = |code: &mut Assembler| {
        code.call(("v8_code", &add_code));
        code.set(PC, second);
        code.set(second, third);
    };
    code.repeat(3, ("v8_tip", &add_next));
    code.repeat(MAX_SEARCHED / 8, ("v8_word", &search));
}

fn is_object(word: Var) -> Condition {
    (word & 7).equals(1) & word.within(1 << 16, 1 << 48)
}

/// Goes on to the next word that points up the stack, and notes the frame whose record it may start.
fn search(code: &mut Assembler) {
    variables! { DISTANCE, CONTEXT, }
    code.finish_if(AT.at_least(END) | NOTES_LEFT.equals(0), BREAK);
    let is_past_copy = (AT - COPIED).above(WORDS_SIZE - 8 * (STRIDE + 1));
    code.when(is_past_copy, |code| {
        code.set(COPIED, AT - slot::FUNCTION);
        code.set(DISTANCE, END - COPIED);
        code.lower(DISTANCE, WORDS_SIZE);
        let length = DISTANCE & (2 * WORDS_SIZE - 1);
        read_user(code, window(), length, COPIED.into());
    });
    // The record is two words further.
    let words = || window() + ((AT - COPIED - slot::FUNCTION) & (WORDS_SIZE - 8));
    code.set(DISTANCE, 8 * STRIDE);
    code.set(CONTEXT, stack_top() - AT);
    code.set_result(words());
    for index in (0..STRIDE).rev() {
        let points_up = (RESULT.word(2 + index as i16) - AT).below(CONTEXT);
        code.when(points_up, |code| code.set(DISTANCE, 8 * index));
    }
    code.set(AT, AT + DISTANCE);
    code.finish_if(DISTANCE.equals(8 * STRIDE) | AT.at_least(END), CONTINUE);
    code.set_result(words());
    code.set(FUNCTION, RESULT.word(0));
    code.set(CONTEXT, RESULT.word(1));
    code.set(PC, 0);
    code.when(LAST_LINK.equals(AT), |code| code.set(PC, LAST_RETURN));
    code.set(LAST_LINK, RESULT.word(2));
    code.set(LAST_RETURN, RESULT.word(3));
    code.set(AT, AT + 8);
    code.finish_if(!is_object(FUNCTION) | !is_object(CONTEXT), CONTINUE);
    code.call(("v8_function", &add_function));
    code.call(("v8_code", &add_code));
}

fn add_code(code: &mut Assembler) {
    code.finish_if(!PC.within(1 << 16, 1 << 48) | lacks_room(32), 0);
    NOTED.only_once(code, PC);
    let has_failed = peek(code, PC - 8, 2);
    code.finish_if(has_failed, 0);
    note(
        code,
        tag::CODE,
        &[PC, peeked(0), peeked(1)].map(Value::from),
    );
}

fn add_function(code: &mut Assembler) {
    variables! { SHARED, LITERAL, }
    let offset = |member: fn(&IdentityPath) -> u64| {
        let all = PATHS.iter().rfold(0, |all, it| all << 8 | (member(it) - 1));
        (Value::from(all) >> (((PATH - 1) & 3) * 8)) & 0xff
    };
    code.finish_if(lacks_room(40), 0);
    NOTED.only_once(code, FUNCTION);
    peek(code, offset(|it| it.shared) + FUNCTION, 1);
    code.set(SHARED, peeked(0));
    code.finish_if(!is_object(SHARED), 0);
    // The function's id is the upper half of the second word after the script.
    peek(code, offset(|it| it.script) + SHARED, 3);
    code.set(LITERAL, peeked(2) >> 32);
    code.finish_if(!is_object(peeked(0)), 0);
    code.when(peeked(0).differs(SCRIPT), |code| {
        code.set(SCRIPT, peeked(0));
        peek(code, SCRIPT + (SCRIPT_ID - 1), 1);
        code.set(SCRIPT_NUMBER, (peeked(0) >> 32) << 32);
    });
    let [function, shared, script] = [FUNCTION, SHARED, SCRIPT].map(Value::from);
    let words = [function, shared, script, SCRIPT_NUMBER | LITERAL];
    note(code, tag::FUNCTION, &words);
    code.set(NOTES_LEFT, NOTES_LEFT - 1);
}

//! Noting Ruby's frames at the moment of a sample.
//!
//! A thread-local variable leads to them. It has no symbol, so the words below the thread pointer are
//! searched for a structure that its fiber and its thread both vouch for. The unwinder chooses no address.

use unspool_bpf::probe::*;

use super::layout::{RubyLayout, body, context, frame, memo};
use crate::vm::stretch;

/// The tags of the notes.
pub mod tag {
    /// A function's `iseq`, method entry and mark. Then the word that its counter is at, above a bit for the end of a group.
    pub const FRAME: u64 = 768;
    /// No frame is missing.
    pub const END: u64 = 776;
}

/// The address under which the hint is kept.
pub const LAYOUT_HINT: u64 = 48;
/// So many bytes of control frames are read at once, to the start of the window.
const CHUNK: u64 = 1024;
/// A context lies this near after the start of its fiber.
const IN_FIBER: u64 = 256;

pub fn hint(layout: &RubyLayout) -> u64 {
    layout.context << 8 | layout.frame_size
}

variables! {
    LAYOUT,
    /// The thread's stack of values and frames, the frame at hand, and the first that the window has.
    STACK,
    END,
    AT,
    COPIED,
    OBJECT,
    /// The first of the three words that end with an environment's address.
    SCOPE,
    METHOD,
    MARK,
}

pub fn probe(code: &mut Assembler, memo: Value) {
    if !IS_ARM {
        look_up(code, LAYOUT, LAYOUT_HINT);
        code.when(LAYOUT.differs(0), |code| {
            code.call(("add_ruby", &|code| add(code, memo.clone())))
        });
    }
}

fn add(code: &mut Assembler, memo: Value) {
    stretch::clear(code);
    code.set(SCOPE, of_task(TASK_THREAD_POINTER));
    peek(code, SCOPE - (memo.clone().word(0) & (REACH - 8)), 1);
    code.call(("ruby_context", &try_context));
    code.when(END.equals(0), |code| {
        code.repeat(REACH / 8 - 1, ("ruby_local", &try_next_local));
        code.finish_if(END.equals(0), 0);
        code.store(Size::U64, memo, 0, of_task(TASK_THREAD_POINTER) - SCOPE);
    });
    code.set(COPIED, 0);
    code.repeat(MAX_FRAMES, ("ruby_frame", &add_frame));
    code.when(AT.equals(END), |code| note(code, tag::END, &[0.into()]));
}

fn try_next_local(code: &mut Assembler) {
    code.set(SCOPE, SCOPE - 8);
    stretch::peek_down(code, SCOPE, 1);
    code.call(("ruby_context", &try_context));
    code.finish_if(END.differs(0), BREAK);
}

/// Sets [`END`] to 0, unless the word that was peeked at leads to the thread's context.
fn try_context(code: &mut Assembler) {
    code.set(END, 0);
    code.set(OBJECT, peeked(0));
    code.finish_if(!is_pointer(OBJECT), 0);
    peek(code, OBJECT, context::THREAD as u64 + 1);
    code.set(STACK, peeked(context::STACK));
    code.set(AT, peeked(context::FRAME));
    code.set(MARK, peeked(context::STACK_WORDS) * 8);
    let is_in_fiber = (OBJECT - peeked(context::FIBER)).below(IN_FIBER);
    code.finish_if(!is_in_fiber | !is_pointer(AT) | (AT - STACK).above(MARK), 0);
    peek(code, peeked(context::THREAD) + ((LAYOUT >> 8) & 0xff), 1);
    code.when(peeked(0).equals(OBJECT), |code| code.set(END, STACK + MARK));
}

/// Peeks at the method, the outer environment and the flags of [`SCOPE`].
fn read_scope(code: &mut Assembler) {
    code.when(SCOPE.within(STACK, END), |code| {
        stretch::peek_down(code, SCOPE, 3);
        code.finish(0);
    });
    peek(code, SCOPE, 3);
}

fn set_mark(code: &mut Assembler, words: &[usize]) {
    code.set(MARK, 0);
    for &index in words {
        code.set(MARK, (MARK ^ peeked(index)) * HASH);
    }
}

fn add_frame(code: &mut Assembler) {
    variables! { PC, ISEQ, FLAGS, }
    code.finish_if(AT.at_least(END) | lacks_room(40), BREAK);
    code.when((AT - COPIED).above(CHUNK - 64), |code| {
        code.set(COPIED, AT);
        code.set(OBJECT, END - AT);
        code.lower(OBJECT, CHUNK);
        read_user(code, window(), OBJECT & (2 * CHUNK - 1), AT.into());
    });
    code.set_result(window() + ((AT - COPIED) & (CHUNK - 8)));
    code.set(PC, RESULT.word(frame::PC as i16));
    code.set(ISEQ, RESULT.word(frame::ISEQ as i16));
    code.set(SCOPE, RESULT.word(frame::ENVIRONMENT as i16) - 16);
    code.call(("ruby_scope", &read_scope));
    code.set(FLAGS, peeked(2));
    code.finish_if((FLAGS & 1).equals(0), BREAK);
    code.set(AT, AT + (LAYOUT & 0xff));
    let is = |kind| (FLAGS & frame::KIND).equals(kind);
    // While an extension is loaded, it has a top level that nothing runs.
    let is_idle = is(frame::TOP) & PC.equals(0);
    code.finish_if(is(frame::DUMMY) | is(frame::C_BLOCK) | is_idle, CONTINUE);
    code.set(METHOD, 0);
    code.repeat(frame::MAX_SCOPES, ("ruby_method", &seek_method));
    code.when(is(frame::C_FUNCTION), |code| code.set(ISEQ, 0));
    code.when(ISEQ.differs(0), |code| {
        peek(code, ISEQ + body::OF_ISEQ, 1);
        peek(code, peeked(0), body::WORDS as u64);
        set_mark(code, &body::MARKED);
        code.set(PC, (PC - peeked(body::INSTRUCTIONS)) >> 3);
        code.lower(PC, u64::from(u32::MAX));
    });
    let place = (PC << 32) | ((FLAGS >> u64::from(frame::FINISHES.ilog2())) & 1);
    note(
        code,
        tag::FRAME,
        &[ISEQ.into(), METHOD.into(), MARK.into(), place],
    );
}

/// Takes the method of the scope that was last read, or reads the one around it.
fn seek_method(code: &mut Assembler) {
    variables! { IS_LOCAL, }
    let is = |kind| (peeked(0) & memo::KIND).equals(kind);
    code.set(OBJECT, peeked(0));
    code.set(SCOPE, (peeked(1) & !3) - 16);
    code.set(IS_LOCAL, peeked(2) & frame::IS_LOCAL);
    code.when(is_pointer(OBJECT), |code| {
        peek(code, OBJECT, memo::OWNER as u64 + 1);
        code.when(is(memo::SPECIALS) & is_pointer(peeked(1)), |code| {
            code.set(OBJECT, peeked(1));
            peek(code, OBJECT, memo::OWNER as u64 + 1);
        });
        code.when(is(memo::METHOD), |code| {
            code.set(METHOD, OBJECT);
            set_mark(code, &[memo::DEFINITION, memo::OWNER]);
            code.finish(BREAK);
        });
    });
    code.finish_if(IS_LOCAL.differs(0) | !is_pointer(SCOPE), BREAK);
    code.call(("ruby_scope", &read_scope));
}

//! Finding the thread, and the words of its stack that may be frames.

use unspool_bpf::probe::*;

use super::layout::{BUILD_WORDS, Member};
use super::lessons::{BUILD_HINT, CODE_HINT};
use super::state::{
    AT, BUILD, CODE_SIZE, CODE_START, COPIED, END, MAX_SEARCHED, METHOD, NOTED, NOTES_LEFT, PC,
    THREAD, WORDS, WORDS_SIZE, is_code, offset,
};
use super::{blobs, chunks, methods};
use crate::hotspot::isa::ISA;

const IN_JAVA: u64 = 8;
/// The return address of a call out of Java is no further below the stack pointer that it notes.
/// On aarch64 it is at the far end of the callee's frame.
const BELOW_LAST_SP: u64 = if IS_ARM { 1024 } else { 64 };
/// The most notes for one sample.
const MAX_NOTES: u64 = 2048;

/// The words that are tested in one turn.
const STRIDE: u64 = 8;
/// An interpreter's frame has a word that points at itself, or below its monitors. In a chunk, and
/// from JDK 22 on, it is the distance in words from the frame pointer. Its bytecode and its method follow.
const MAX_MONITORS: u64 = 4096;
const FROZEN_MARK: u64 = (9 + ISA.padding).wrapping_neg();
const BYTECODE_WORD: i16 = 1;
const METHOD_WORD: i16 = 6 + ISA.padding as i16;

variables! { HINT, }

/// Does nothing until the unwinder has described the JVM.
pub fn probe(code: &mut Assembler, _memo: Value) {
    look_up(code, HINT, CODE_HINT);
    code.when(HINT.differs(0), |code| code.call(("add_java", &add)));
}

/// Adds the notes, if the thread is the JVM's and has Java frames.
fn add(code: &mut Assembler) {
    code.set(CODE_START, (HINT << 16) >> 16);
    code.set(CODE_SIZE, ((HINT >> 48) + 1) << 16);
    for word in 0..BUILD_WORDS {
        look_up(code, BUILD.after(word), BUILD_HINT + word as u64);
        code.finish_if(BUILD.after(word).equals(0), 0);
    }
    code.set(THREAD, 0);
    specifics::search(code, THREAD.differs(0), ("java_thread", &try_key));
    code.finish_if(THREAD.equals(0), 0);
    code.set(AT, sampled(register::SP) & !7);
    code.set(END, stack_top());
    peek(code, THREAD + offset(Member::ThreadState), 1);
    code.when((peeked(0) << 32).differs(IN_JAVA << 32), |code| {
        peek(code, THREAD + offset(Member::LastJavaSp), 1);
        code.finish_if(!peeked(0).within(AT, END), 0);
        code.raise(AT, (peeked(0) - BELOW_LAST_SP) & !7);
    });

    code.set(PC, sampled(register::PC));
    code.set(NOTES_LEFT, MAX_NOTES);
    NOTED.clear(code);
    blobs::begin(code);
    code.when(is_code(PC), add_tip);
    chunks::begin(code);
    code.repeat(1 + chunks::MAX_CHUNKS, ("java_frames", &search_and_go_on));
}

/// Sets [`THREAD`], if one of the thread's values is a record of this very stack.
fn try_key(code: &mut Assembler) {
    specifics::next(code, END);
    peek(code, END + offset(Member::StackBase), 2);
    let (base, size) = (peeked(0), peeked(1));
    let is_this_stack = (base - sampled(register::SP)).below(size) & size.below(1 << 32);
    code.when(is_this_stack, |code| {
        code.set(THREAD, END);
        code.finish(BREAK);
    });
}

/// The interpreter may have half built the sample's own frame. Its method is then in a register, or has
/// just been pushed.
fn add_tip(code: &mut Assembler) {
    let (second, third) = (PC, COPIED);
    code.call(("java_blob", &blobs::add));
    code.set(second, 0);
    code.set(third, 0);
    code.when(blobs::may_be_interpreter(sampled(register::PC)), |code| {
        code.set(second, sampled(ISA.method));
        peek(code, sampled(register::FP) - 24, 1);
        code.set(third, peeked(0));
    });
    let add_next = |code: &mut Assembler| {
        code.call(("java_method", &methods::add));
        code.set(METHOD, second);
        code.set(second, third);
    };
    code.repeat(3, ("java_tip", &add_next));
}

fn search_and_go_on(code: &mut Assembler) {
    code.lower(END, AT + MAX_SEARCHED);
    code.set(COPIED, 0);
    code.repeat(MAX_SEARCHED / 8, ("java_word", &search));
    chunks::next(code);
}

/// Goes on to the next word that may be a return address or an interpreter's mark, and notes that.
fn search(code: &mut Assembler) {
    const AHEAD: u64 = 8 * (STRIDE + METHOD_WORD as u64);
    let distance = PC;
    code.finish_if(AT.at_least(END) | NOTES_LEFT.equals(0), BREAK);
    code.when((AT - COPIED).above(WORDS_SIZE - AHEAD), |code| {
        code.set(COPIED, AT);
        code.set(distance, END - AT);
        code.lower(distance, WORDS_SIZE);
        let length = distance & (2 * WORDS_SIZE - 1);
        read_user(code, window() + WORDS, length, AT.into());
    });
    let words = || window() + WORDS + ((AT - COPIED) & (WORDS_SIZE - 8));
    let mark = METHOD;
    code.set(mark, AT + 8 * STRIDE);
    let is_relative = chunks::has_begun() | offset(Member::Major).at_least(22);
    code.when(is_relative, |code| code.set(mark, FROZEN_MARK));
    code.set(distance, 8 * STRIDE);
    code.set_result(words());
    for index in (0..STRIDE).rev() {
        let word = || RESULT.word(index as i16);
        let is_mark = (mark - word()).below(MAX_MONITORS);
        code.when(is_code(word()) | is_mark, |code| {
            code.set(distance, 8 * index)
        });
    }
    code.set(AT, AT + distance);
    code.finish_if(distance.equals(8 * STRIDE) | AT.at_least(END), CONTINUE);
    code.set_result(words());
    code.set(PC, RESULT.word(0));
    let is_mark = (mark - PC).below(MAX_MONITORS);
    code.set(AT, AT + 8);
    code.when(is_mark, |code| {
        // A frame's last stack pointer looks like a mark, but its caller's follows.
        let bytecode = || RESULT.word(BYTECODE_WORD);
        let is_pointer = (bytecode() - 1).at_least(1 << 16) & !bytecode().within(AT, END);
        code.finish_if(!is_pointer, CONTINUE);
        code.set(METHOD, RESULT.word(METHOD_WORD));
        code.when(offset(Member::Major).equals(8), |code| {
            code.set(METHOD, RESULT.word(METHOD_WORD - 1))
        });
        code.set(PC, 0);
    });
    code.when(is_code(PC), |code| code.call(("java_blob", &blobs::add)));
    code.call(("java_method", &methods::add));
}

//! Going on to the stacks that the sampled one was entered from.

use super::bounds::{TOP, is_on_signal_stack};
use super::frame::SP;
use super::gather::{IS_SAMPLED, gather};
use super::memory::{peek, peeked};
use crate::asm::{Assembler, BREAK, CONTINUE, Compare, Size, Value, variables};
use crate::kernel::{IS_ARM, TASK_SIGNAL_STACK, TASK_SIGNAL_STACK_SIZE, of_task, register};
use crate::payload::fact::{
    GOROUTINE_HIGH, GOROUTINE_LOW, GOROUTINE_SP, REGISTERS, SYSTEM_SP, WORD,
};

/// A signal stack, and both of a Go thread's.
const MAX_STACKS: u64 = 3;
/// A signal frame is smaller than this, even with AMX or SME registers in it.
const MAX_SIGNAL_FRAME: u64 = 16 << 10;

const SEARCHED_WORDS: usize = 12;

variables! {
    /// The stack pointer with which the stack at hand was entered.
    ENTERED,
    HAS_CROSSED,
    PLACE,
}

pub fn gather_all(code: &mut Assembler) {
    code.set(IS_SAMPLED, 1);
    code.set(HAS_CROSSED, 0);
    code.repeat(MAX_STACKS, ("each_stack", &gather_and_switch));
}

fn gather_and_switch(code: &mut Assembler) {
    code.set(ENTERED, SP);
    gather(code);
    code.set(IS_SAMPLED, 0);
    code.set(SP, 0);
    code.when(is_on_signal_stack(ENTERED), |code| {
        code.set(PLACE, TOP & !15);
        code.repeat(MAX_SIGNAL_FRAME / 4, ("seek_context", &seek_context));
        code.finish_if(SP.equals(0) | is_on_signal_stack(SP), BREAK);
        code.finish(CONTINUE);
    });
    code.finish_if(HAS_CROSSED.differs(0), BREAK);
    code.set(HAS_CROSSED, 1);
    code.when(ENTERED.within(GOROUTINE_LOW, GOROUTINE_HIGH), |code| {
        // C code may have called it.
        code.set(SP, SYSTEM_SP);
        code.finish(CONTINUE);
    });
    // A call of the vDSO leaves no record, only a frame pointer: in its register, or saved first
    // thing on the system stack.
    code.finish_if(GOROUTINE_HIGH.equals(0), BREAK);
    code.set(SP, GOROUTINE_HIGH);
    peek(
        code,
        SYSTEM_SP - 8 * SEARCHED_WORDS as u64,
        SEARCHED_WORDS as u64,
    );
    let others = [GOROUTINE_SP, REGISTERS.after(register::FP)];
    for pointer in (0..SEARCHED_WORDS).map(peeked).chain(others) {
        code.when(pointer.within(GOROUTINE_LOW, SP), |code| {
            code.set(SP, pointer)
        });
    }
    code.finish_if(SP.equals(GOROUTINE_HIGH), BREAK);
}

/// The outermost signal frame is near the stack's top, below as many registers as the CPU has.
fn seek_context(code: &mut Assembler) {
    code.finish_if(PLACE.below(ENTERED), BREAK);
    if !IS_ARM {
        code.when(WORD.equals(4), seek_32_bit_context);
    }
    // A `ucontext` is aligned, and has a description of this very stack after its first two words.
    const SAVED_SP: u64 = if IS_ARM { 432 } else { 160 };
    code.set(PLACE, PLACE - 16);
    peek(code, PLACE + 16, 3);
    let is_context = peeked(0).equals(of_task(TASK_SIGNAL_STACK))
        & peeked(2).equals(of_task(TASK_SIGNAL_STACK_SIZE));
    code.when(is_context, |code| {
        peek(code, PLACE + SAVED_SP, 1);
        code.set(SP, peeked(0));
        code.finish(BREAK);
    });
}

/// Both kinds of 32-bit frame end their registers with `cs`, the flags, `esp` and `ss`.
fn seek_32_bit_context(code: &mut Assembler) {
    let half = |index: i16, size| -> Value { peeked(0).address().load(size, 4 * index) };
    code.set(PLACE, PLACE - 4);
    peek(code, PLACE, 2);
    let is_context = half(0, Size::U16).equals(0x23) & half(3, Size::U16).equals(0x2b);
    code.finish_if(!is_context, CONTINUE);
    code.set(SP, half(2, Size::U32));
    code.finish(BREAK);
}

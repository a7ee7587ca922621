//! The frame at hand, which starts as the task's registers.

use crate::asm::{Assembler, Compare, Condition, RESULT, Value, helper, variables};
use crate::kernel::{IS_ARM, MODE_PLACE, TASK, register, register_places};
use crate::payload::fact;

variables! {
    pub(super) SP,
    pub(super) FP,
    pub(super) LINK,
    /// Its instruction, or the last byte of its call.
    pub(super) AT,
}

/// Whether a `pt_regs` is that of a user's code.
pub fn is_user_mode(registers: Value) -> Condition {
    match IS_ARM {
        true => (registers.word(MODE_PLACE) & 0xf).equals(0),
        false => (registers.word(MODE_PLACE) & 3).equals(3),
    }
}

/// Makes the sample's own frame the one at hand, or leaves the function.
pub fn take_registers(code: &mut Assembler) {
    helper!(code, TaskRegisters, TASK);
    let is_32_bit = match IS_ARM {
        true => (RESULT.word(MODE_PLACE) & 0x10).differs(0),
        false => (RESULT.word(MODE_PLACE) & 0xffff).equals(0x23),
    };
    for (index, place) in register_places().into_iter().enumerate() {
        code.set(fact::REGISTERS.after(index), RESULT.word(place));
    }
    code.set(SP, fact::REGISTERS.after(register::SP));
    code.set(FP, fact::REGISTERS.after(register::FP));
    code.set(AT, fact::REGISTERS.after(register::PC));
    if IS_ARM {
        code.set(LINK, fact::REGISTERS.after(register::ARM_LINK));
    }
    // A worker that borrows a process's memory has no registers of a user's, or zeros.
    code.finish_if(!is_user_mode(RESULT) | AT.equals(0), 0);
    code.set(fact::WORD, 8);
    code.when(is_32_bit, |code| {
        code.set(fact::WORD, 4);
        for var in [SP, FP] {
            code.set(var, var & u64::from(u32::MAX));
        }
    });
}

//! Reading the process's memory, and the unwinder's hints on it.

use super::state::HINTS;
use crate::asm::{Assembler, Compare, Condition, RESULT, Value, Var, helper, variables};
use crate::hints::{HASH, SET_BITS, SET_WORDS};
use crate::kernel::TASK;
use crate::payload::fact::PROGRAM;

variables! { PEEKED[12], }

/// The `index`th word that was last peeked at.
pub const fn peeked(index: usize) -> Var {
    PEEKED.after(index)
}

/// Makes the [`RESULT`] 0, or else fills `to` with zeros.
pub fn read_user(code: &mut Assembler, to: Value, length: Value, from: Value) {
    match code.may_sleep() {
        true => helper!(code, ReadTask, to, length, from, TASK, 0),
        false => helper!(code, ReadUser, to, length, from),
    }
}

/// A bad address costs a page fault, so most are turned down unread.
pub fn is_pointer(var: Var) -> Condition {
    var.within(1 << 16, 1 << 48) & (var & 7).equals(0)
}

/// Reads words of the process for [`peeked`], and gives whether that failed.
pub fn peek(code: &mut Assembler, address: impl Into<Value>, words: u64) -> Condition {
    read_user(code, PEEKED.address(), (8 * words).into(), address.into());
    RESULT.differs(0)
}

/// Sets `hint` to what the unwinder has [taught](crate::hints::Hints::teach) of an address, or 0.
pub fn look_up(code: &mut Assembler, hint: Var, address: impl Into<Value>) {
    variables! { KEY, }
    code.set(KEY, PROGRAM ^ address);
    let set = ((KEY * HASH) >> (64 - SET_BITS)) * (8 * SET_WORDS);
    code.set_result(Value::from(HINTS) + set);
    code.set(hint, 0);
    for entry in [2, 0] {
        code.when(RESULT.word(entry).equals(KEY), |code| {
            code.set(hint, RESULT.word(entry + 1));
        });
    }
}

/// Mixes a value into the key of a hint.
pub fn mix(code: &mut Assembler, key: Var, value: impl Into<Value>) {
    code.set(key, (key ^ value) * HASH);
    code.set(key, key ^ (key >> 32));
}

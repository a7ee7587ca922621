//! A thread's values of `pthread_setspecific`, among which runtimes keep their record of it.
//!
//! The way there starts at the thread's own pointer. The unwinder can only say where near that
//! pointer the C library has them.

use super::memory::{is_pointer, look_up, peek, peeked, read_user};
use super::state::{ROOM, window};
use crate::asm::{Assembler, CONTINUE, Compare, Condition, Subprogram, Value, Var, variables};
use crate::hints::{HAS_SPECIFICS, OF_SPECIFICS, REACH};
use crate::kernel::{IS_ARM, TASK_ROBUST_LIST, TASK_THREAD_POINTER, of_task};

/// The keys that are searched. A runtime makes its own as it starts.
const KEYS: u64 = 32;
/// They are read to the start of the window, and take so many bytes.
pub const SIZE: u64 = 16 * KEYS;

variables! {
    SELF,
    VALUES,
    STRIDE,
    SLOT,
    BITS,
}

/// `pthread_self`, or on aarch64 an address up to [`REACH`] above it.
pub fn thread() -> Value {
    SELF.into()
}

/// Finds the [`thread`] without a [`search`].
pub fn find_thread(code: &mut Assembler) {
    code.set(SELF, of_task(TASK_THREAD_POINTER));
}

/// Repeats a function that takes the [`next`] value, in each place where the values may be, until
/// `is_found`.
pub fn search(code: &mut Assembler, is_found: Condition, try_next: Subprogram<'_>) {
    variables! { HINT, }
    let try_all = |code: &mut Assembler| {
        code.call(("read_specifics", &read));
        code.set(SLOT, 0);
        code.when(BITS.differs(0), |code| code.repeat(KEYS, try_next));
    };
    let by_hint = |code: &mut Assembler| {
        code.set(SELF, of_task(TASK_THREAD_POINTER));
        look_up(code, HINT, OF_SPECIFICS);
        code.when(HINT.differs(0) & is_pointer(SELF), |code| {
            peek(code, SELF + (HINT & (2 * REACH - 8)) - REACH, 1);
            code.set(STRIDE, (HINT & 1) * 8 + 8);
            code.set(VALUES, peeked(0) + (HINT & 1) * 8);
            try_all(code);
        });
    };
    match code.may_sleep() {
        // A pass over the waiting threads has no CPU's line.
        true => by_hint(code),
        false => code.when(
            Value::from(ROOM).word(HAS_SPECIFICS as i16).differs(0),
            by_hint,
        ),
    }
    code.when(!is_found, |code| {
        presume(code);
        try_all(code);
    });
}

/// Sets a variable to the next value. Goes on with the search if that is no pointer.
pub fn next(code: &mut Assembler, value: Var) {
    code.set(value, (window() + (SLOT & (SIZE - 8))).word(0));
    code.set(SLOT, SLOT + STRIDE);
    code.finish_if(!is_pointer(value), CONTINUE);
}

/// The usual places, for the samples that come before the unwinder has read the C library, and for
/// a library that is linked in. On aarch64 the kernel also learns of a new thread pointer only at
/// the thread's next switch.
fn presume(code: &mut Assembler) {
    let of_musl = |code: &mut Assembler, offset: i64| {
        code.set(peeked(0), 0);
        code.when(is_pointer(SELF), |code| {
            drop(peek(code, SELF + offset as u64, 1))
        });
        code.when(is_pointer(peeked(0)), |code| {
            code.set(STRIDE, 8);
            code.set(VALUES, peeked(0));
        });
    };
    code.set(SELF, of_task(TASK_THREAD_POINTER));
    code.set(STRIDE, 16);
    if IS_ARM {
        // glibc's record ends at the thread pointer, and its size changes from release to release.
        // But each thread tells the kernel of a list that lies just before its values.
        code.set(VALUES, of_task(TASK_ROBUST_LIST));
        code.when(VALUES.differs(0), |code| {
            code.set(SELF, VALUES);
            code.set(VALUES, VALUES + 0x38);
        });
        code.when(VALUES.equals(0), |code| of_musl(code, -0x58));
    } else {
        code.set(VALUES, SELF + 0x318);
        // There glibc has padding.
        of_musl(code, 0x80);
    }
}

fn read(code: &mut Assembler) {
    code.set(BITS, 0);
    code.finish_if(!is_pointer(VALUES), 0);
    read_user(code, window(), SIZE.into(), VALUES.into());
    let slots = (0..KEYS as i16).map(|key| window().word(2 * key));
    code.set(BITS, slots.fold(STRIDE & 8, |any, slot| any | slot));
}

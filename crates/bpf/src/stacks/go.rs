//! Finding the stacks of a Go thread (its `m`): that of its goroutine, and its system stack (`g0`).
//!
//! The records are recognised by how they point at each other. They are those of 64-bit Go 1.18
//! and later.

use super::frame::SP;
use super::memory::{is_pointer, peek, peeked};
use super::state::memo;
use crate::asm::{Assembler, Compare, Condition, Size, Value, variables};
use crate::kernel::{IS_ARM, TASK_THREAD_POINTER, of_task, register};
use crate::payload::fact;

/// The words of a goroutine's record.
mod g {
    pub const LOW: usize = 0;
    pub const HIGH: usize = 1;
    pub const THREAD: usize = 6;
    pub const SP: usize = 7;
    pub const PC: usize = 8;
}

/// The offsets of `m.curg`, and of `lr` and `bp` in `g.sched`: up to Go 1.24, and after.
const VERSIONS: [(u64, u64); 2] = [(192, 96), (184, 88)];
const SMALLEST_STACK: u64 = 2 << 10;
/// Where the first thread-local variable is, from the thread pointer.
const FIRST_LOCAL: u64 = if IS_ARM { 16 } else { -8i64 as u64 };

variables! {
    pub SYSTEM_LOW,
    pub SYSTEM_HIGH,
    THREAD,
    RECORD,
}

/// Reads the goroutine's record at [`RECORD`], and goes on if it could.
fn with_record(code: &mut Assembler, then: impl FnOnce(&mut Assembler)) {
    code.when(is_pointer(RECORD), |code| {
        let has_failed = peek(code, RECORD, g::PC as u64 + 1);
        code.when(!has_failed, then);
    });
}

/// As [`with_record`], for the one that the word at `address` points to.
fn with_record_at(code: &mut Assembler, address: Value, then: impl FnOnce(&mut Assembler)) {
    // A read that fails gives zeros.
    peek(code, address, 1);
    code.set(RECORD, peeked(0));
    with_record(code, then);
}

/// Looks at the first thread-local variable, where Go keeps the running goroutine unless C code
/// has locals of its own.
pub fn find_by_thread_local(code: &mut Assembler) {
    code.set(THREAD, memo().word(memo::GO_THREAD));
    code.when(THREAD.equals(0), |code| {
        let local = of_task(TASK_THREAD_POINTER) + FIRST_LOCAL;
        with_record_at(code, local, |code| {
            // In the vDSO a goroutine is off its own stack, whose size is a power of two.
            let size = || peeked(g::HIGH) - peeked(g::LOW);
            let is_stack = (size() & (size() - 1)).equals(0) & size().at_least(SMALLEST_STACK);
            code.when(is_stack | is_running(), note_thread);
        });
    });
}

/// Looks at the register in which Go code keeps it.
pub fn find_by_register(code: &mut Assembler) {
    code.set(RECORD, fact::REGISTERS.after(register::GOROUTINE));
    with_record(code, |code| code.when(is_running(), note_thread));
}

fn is_running() -> Condition {
    SP.within(peeked(g::LOW), peeked(g::HIGH))
}

fn note_thread(code: &mut Assembler) {
    code.set(THREAD, peeked(g::THREAD));
}

pub fn is_found() -> Condition {
    is_pointer(THREAD)
}

/// Fills in the facts of the thread that was found, if it is one.
pub fn describe(code: &mut Assembler) {
    let is_own = || peeked(g::THREAD).equals(THREAD);
    code.store(Size::U64, memo(), 8 * memo::GO_THREAD, 0);
    with_record_at(code, THREAD.into(), |code| {
        code.finish_if(!is_own(), 0);
        code.set(SYSTEM_LOW, peeked(g::LOW));
        code.set(SYSTEM_HIGH, peeked(g::HIGH));
        code.set(fact::SYSTEM_SP, peeked(g::SP));
        code.store(Size::U64, memo(), 8 * memo::GO_THREAD, THREAD);
    });
    code.finish_if(fact::SYSTEM_SP.equals(0), 0);
    for (current, link) in VERSIONS {
        with_record_at(code, THREAD + current, |code| {
            code.when(is_own(), |code| {
                code.set(fact::GOROUTINE, RECORD);
                code.set(fact::GOROUTINE_LOW, peeked(g::LOW));
                code.set(fact::GOROUTINE_HIGH, peeked(g::HIGH));
                code.set(fact::GOROUTINE_SP, peeked(g::SP));
                code.set(fact::GOROUTINE_PC, peeked(g::PC));
                peek(code, RECORD + link, 2);
                code.set(fact::GOROUTINE_LINK, peeked(0));
                code.set(fact::GOROUTINE_FP, peeked(1));
                code.finish(0);
            });
        });
    }
}

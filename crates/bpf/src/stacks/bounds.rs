//! Where a stack ends. These bounds come from the kernel and the process, never from the unwinder.

use super::frame::SP;
use super::go::{SYSTEM_HIGH, SYSTEM_LOW};
use super::limits::{MAX_COPY, RED_ZONE};
use super::state::memo;
use crate::asm::{Assembler, Compare, Condition, RESULT, Size, Value, Var, variables};
use crate::kernel::{
    MAPPING_END, MAPPING_START, MEMORY_STACK_START, TASK, TASK_EXIT_WORD, TASK_MEMORY,
    TASK_SIGNAL_STACK, TASK_SIGNAL_STACK_SIZE, TASK_THREAD_POINTER, of_task,
};
use crate::payload::fact::{GOROUTINE_HIGH, GOROUTINE_LOW};

/// The kernel maps nothing within twice this distance of the main stack's start.
pub const MAIN_STACK_GAP: u64 = 64 << 20;
/// A mapping that ends this near is taken to be one stack.
const LONE_STACK: u64 = 1 << 20;
/// A stack of unknown size, such as a coroutine's in the heap, is copied as far as the kernel would.
const BLIND_COPY: u64 = 64 << 10;

variables! {
    /// The bounds of the stack at hand. Nothing else is read by a hint.
    pub(super) BOTTOM,
    pub(super) TOP,
    /// How much of it may be copied without a hint.
    pub(super) ALLOWANCE,
}

pub fn is_on_signal_stack(address: Var) -> Condition {
    (address - of_task(TASK_SIGNAL_STACK)).below(of_task(TASK_SIGNAL_STACK_SIZE))
}

fn mapping_end() -> Value {
    memo().word(memo::MAPPING_END)
}

pub fn is_mapping_known() -> Condition {
    SP.within(memo().word(memo::MAPPING_START), mapping_end())
}

fn ends_at_if(code: &mut Assembler, condition: Condition, top: impl Into<Value>) {
    code.when(condition, |code| {
        code.set(TOP, top);
        code.finish(0);
    });
}

/// Sets [`BOTTOM`], [`TOP`] and [`ALLOWANCE`] for the stack that holds [`SP`].
pub fn find(code: &mut Assembler) {
    code.set(BOTTOM, (SP - RED_ZONE) & !7);
    code.set(ALLOWANCE, MAX_COPY);
    let signal_top = of_task(TASK_SIGNAL_STACK) + of_task(TASK_SIGNAL_STACK_SIZE);
    ends_at_if(code, is_on_signal_stack(SP), signal_top);
    ends_at_if(
        code,
        SP.within(GOROUTINE_LOW, GOROUTINE_HIGH),
        GOROUTINE_HIGH,
    );
    let main_top = || of_task(TASK_MEMORY).field(MEMORY_STACK_START);
    ends_at_if(
        code,
        (main_top() - SP).below(MAIN_STACK_GAP),
        main_top() + 8,
    );
    // A thread that Go made without the C library has its system stack in the heap.
    let is_of_libc = || of_task(TASK_EXIT_WORD).differs(0);
    let is_in_heap = SP.within(SYSTEM_LOW, SYSTEM_HIGH) & !is_of_libc();
    ends_at_if(code, is_in_heap, SYSTEM_HIGH);

    code.when(!is_mapping_known(), |code| {
        code.with_mapping(TASK, SP, ("note_mapping", &note_mapping));
    });
    ends_at_if(code, !is_mapping_known(), SP + BLIND_COPY);
    // A C library keeps a thread's own data at the top of its stack.
    for field in [TASK_THREAD_POINTER, TASK_EXIT_WORD] {
        let is_above = of_task(field).within(SP, mapping_end());
        ends_at_if(code, is_of_libc() & is_above, of_task(field));
    }
    code.set(TOP, mapping_end());
    code.when((TOP - SP).above(LONE_STACK), |code| {
        code.set(ALLOWANCE, BLIND_COPY);
    });
}

/// Finding a mapping takes a lock and an interrupt, so the answer is kept.
fn note_mapping(code: &mut Assembler) {
    for (word, field) in [
        (memo::MAPPING_START, MAPPING_START),
        (memo::MAPPING_END, MAPPING_END),
    ] {
        code.store(Size::U64, memo(), 8 * word, RESULT.field(field));
    }
}

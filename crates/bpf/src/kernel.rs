//! What the program reads of the kernel's structures.

#![allow(missing_docs, reason = "each is named after the kernel's member")]

use crate::asm::{Field, FieldKind, Kept, Value};

/// The task that a program is about.
pub(crate) const TASK: Kept = Kept(2);

pub fn of_task(field: Field) -> Value {
    Value::from(TASK).field(field)
}

pub const fn field(of: &'static str, path: &'static str, kind: FieldKind) -> Field {
    Field { of, path, kind }
}

pub const fn task_field(path: &'static str, kind: FieldKind) -> Field {
    field("task_struct", path, kind)
}

pub const IS_ARM: bool = cfg!(target_arch = "aarch64");

pub const TASK_PROCESS: Field = task_field("tgid", FieldKind::U32);
pub const TASK_THREAD: Field = task_field("pid", FieldKind::U32);
pub const TASK_FLAGS: Field = task_field("flags", FieldKind::U32);
/// The flag of a task that has begun to exit.
pub const IS_EXITING: u64 = 4;
pub const TASK_EXIT_CODE: Field = task_field("exit_code", FieldKind::U32);
pub const TASK_LEADER: Field = task_field("group_leader", FieldKind::Pointer);
pub const TASK_MEMORY: Field = task_field("mm", FieldKind::Pointer);
pub const TASK_SIGNAL_STACK: Field = task_field("sas_ss_sp", FieldKind::U64);
pub const TASK_SIGNAL_STACK_SIZE: Field = task_field("sas_ss_size", FieldKind::U64);
/// The word that the kernel clears at a thread's exit. glibc keeps it at the top of the stack.
pub const TASK_EXIT_WORD: Field = task_field("clear_child_tid", FieldKind::Pointer);
/// The head of its robust mutexes, which glibc keeps in its record of the thread.
pub const TASK_ROBUST_LIST: Field = task_field("robust_list", FieldKind::Pointer);
pub const TASK_THREAD_POINTER: Field = match IS_ARM {
    true => task_field("thread.uw.tp_value", FieldKind::U64),
    false => task_field("thread.fsbase", FieldKind::U64),
};
pub const MEMORY_STACK_START: Field = field("mm_struct", "start_stack", FieldKind::U64);
pub const MEMORY_CODE_END: Field = field("mm_struct", "end_code", FieldKind::U64);
/// How many pages of code are mapped.
pub const MEMORY_CODE_PAGES: Field = field("mm_struct", "exec_vm", FieldKind::U64);
pub const MAPPING_START: Field = field("vm_area_struct", "vm_start", FieldKind::U64);
pub const MAPPING_END: Field = field("vm_area_struct", "vm_end", FieldKind::U64);

/// The word of `pt_regs` for each register of a payload, in perf's order.
pub fn register_places() -> Vec<i16> {
    match IS_ARM {
        true => (0..33).collect(),
        false => vec![10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0],
    }
}

/// The word of `pt_regs` that tells the mode: `pstate`, or `cs`.
pub const MODE_PLACE: i16 = if IS_ARM { 33 } else { 17 };

/// The word of `pt_regs` whose lower half has the system call's number, or -1 in an interrupt or a fault.
pub const CALL_PLACE: i16 = if IS_ARM { 35 } else { 15 };

pub const FUTEX_CALL: u64 = if IS_ARM { 98 } else { 202 };

/// Places among a payload's registers.
pub mod register {
    use super::IS_ARM;

    pub const FP: usize = if IS_ARM { 29 } else { 6 };
    pub const SP: usize = if IS_ARM { 31 } else { 7 };
    pub const PC: usize = if IS_ARM { 32 } else { 8 };
    /// The first arguments of a function or a system call.
    pub const ARGUMENTS: [usize; 3] = if IS_ARM { [0, 1, 2] } else { [5, 4, 3] };
    /// The fourth of a function, and of a system call.
    pub const FOURTH_ARGUMENTS: [usize; 2] = if IS_ARM { [3, 3] } else { [2, 11] };
    pub const RESULT: usize = 0;
    pub const ARM_LINK: usize = 30;
    /// Where Go keeps the running goroutine: `x28`, or `r14`.
    pub const GOROUTINE: usize = if IS_ARM { 28 } else { 15 };
}

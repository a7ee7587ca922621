//! What the program reads of the kernel's structures.

use crate::asm::{Field, FieldKind};

pub const fn field(of: &'static str, path: &'static str, kind: FieldKind) -> Field {
    Field { of, path, kind }
}

pub const fn of_task(path: &'static str, kind: FieldKind) -> Field {
    field("task_struct", path, kind)
}

pub const IS_ARM: bool = cfg!(target_arch = "aarch64");

pub const TASK_PROCESS: Field = of_task("tgid", FieldKind::U32);
pub const TASK_THREAD: Field = of_task("pid", FieldKind::U32);
pub const TASK_FLAGS: Field = of_task("flags", FieldKind::U32);
/// The flag of a task that has begun to exit.
pub const IS_EXITING: u64 = 4;
pub const TASK_LEADER: Field = of_task("group_leader", FieldKind::Pointer);
pub const TASK_MEMORY: Field = of_task("mm", FieldKind::Pointer);
pub const TASK_SIGNAL_STACK: Field = of_task("sas_ss_sp", FieldKind::U64);
pub const TASK_SIGNAL_STACK_SIZE: Field = of_task("sas_ss_size", FieldKind::U64);
/// The word that the kernel clears at a thread's exit. glibc keeps it at the top of the stack.
pub const TASK_EXIT_WORD: Field = of_task("clear_child_tid", FieldKind::Pointer);
/// The head of its robust mutexes, which glibc keeps in its record of the thread.
pub const TASK_ROBUST_LIST: Field = of_task("robust_list", FieldKind::Pointer);
pub const TASK_THREAD_POINTER: Field = match IS_ARM {
    true => of_task("thread.uw.tp_value", FieldKind::U64),
    false => of_task("thread.fsbase", FieldKind::U64),
};
pub const MEMORY_STACK_START: Field = field("mm_struct", "start_stack", FieldKind::U64);
pub const MEMORY_CODE_END: Field = field("mm_struct", "end_code", FieldKind::U64);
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

/// Places among a payload's registers.
pub mod register {
    use super::IS_ARM;

    pub const FP: usize = if IS_ARM { 29 } else { 6 };
    pub const SP: usize = if IS_ARM { 31 } else { 7 };
    pub const PC: usize = if IS_ARM { 32 } else { 8 };
    pub const ARM_LINK: usize = 30;
    /// Where Go keeps the running goroutine: `x28`, or `r14`.
    pub const GOROUTINE: usize = if IS_ARM { 28 } else { 15 };
}

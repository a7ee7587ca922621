//! What a runtime's part of the programs is written with. It is a prelude.

pub use crate::asm::{
    Assembler, BREAK, CONTINUE, Compare, Condition, RESULT, Size, Value, Var, variables,
};
pub use crate::hints::{HASH, REACH};
pub use crate::kernel::{
    IS_ARM, TASK_PROCESS, TASK_THREAD, TASK_THREAD_POINTER, of_task, register,
};
use crate::payload::fact;
pub use crate::stacks::limits::MAX_FRAMES;
pub use crate::stacks::memory::{is_pointer, look_up, mix, peek, peeked, read_user};
pub use crate::stacks::record::{PAGE, copy, lacks_room, note, note_memory};
pub use crate::stacks::specifics;
pub use crate::stacks::state::window;
pub use crate::stacks::user::Probe;

/// One of the sample's [registers](register).
pub fn sampled(register: usize) -> Value {
    fact::REGISTERS.after(register).into()
}

/// Where the stack that was sampled ends.
pub fn stack_top() -> Value {
    fact::FIRST_TOP.into()
}

//! What differs between instruction sets: how far a frame is built at an instruction.

mod arm;
mod table;
mod x86;

use unspool_bpf::probe::IS_ARM;

pub use table::{BY_RECORD, FrameState, INTERPRETED, METHOD};

pub const ISA: table::Isa = if IS_ARM { arm::ARM } else { x86::X86 };

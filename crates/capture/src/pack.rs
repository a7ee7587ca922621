//! PACK frames, which hold a call or an allocation in a few bytes, and the STACK frames that they refer to.
//!
//! The steps of a pack are apart from their times, so that a compressor finds the program's loops in them.

mod decode;
mod encode;

pub(crate) use decode::{PackCursor, StackCopies, StackFrames};
pub use encode::Packer;

/// Where a pack's steps start, and a stack's addresses.
const CONTENTS: usize = 32;
/// The most stacks that are known at once, and their bytes. The next has the number 0, and ends them.
const MAX_STACKS: usize = 1 << 18;
const MAX_STACK_BYTES: usize = 32 << 20;

/// The first number of a step.
mod step {
    pub const THREAD: u64 = 0;
    pub const REMARKS: u64 = 1;
    pub const ENTER: u64 = 2;
    pub const EXIT: u64 = 3;
    pub const ALLOCATE: u64 = 4;
    pub const FREE: u64 = 5;
}

/// What a step is counted from.
#[derive(Clone, Copy, Debug, Default)]
struct Previous {
    time: i64,
    pid: i32,
    tid: i32,
    address: u64,
}

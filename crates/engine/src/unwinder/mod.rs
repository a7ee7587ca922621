//! From a raw stack to frames: the kernel's, the native ones, and those of languages between them.
//!
//! It neither allocates nor blocks.

mod code;
mod ending;
mod snapshot;
mod space;
mod stack;
mod traps;

pub(crate) use code::signs_of_leaving;
pub(crate) use stack::Unwinder;
pub(crate) use traps::SLOTS;

//! The programs that Unspool runs in the kernel.
//!
//! They are written in Rust, as calls of a small compiler that runs when they are loaded. So
//! building needs neither clang nor a nightly Rust, and the kernel fits them to its own structures.
//!
//! Internal to Unspool: its interface may change in any release.

pub mod asm;
pub mod collector;
pub mod family;
pub mod hints;
pub mod hits;
mod ids;
mod kernel;
pub mod kernel_symbol;
pub mod options;
pub mod payload;
pub mod probe;
mod stacks;
mod thread_states;
pub mod waits;

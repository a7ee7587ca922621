//! The programs that Unspool runs in the kernel.
//!
//! They are written in Rust, as calls of a small compiler that runs when they are loaded. So
//! building needs neither clang nor a nightly Rust, and the kernel fits them to its own structures.
//!
//! Internal to Unspool: its interface may change in any release.

mod asm;
pub mod family;
pub mod hints;
pub mod kernel_symbol;
pub mod payload;
pub mod stacks;
pub mod waits;

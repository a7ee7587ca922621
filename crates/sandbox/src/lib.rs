//! Both sides of the line between what has privilege and what parses: giving up privilege and
//! system calls, and opening files for a process that has.
//!
//! Internal to Unspool: its interface may change in any release.

mod filter;
pub mod open;
pub mod privilege;

pub use filter::SyscallFilter;

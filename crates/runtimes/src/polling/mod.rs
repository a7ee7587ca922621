//! An interpreter's frames without BPF.
//!
//! They are on the heap, so no copy of the stack has them. An inspector reads every thread's about once
//! a millisecond, without stopping it. A sample gets those that were read nearest to it in time.

mod backlog;
mod history;
mod news;

pub use backlog::{Backlog, rest};
pub use history::History;
pub use news::{GROUP_END, Poll};

/// The usual time between two polls, in nanoseconds. It varies by half, to be out of step with any program.
pub const PERIOD: u64 = 1_000_000;
/// The most threads of one process that are polled.
pub const MAX_THREADS: usize = 1 << 14;

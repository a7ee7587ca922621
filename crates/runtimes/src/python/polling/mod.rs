//! Python's frames without BPF.
//!
//! They are on the heap, so no copy of the stack has them. An inspector reads every thread's about once
//! a millisecond, without stopping it. A sample gets those that were read nearest to it in time.

mod history;
mod poller;
mod reading;

pub use history::History;
pub use poller::Poller;

/// The usual time between two polls, in nanoseconds. It varies by half, to be out of step with any program.
const PERIOD: u64 = 1_000_000;

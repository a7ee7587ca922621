//! The unprivileged side of a recording: from perf rings to capture frames.
//!
//! One thread takes the records in order. When a sample needs something that only the broker or
//! a file can give, it says so, a worker fetches it, and the sample is tried again. So no file
//! that a profiled program controls can block that thread, and a sample that needs nothing new
//! costs no allocation. The thread does write its notes to the spool in `/var/tmp`, and a capture
//! that a client has asked to have in a file, so a slow disk there holds it up.
//!
//! Internal to Unspool: its interface may change in any release.

mod accounts;
mod busy_time;
mod clock;
mod cpu_counters;
mod fetcher;
mod files;
mod flow;
mod hit_map;
mod namer;
mod names;
mod output;
mod preload;
mod recorder;
mod ring_loss;
mod start;
mod track;
mod waiting;
mod workers;

pub use names::KernelSymbols;
pub use preload::Arena;
pub use recorder::{Recorder, Setup};
pub use start::confine::{Confinement, confine};
pub use start::events::EventSet;
pub use start::main;

/// Why the unwinder cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

trait Step<T> {
    /// Says which step an error came from.
    fn during(self, step: &str) -> Result<T, Error>;
}

impl<T, E: std::fmt::Display> Step<T> for Result<T, E> {
    fn during(self, step: &str) -> Result<T, Error> {
        self.map_err(|cause| Error(format!("{step}: {cause}")))
    }
}

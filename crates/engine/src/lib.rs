//! The unprivileged side of a recording: sources, a process table, the unwinder and sinks.
//!
//! One thread takes the sources' events in order of time. When an event needs a file, it says so,
//! the [`Host`] has that fetched, and the event is tried again. So no file that a profiled program
//! controls can block that thread, and an event that needs nothing new costs no allocation.
//!
//! Internal to Unspool: its interface may change in any release.

mod batch;
mod context;
mod engine;
mod error;
mod event;
mod fetch;
mod files;
mod host;
mod lifecycle;
mod naming;
mod need;
mod pauses;
mod pipeline;
mod processes;
mod program;
mod rings;
mod sinks;
mod sources;
mod span_words;
mod time;
mod unwinder;

pub use error::Error;
pub use host::{EndCause, Host, Job, Offline, Opener, Progress, Resource, Waking};
pub use lifecycle::{Lifecycle, Replay, Setup};
pub use program::{Confinement, confine, main};
pub use rings::EventSet;
pub use sinks::KernelSymbols;

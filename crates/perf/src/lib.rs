//! Perf events: opening them, decoding their records, and ordering those across CPUs.
//!
//! It knows nothing of ELF files or captures. Records are untrusted: a client that holds an
//! event can write to its ring.
//!
//! Internal to Unspool: its interface may change in any release.

pub mod bpf_outputs;
mod bpf_sample;
pub mod event_type;
pub mod events;
mod fleeting;
mod kernel;
mod layout;
mod merge;
mod queue;
pub mod rate;
pub mod record;
pub mod sizing;
mod status;
pub mod tasks;
pub mod topology;

pub use bpf_sample::BpfSample;
pub use layout::{Layout, USER_REGISTERS};
pub use merge::{Merger, TimedRecord};
pub use queue::MappedRing;
pub use status::Status;

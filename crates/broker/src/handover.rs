//! What a broker tells the unwinder that it starts.

use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};
use unspool_perf::Layout;
use unspool_perf::events::Control;

/// It comes in a file, since it may be too long for an argument or a message. The unwinder inherits
/// the descriptors. Each event comes with its CPU.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the rest are as in `Launch` and `Events`")]
pub struct Handover {
    /// The description's text.
    pub description: String,
    pub output: RawFd,
    pub stop: Option<RawFd>,
    /// The sockets for requests.
    pub channels: Vec<RawFd>,
    pub events: Vec<((RawFd, i32), Layout)>,
    pub side_band: Vec<(RawFd, i32)>,
    pub quick: Vec<(RawFd, i32)>,
    pub bpf_outputs: Vec<(RawFd, i32)>,
    /// The socket that brings new events for the CPUs that come online.
    pub cpu_news: Option<RawFd>,
    pub hints: Option<RawFd>,
    /// Each with the name by which its source takes it.
    pub for_sources: Vec<(String, RawFd)>,
    pub ring_size: usize,
    pub control: Control,
    pub spool: Option<RawFd>,
    pub kallsyms: Option<RawFd>,
}

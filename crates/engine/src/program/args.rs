//! The command line, which only a broker of the same release writes.

use std::os::fd::RawFd;
use std::str::FromStr;

use clap::{Parser, ValueEnum};
use unspool_perf::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Start {
    /// Enable them as soon as the rings are mapped
    Now,
    /// The kernel enables them at the target's next exec
    Exec,
}

#[derive(Debug, Parser)]
pub(super) struct Args {
    /// The description's text
    #[arg(long)]
    pub recording: String,
    #[arg(long)]
    pub capture_fd: RawFd,
    /// An eventfd that ends the recording when it becomes readable
    #[arg(long)]
    pub event_fd: Option<RawFd>,
    #[arg(long, required = true)]
    pub channel_fd: Vec<RawFd>,
    /// A perf event to read, and its CPU
    #[arg(long, value_parser = pair::<RawFd, i32>, required = true)]
    pub perf_fd: Vec<(RawFd, i32)>,
    /// The layout of this event's records, and of those after it
    #[arg(long, value_parser = pair::<RawFd, Layout>)]
    pub layout: Vec<(RawFd, Layout)>,
    /// An event that tells of mappings and tasks through the ring of its CPU
    #[arg(long, value_parser = pair::<RawFd, i32>)]
    pub side_band_fd: Vec<(RawFd, i32)>,
    /// A faster clock, which may take the place of the others in the ring of its CPU
    #[arg(long, value_parser = pair::<RawFd, i32>)]
    pub quick_fd: Vec<(RawFd, i32)>,
    /// An event that carries what BPF collects through the ring of its CPU
    #[arg(long, value_parser = pair::<RawFd, i32>)]
    pub bpf_output_fd: Vec<(RawFd, i32)>,
    /// The socket that brings new events for the CPUs that come online
    #[arg(long)]
    pub cpus_fd: Option<RawFd>,
    #[arg(long)]
    pub hints_fd: Option<RawFd>,
    /// A descriptor for a source, and the name by which that takes it
    #[arg(long, value_parser = pair::<RawFd, String>)]
    pub source_fd: Vec<(RawFd, String)>,
    #[arg(long)]
    pub ring_size: usize,
    /// The events are ours to start and stop, and those of one CPU share a ring
    #[arg(long)]
    pub start: Option<Start>,
    #[arg(long)]
    pub spool_fd: Option<RawFd>,
    #[arg(long)]
    pub kallsyms: Option<RawFd>,
}

fn pair<A: FromStr, B: FromStr>(text: &str) -> Result<(A, B), &'static str> {
    let (first, second) = text.split_once(':').unwrap_or_default();
    (first.parse().ok().zip(second.parse().ok()))
        .ok_or("expected two values with a colon between them")
}

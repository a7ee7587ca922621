//! The command line.

use std::os::fd::RawFd;

use clap::{Parser, ValueEnum};
use unspool_capture::Description;
use unspool_perf::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Start {
    /// Enable them as soon as the rings are mapped
    Now,
    /// The kernel enables them at the target's next exec
    Exec,
}

/// Turns perf rings into a Sysprof capture with whole call stacks.
///
/// unspoold and unspool start this program. It can also be run by hand on inherited descriptors.
#[derive(Debug, Parser)]
#[command(name = "unspool-unwinder", version)]
pub(crate) struct Args {
    /// A perf event to read, and its CPU; repeat it for each
    #[arg(long, value_name = "FD[:CPU]", value_parser = event, required = true)]
    pub perf_fd: Vec<(RawFd, i32)>,
    /// Where to write the capture: a socket, a pipe or a file
    #[arg(long, value_name = "FD")]
    pub capture_fd: RawFd,
    /// An eventfd that ends the recording when it becomes readable
    #[arg(long, value_name = "FD")]
    pub event_fd: Option<RawFd>,
    /// The size of the events' stack copies, or 0 if they have none
    #[arg(long, value_name = "N", default_value_t = 16_384, value_parser = clap::value_parser!(u32).range(..=1 << 16))]
    stack_size: u32,
    /// The kernel's symbols, to bundle as /proc/kallsyms
    #[arg(long, value_name = "FD")]
    pub kallsyms: Option<RawFd>,

    // The rest comes from a broker, which may be that of any earlier release.
    #[arg(long, hide = true, value_parser = description)]
    recording: Option<Description>,
    /// The layout of this event's records, and of those after it
    #[arg(long, hide = true, value_parser = layout)]
    pub layout: Vec<(RawFd, Layout)>,
    /// An event that tells of mappings and tasks through the ring of its CPU
    #[arg(long, hide = true, value_parser = event)]
    pub side_band_fd: Vec<(RawFd, i32)>,
    /// An event that carries what BPF collects through the ring of its CPU
    #[arg(long, hide = true, value_parser = event, requires = "hints_fd")]
    pub courier_fd: Vec<(RawFd, i32)>,
    /// The socket that brings new events for the CPUs that come online
    #[arg(long, hide = true, requires = "start")]
    pub cpus_fd: Option<RawFd>,
    #[arg(long, hide = true)]
    pub hints_fd: Option<RawFd>,
    #[arg(long, hide = true)]
    pub depot_fd: Option<RawFd>,
    /// The memory that a preloaded library writes to
    #[arg(long, hide = true, requires = "spool_fd")]
    pub arena_fd: Option<RawFd>,
    /// An iterator over the waiting threads, which leaves their records in the depot
    #[arg(long, hide = true, requires = "depot_fd")]
    pub scan_fd: Vec<RawFd>,
    #[arg(long, hide = true)]
    pub ring_size: Option<usize>,
    /// What the first release gives in place of a description
    #[arg(long, hide = true)]
    frequency: Option<u32>,
    /// The events are ours to start and stop, and those of one CPU share a ring
    #[arg(long, hide = true)]
    pub start: Option<Start>,
    #[arg(long, hide = true)]
    pub spool_fd: Option<RawFd>,
    #[arg(long, hide = true, requires = "lane_fd")]
    pub control_fd: Option<RawFd>,
    #[arg(long, hide = true)]
    pub lane_fd: Vec<RawFd>,
    /// The broker knows the requests for the files and the inspectors of runtimes
    #[arg(long, hide = true)]
    pub runtimes: bool,
}

impl Args {
    pub fn description(&self) -> Description {
        self.recording.clone().unwrap_or_else(|| {
            let mut description = Description::new();
            description.settings.stack_size = Some(self.stack_size);
            description.settings.frequency = self.frequency;
            description
        })
    }
}

/// An option that we would ignore is refused like an unknown flag, so the broker can say why.
fn description(text: &str) -> Result<Description, &'static str> {
    let description = Description::parse(text.as_bytes());
    let understood = description.to_text();
    let is_understood = |line| understood.lines().any(|known| known == line);
    (description.revision <= Description::REVISION && text.lines().all(is_understood))
        .then_some(description)
        .ok_or("it is from a later release of Unspool: upgrade this one")
}

fn event(text: &str) -> Result<(RawFd, i32), &'static str> {
    let (fd, cpu) = text.split_once(':').unwrap_or((text, "-1"));
    let cpu = cpu
        .parse()
        .ok()
        .filter(|cpu| (-1..=i16::MAX.into()).contains(cpu));
    fd.parse()
        .ok()
        .zip(cpu)
        .ok_or("expected a descriptor's number, and perhaps a colon and a CPU's number")
}

fn layout(text: &str) -> Result<(RawFd, Layout), &'static str> {
    let (fd, layout) = text.split_once(':').unwrap_or_default();
    Ok((
        fd.parse()
            .map_err(|_| "expected a descriptor's number and a colon")?,
        layout.parse()?,
    ))
}

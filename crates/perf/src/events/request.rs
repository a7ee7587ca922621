//! What is asked for, and why it may not be had.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use crate::bpf_outputs::{BpfError, Collector};
use crate::event_type::{EventType, EventTypeError, Nature};
use crate::{rate, tasks};

/// The most events in one recording. Attaching takes one for each thread on each CPU.
pub const MAX_EVENTS: usize = 32_768;
/// The smallest stack copy that may be asked for.
pub const MIN_STACK_SIZE: u32 = 512;

/// What to record.
#[derive(Clone, Debug)]
pub enum Target<'a> {
    /// These processes with their threads, and all that they start from now on.
    ///
    /// [`tasks::with_descendants`] adds the children that they already have.
    Processes {
        /// The processes. One that has ended is skipped, unless all have.
        pids: Vec<i32>,
        /// Whether sampling waits for each one's next exec.
        from_exec: bool,
    },
    /// The cgroup whose folder this is, and those below it.
    Cgroup(BorrowedFd<'a>),
    /// Every process.
    Everything,
}

/// A recording's settings.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    /// What to record.
    pub target: Target<'a>,
    /// What to sample by.
    pub event_type: EventType,
    /// Samples a second on each CPU, if that is a clock.
    pub frequency: u32,
    /// How much of the event lies between two samples, in place of the usual or the frequency's.
    pub period: Option<u64>,
    /// Whether to follow the threads while they wait too.
    pub wall: bool,
    /// Whether each context switch gets a record in any case.
    pub tells_switches: bool,
    /// Bytes of stack to copy, rounded up to a multiple of 8, with 65,536 standing for the
    /// kernel's largest. `None` takes the largest that the rings carry.
    pub stack_size: Option<u32>,
    /// Whether to sample in the kernel too, and keep its frames.
    pub kernel: bool,
    /// Who takes the stacks.
    pub stacks: Stacks,
    /// Whether BPF is to send no stacks after all, since the samples are only counted.
    pub is_bare: bool,
    /// Whether it is to run without end, and so gets small rings.
    pub is_lasting: bool,
    /// Whether only those of the processes' threads are followed that run now.
    pub only_running: bool,
    /// Whether each sample says which cgroup it is in.
    pub tells_cgroups: bool,
    /// Whether the clocks may run faster for a time; see [`super::Events::quick`].
    pub may_quicken: bool,
    /// A BPF program that has been loaded before, and cleared.
    pub spare: Option<Arc<Collector>>,
}

/// Who takes a recording's stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stacks {
    /// The kernel copies the top of each.
    Copied,
    /// BPF collects them. Processes have clocks of their own, which the kernel takes from one that
    /// gains privilege.
    ByTaskClocks,
    /// BPF collects them. Processes are picked from the ticks of each CPU's clock if that can be
    /// done, so that no task is too short to be seen.
    ByCpuClocks,
    /// The program sends them. The event only counts, and tells of mappings and tasks.
    Sent,
}

/// Why a recording's events could not be opened.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum OpenError {
    #[error("a frequency of {given} Hz is out of range: choose from 1 to {max}")]
    Frequency { given: u32, max: u32 },
    #[error(
        "a period of {given} is out of range: choose at least {least} of the event, which without -e is a nanosecond"
    )]
    Period { given: u64, least: u64 },
    #[error("{0}")]
    Conflict(&'static str),
    #[error("{0}")]
    EventType(#[from] EventTypeError),
    #[error("a stack size of {0} bytes is out of range: choose from {MIN_STACK_SIZE} to 65536")]
    StackSize(u32),
    #[error("the kernel refused perf_event_open ({source}); kernel.perf_event_paranoid is {}", .paranoid.map_or("unknown".into(), |level| level.to_string()))]
    Denied {
        source: io::Error,
        paranoid: Option<i64>,
    },
    #[error(
        "the kernel does not let you read that process: it is another user's, or kernel.yama.ptrace_scope is above 0; run as root, or install the service"
    )]
    NotTraceable,
    #[error("the process to record does not exist, or has ended")]
    NoSuchProcess,
    #[error(
        "attaching takes {needed} descriptors, one for each thread on each CPU, and the limit is \
         {limit}: raise `ulimit -n` (at most {MAX_EVENTS} are used), or record a cgroup or everything"
    )]
    TooManyEvents { needed: usize, limit: usize },
    #[error(
        "the folder is not a cgroup that perf events can follow: use one of the cgroup2 hierarchy, or of perf_event"
    )]
    NotACgroup,
    #[error("cannot keep the cgroup's folder open: {0}")]
    Cgroup(io::Error),
    #[error("cannot list the online CPUs in /sys/devices/system/cpu/online: {0}")]
    Topology(io::Error),
    #[error("{0}")]
    Bpf(#[from] BpfError),
    #[error("perf_event_open failed on CPU {cpu}: {source}")]
    Kernel { cpu: i32, source: io::Error },
}

impl OpenError {
    /// Whether no route and no privilege would help.
    pub fn is_of_request(&self) -> bool {
        matches!(
            self,
            Self::Frequency { .. }
                | Self::Period { .. }
                | Self::Conflict(_)
                | Self::EventType(EventTypeError::Unknown { .. })
                | Self::StackSize(_)
                | Self::NoSuchProcess
                | Self::NotACgroup
        )
    }
}

impl<'a> Request<'a> {
    /// One for the clock, with copies and without the kernel.
    pub fn new(target: Target<'a>, frequency: u32) -> Self {
        Self {
            target,
            event_type: EventType::default(),
            frequency,
            period: None,
            wall: false,
            tells_switches: false,
            stack_size: None,
            kernel: false,
            stacks: Stacks::Copied,
            is_bare: false,
            is_lasting: false,
            only_running: false,
            tells_cgroups: false,
            may_quicken: false,
            spare: None,
        }
    }

    /// The period that the samples will have.
    pub fn settled_period(&self) -> u64 {
        self.period.unwrap_or_else(|| match self.event_type.nature {
            Nature::Clock => rate::period(self.frequency),
            _ => self.event_type.usual_period(self.stacks == Stacks::Copied),
        })
    }

    /// Checks the numbers, and opens nothing.
    pub fn check(&self) -> Result<(), OpenError> {
        let max = rate::max_frequency();
        if !(1..=max).contains(&self.frequency) {
            return Err(OpenError::Frequency {
                given: self.frequency,
                max,
            });
        }
        let least = match self.event_type.nature {
            Nature::Clock => 1_000_000_000_u64.div_ceil(max.into()),
            _ => 1,
        };
        if let Some(given) = self.period.filter(|&it| it < least) {
            return Err(OpenError::Period { given, least });
        }
        match self.stack_size {
            Some(size) if !(MIN_STACK_SIZE..=1 << 16).contains(&size) => {
                Err(OpenError::StackSize(size))
            }
            _ => Ok(()),
        }
    }

    /// The threads that get events, or what stands for them.
    pub fn threads(&self) -> Vec<i32> {
        match &self.target {
            Target::Processes { pids, .. } => {
                let threads: BTreeSet<_> =
                    pids.iter().flat_map(|&pid| tasks::threads(pid)).collect();
                let is_wanted = |&tid: &i32| {
                    !self.only_running || tasks::Stat::of(tid).is_some_and(|it| it.state == b'R')
                };
                threads.into_iter().filter(is_wanted).collect()
            }
            Target::Cgroup(folder) => vec![folder.as_raw_fd()],
            Target::Everything => vec![-1],
        }
    }
}

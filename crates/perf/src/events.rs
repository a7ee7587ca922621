//! Opening the events of a whole recording: one for each CPU and thread.

mod opener;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::libc;
use unspool_bpf::family::Family;
use unspool_sys::perf::{Attributes, bindings as sys};

use crate::couriers::{BpfError, Couriers};
use crate::layout::{Layout, USER_REGISTERS, field};
use crate::sizing::{self, MAX_STACK_SIZE};
use crate::{rate, tasks, topology};
pub use opener::most_descriptors;
use opener::{Opener, without_stacks};

/// The smallest stack copy that may be asked for.
pub const MIN_STACK_SIZE: u32 = 512;
/// The most events in one recording. Attaching takes one for each thread on each CPU.
pub const MAX_EVENTS: usize = 32_768;
/// BPF copies whole stacks until it has hints, so the reader is woken whenever this much has come.
const WAKING_BYTES: u32 = 2 << 20;
/// How often attaching starts over because the target made a thread meanwhile.
const ATTACH_ATTEMPTS: usize = 3;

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
    /// Samples a second on each CPU.
    pub frequency: u32,
    /// Bytes of stack to copy, rounded up to a multiple of 8, with 65,536 standing for the
    /// kernel's largest. `None` takes the largest that the rings carry.
    pub stack_size: Option<u32>,
    /// Whether to sample in the kernel too, and keep its frames.
    pub kernel: bool,
    /// Who takes the stacks.
    pub stacks: Stacks,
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
}

/// One open event.
#[derive(Debug)]
pub struct Event {
    /// Its descriptor.
    pub fd: OwnedFd,
    /// Its CPU, or -1.
    pub cpu: i32,
    /// The layout of its records.
    pub layout: Layout,
}

/// Who starts and stops a set of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// The client that opened them. Each has a ring of its own.
    Client,
    /// The unwinder, once it has mapped one ring for each CPU.
    Unwinder,
    /// As `Unwinder`, but the kernel starts them at the target's next exec.
    Exec,
}

/// The events of one recording.
#[derive(Debug)]
pub struct Events {
    /// The events.
    pub list: Vec<Event>,
    /// Events that take no samples, and tell of mappings and tasks through the same rings. The
    /// kernel counts each event's losses, so this tells lost samples from other lost records.
    /// If there are none, those in `list` tell of everything.
    pub side_band: Vec<Event>,
    /// What collects the stacks, unless the kernel copies them.
    pub couriers: Option<Couriers>,
    /// Whether `list` has the clocks of the CPUs although the target is processes. The side band
    /// then counts their CPU time.
    pub picks_tasks: bool,
    /// Who starts and stops them.
    pub control: Control,
    /// The size of their stack copies.
    pub stack_size: u32,
    /// The size of each ring; see [`sizing::ring_size`].
    pub ring_size: usize,
}

impl Events {
    /// The memory that the rings lock.
    pub fn locked_bytes(&self) -> usize {
        let cpus: BTreeSet<_> = self.list.iter().map(|event| event.cpu).collect();
        self.ring_size
            * if self.control == Control::Client {
                self.list.len()
            } else {
                cpus.len()
            }
    }
}

/// Why a recording's events could not be opened.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum OpenError {
    #[error("a frequency of {given} Hz is out of range: choose from 1 to {max}")]
    Frequency { given: u32, max: u32 },
    #[error("a stack size of {0} bytes is out of range: choose from {MIN_STACK_SIZE} to 65536")]
    StackSize(u32),
    #[error("the kernel refused perf_event_open ({source}); kernel.perf_event_paranoid is {}", .paranoid.map_or("unknown".into(), |level| level.to_string()))]
    Denied {
        source: io::Error,
        paranoid: Option<i64>,
    },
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

impl Request<'_> {
    /// Checks the numbers, and opens nothing.
    pub fn check(&self) -> Result<(), OpenError> {
        let max = rate::max_frequency();
        if !(1..=max).contains(&self.frequency) {
            return Err(OpenError::Frequency {
                given: self.frequency,
                max,
            });
        }
        match self.stack_size {
            Some(size) if !(MIN_STACK_SIZE..=1 << 16).contains(&size) => {
                Err(OpenError::StackSize(size))
            }
            _ => Ok(()),
        }
    }

    fn threads(&self) -> Vec<i32> {
        match &self.target {
            Target::Processes { pids, .. } => {
                let threads: BTreeSet<_> =
                    pids.iter().flat_map(|&pid| tasks::threads(pid)).collect();
                threads.into_iter().collect()
            }
            Target::Cgroup(folder) => vec![folder.as_raw_fd()],
            Target::Everything => vec![-1],
        }
    }
}

/// Opens a disabled cpu-clock on every online CPU, with the period of [`rate::period`].
///
/// Cycles are no measure of time: their length varies, and to hold a frequency the kernel gives
/// each new task a burst of tiny periods.
///
/// The soft limit on descriptors is raised if they need it.
pub fn open(request: &Request<'_>) -> Result<Events, OpenError> {
    request.check()?;
    let cpus = topology::online_cpus(Path::new("/sys")).map_err(OpenError::Topology)?;
    let lockable = sizing::lockable_bytes(cpus.len());
    let stack_size = match request.stack_size {
        Some(size) => size.next_multiple_of(8).min(MAX_STACK_SIZE),
        None => sizing::default_stack_size(request.frequency, cpus.len(), lockable),
    };
    let ring_size = match request.stacks {
        Stacks::Copied => sizing::ring_size(request.frequency, stack_size, cpus.len(), lockable),
        _ => sizing::ring_size_for_bpf(request.frequency, cpus.len(), lockable),
    };
    let from_exec = matches!(
        request.target,
        Target::Processes {
            from_exec: true,
            ..
        }
    );
    let pids = match &request.target {
        // The unwinder waits for one exec only.
        Target::Processes { pids, .. } if pids.len() == 1 || !from_exec => Some(pids),
        _ => None,
    };
    let pids = pids.filter(|_| request.stacks == Stacks::ByCpuClocks);
    let family = pids.and_then(|pids| Some((Family::new().ok()?, pids)));
    let mut couriers = match request.stacks {
        Stacks::Copied => None,
        _ => Some(Couriers::open(
            &cpus,
            request.kernel,
            family.as_ref().map(|it| &it.0),
        )?),
    };
    let mut attributes = Attributes {
        kind: sys::PERF_TYPE_SOFTWARE,
        config: sys::PERF_COUNT_SW_CPU_CLOCK.into(),
        sample_period: rate::period(request.frequency),
        exclude_idle: true,
        sample_type: field::USUAL,
        sample_regs_user: USER_REGISTERS,
        sample_stack_user: stack_size,
        clockid: Some(libc::CLOCK_MONOTONIC),
        disabled: true,
        enable_on_exec: from_exec,
        inherit: matches!(request.target, Target::Processes { .. }),
        exclude_kernel: !request.kernel,
        exclude_callchain_kernel: !request.kernel,
        sample_id_all: true,
        ..Attributes::default()
    };
    if couriers.is_some() {
        // The kernel would work out all the other fields before the program drops them.
        attributes = without_stacks(&attributes, field::LEAN);
        let half_a_ring = u32::try_from(ring_size / 2).unwrap_or(u32::MAX);
        (attributes.watermark, attributes.wakeup_events) = (true, half_a_ring.min(WAKING_BYTES));
    }
    let opener = Opener {
        request,
        cpus: &cpus,
        couriers: couriers.as_ref(),
    };
    // A thread made meanwhile may or may not have inherited events, and attaching to it as well
    // could count it twice. So start over.
    let mut threads = request.threads();
    let mut attempt = 1;
    let (list, side_band) = loop {
        let opened = match family {
            Some(_) => opener.on_cpus(&attributes, &threads)?,
            None => opener.best(&attributes, &threads)?,
        };
        let now = request.threads();
        if attempt == ATTACH_ATTEMPTS || now.iter().all(|tid| threads.binary_search(tid).is_ok()) {
            break opened;
        }
        (threads, attempt) = (now, attempt + 1);
    };
    if list.is_empty() || (family.is_some() && side_band.is_empty()) {
        return Err(OpenError::NoSuchProcess);
    }
    if let Some(((family, pids), couriers)) = family.as_ref().zip(couriers.as_mut()) {
        // This comes last, so that no child is sampled whose mappings go untold.
        let link = family.follow(pids).map_err(BpfError::from)?;
        couriers.links.push(link);
    }
    Ok(Events {
        list,
        side_band,
        couriers,
        picks_tasks: family.is_some(),
        control: if from_exec {
            Control::Exec
        } else {
            Control::Unwinder
        },
        stack_size,
        ring_size,
    })
}

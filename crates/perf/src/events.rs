//! Opening the events of a whole recording: one for each CPU and thread.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use unspool_sys::perf::{self, Attributes, bindings as sys};

use crate::layout::{Layout, USER_REGISTERS, field};
use crate::sizing::{self, MAX_STACK_SIZE};
use crate::{rate, tasks, topology};

/// The smallest stack copy that may be asked for.
pub const MIN_STACK_SIZE: u32 = 512;
/// The most events in one recording. Attaching takes one for each thread on each CPU.
pub const MAX_EVENTS: usize = 32_768;
/// Up to this many events, each has a companion for the other records; see [`Events::side_band`].
const MAX_WITH_SIDE_BAND: usize = 512;
/// Every fork copies the events of all CPUs, so past this many that is not doubled.
const MAX_CPUS_WITH_INHERITED_SIDE_BAND: usize = 16;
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
    let from_exec = matches!(
        request.target,
        Target::Processes {
            from_exec: true,
            ..
        }
    );
    let attributes = Attributes {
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
    // A thread made meanwhile may or may not have inherited events, and attaching to it as well
    // could count it twice. So start over.
    let mut threads = request.threads();
    let mut attempt = 1;
    let (list, side_band) = loop {
        let opened = open_best(request, &attributes, &cpus, &threads)?;
        let now = request.threads();
        if attempt == ATTACH_ATTEMPTS || now.iter().all(|tid| threads.binary_search(tid).is_ok()) {
            break opened;
        }
        (threads, attempt) = (now, attempt + 1);
    };
    if list.is_empty() {
        return Err(OpenError::NoSuchProcess);
    }
    Ok(Events {
        list,
        side_band,
        control: if from_exec {
            Control::Exec
        } else {
            Control::Unwinder
        },
        stack_size,
        ring_size: sizing::ring_size(request.frequency, stack_size, cpus.len(), lockable),
    })
}

/// The most descriptors that [`open`] returns for so many pairs of a thread and a CPU.
pub fn most_descriptors(pairs: usize) -> usize {
    if pairs <= MAX_WITH_SIDE_BAND {
        2 * pairs
    } else {
        pairs
    }
}

fn reserve_descriptors(needed: usize) -> Result<(), OpenError> {
    /// For the sockets and files beside the events.
    const SPARE: usize = 96;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((0, u64::MAX));
    let limit = hard.min((MAX_EVENTS + SPARE) as u64) as usize;
    if needed + SPARE > limit {
        return Err(OpenError::TooManyEvents {
            needed: needed + SPARE,
            limit,
        });
    }
    if (needed + SPARE) as u64 > soft {
        // If this fails, opening the events says so.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    Ok(())
}

/// The events that sample, and their side band if they can have one.
fn open_best(
    request: &Request<'_>,
    sampler: &Attributes,
    cpus: &[i32],
    threads: &[i32],
) -> Result<(Vec<Event>, Vec<Event>), OpenError> {
    let pairs = threads.len() * cpus.len();
    reserve_descriptors(pairs)?;
    let open = |attributes: &_| open_all(request, attributes, cpus, threads);
    let counting_loss = |base: &Attributes| Attributes {
        read_format: sys::PERF_FORMAT_LOST.into(),
        ..base.clone()
    };
    let telling_all = |base: &Attributes| Attributes {
        comm: true,
        mmap: true,
        mmap2: true,
        task: true,
        ..base.clone()
    };
    let dummy = Attributes {
        config: sys::PERF_COUNT_SW_DUMMY.into(),
        sample_period: 0,
        sample_type: field::IDENTIFIER | field::TID | field::TIME,
        sample_regs_user: 0,
        sample_stack_user: 0,
        ..sampler.clone()
    };
    if pairs <= MAX_WITH_SIDE_BAND
        && (!sampler.inherit || cpus.len() <= MAX_CPUS_WITH_INHERITED_SIDE_BAND)
        && reserve_descriptors(2 * pairs).is_ok()
        // These come first, so that no child inherits samples without the rest.
        && let Ok(side_band) = open(&counting_loss(&telling_all(&dummy)))
        && let Ok(list) = open(&counting_loss(sampler))
    {
        return Ok((list, side_band));
    }
    // Kernels before 6.0 keep no count of lost records.
    let single = telling_all(sampler);
    let list = open(&counting_loss(&single)).or_else(|_| open(&single))?;
    Ok((list, Vec::new()))
}

fn open_all(
    request: &Request<'_>,
    attributes: &Attributes,
    cpus: &[i32],
    threads: &[i32],
) -> Result<Vec<Event>, OpenError> {
    let is_cgroup = matches!(request.target, Target::Cgroup(_));
    let flags = if is_cgroup {
        sys::PERF_FLAG_PID_CGROUP.into()
    } else {
        0
    };
    let mut list = Vec::new();
    for &cpu in cpus {
        for &tid in threads {
            match perf::open(attributes, tid, cpu, None, flags) {
                Ok(fd) => list.push(Event {
                    fd,
                    cpu,
                    layout: Layout::of(attributes),
                }),
                Err(source) => match source.raw_os_error().unwrap_or(0) {
                    libc::ESRCH => {}
                    libc::EACCES | libc::EPERM => {
                        let paranoid = sizing::kernel_setting("perf_event_paranoid");
                        return Err(OpenError::Denied { source, paranoid });
                    }
                    libc::EBADF | libc::ENOENT if is_cgroup => return Err(OpenError::NotACgroup),
                    _ => {
                        return Err(OpenError::Kernel { cpu, source });
                    }
                },
            }
        }
    }
    Ok(list)
}

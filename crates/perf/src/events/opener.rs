//! Which events sample, and which tell of mappings and tasks.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use unspool_sys::perf::{self, Attributes, bindings as sys};

use super::request::{MAX_EVENTS, OpenError, Request, Stacks, Target};
use crate::bpf_outputs::{BpfError, BpfOutputs};
use crate::layout::{Layout, field};
use crate::rate::QUICKNESS;
use crate::sizing;
use crate::topology::Cpus;

/// Up to this many events, each has a companion for the other records; see [`super::Events::side_band`].
const MAX_WITH_SIDE_BAND: usize = 512;
/// Every fork copies the events of all CPUs, so past this many that is not doubled.
const MAX_CPUS_WITH_INHERITED_SIDE_BAND: usize = 16;
pub(super) const ANY_TASK: i32 = -1;
/// What it takes to notice that a CPU has gone offline.
pub(super) const SENTINEL_DESCRIPTORS: usize = 2;

/// One open event.
#[derive(Debug)]
pub struct PerfEvent {
    /// Its descriptor.
    pub fd: OwnedFd,
    /// Its CPU, or -1.
    pub cpu: i32,
    /// The layout of its records.
    pub layout: Layout,
}

/// The most descriptors that [`open`](super::open) returns for so many threads and CPUs.
pub fn most_descriptors(threads: usize, cpus: usize, wall: bool) -> usize {
    let pairs = threads * cpus;
    let companions = if pairs <= MAX_WITH_SIDE_BAND {
        2 * pairs
    } else {
        2 * cpus
    };
    pairs * (1 + usize::from(wall)) + companions + cpus * (1 + SENTINEL_DESCRIPTORS)
}

pub(super) fn reserve_descriptors(needed: usize) -> Result<(), OpenError> {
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

pub(super) fn without_stacks(base: &Attributes, sample_type: u64) -> Attributes {
    Attributes {
        sample_type,
        sample_regs_user: 0,
        sample_stack_user: 0,
        ..base.clone()
    }
}

fn counting_loss(base: &Attributes) -> Attributes {
    Attributes {
        read_format: sys::PERF_FORMAT_LOST.into(),
        ..base.clone()
    }
}

pub(super) fn refusal(cpu: i32, source: io::Error) -> OpenError {
    match source.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            let paranoid = sizing::kernel_setting("perf_event_paranoid");
            OpenError::Denied { source, paranoid }
        }
        _ => OpenError::Kernel { cpu, source },
    }
}

/// What holds the ring of a CPU that is offline, and so can have no event of its own yet. It is an
/// event of this process that never runs.
fn placeholder(sampler: &Attributes, cpu: i32) -> Option<PerfEvent> {
    let attributes = Attributes {
        kind: sys::PERF_TYPE_SOFTWARE,
        config: sys::PERF_COUNT_SW_DUMMY.into(),
        read_format: sampler.read_format,
        clockid: sampler.clockid,
        watermark: sampler.watermark,
        wakeup_events: sampler.wakeup_events,
        disabled: true,
        exclude_kernel: true,
        ..Attributes::default()
    };
    let fd = perf::open(&attributes, std::process::id() as i32, cpu, None, 0).ok()?;
    let layout = Layout::of(sampler);
    Some(PerfEvent { fd, cpu, layout })
}

pub(super) fn of_switches(inherit: bool) -> Attributes {
    Attributes {
        kind: sys::PERF_TYPE_SOFTWARE,
        config: sys::PERF_COUNT_SW_CONTEXT_SWITCHES.into(),
        sample_period: 1,
        inherit,
        ..Attributes::default()
    }
}

pub(super) struct EventOpener<'a> {
    pub request: &'a Request<'a>,
    pub cpus: &'a Cpus,
    /// What is attached to each event that samples.
    pub bpf_outputs: Option<&'a BpfOutputs>,
    /// Whether those are the CPUs' own events, although the target is processes.
    pub picks_tasks: bool,
}

/// Events of one kind.
pub(super) struct EventGroup {
    pub events: Vec<PerfEvent>,
    /// Set if they are those of CPUs, and not of tasks.
    pub of_cpus: Option<Attributes>,
}

impl EventGroup {
    /// Has the list start each CPU's ring, in the order of the CPUs.
    pub fn with_placeholders(mut self, cpus: &Cpus) -> Vec<PerfEvent> {
        if let Some(sampler) = &self.of_cpus {
            let offline = cpus.present.iter().filter(|&&cpu| !cpus.is_online(cpu));
            (self.events).extend(offline.filter_map(|&cpu| placeholder(sampler, cpu)));
            self.events.sort_by_key(|it| it.cpu);
        }
        self.events
    }
}

/// The events that sample, and their side band.
type SamplersAndSideBand = Result<(EventGroup, EventGroup), OpenError>;

impl EventOpener<'_> {
    fn telling_all(&self, base: &Attributes) -> Attributes {
        Attributes {
            cgroup: self.request.tells_cgroups,
            comm: true,
            mmap: true,
            mmap2: true,
            task: true,
            context_switch: self.request.tells_switches
                || self.request.wall && self.request.stacks == Stacks::Copied,
            ..base.clone()
        }
    }

    fn side_band_of(&self, sampler: &Attributes) -> Attributes {
        counting_loss(&self.telling_all(&Attributes {
            sample_period: 0,
            ..without_stacks(sampler, field::IDENTIFIER | field::TID | field::TIME)
        }))
    }

    pub fn samplers(&self, sampler: &Attributes, threads: &[i32]) -> SamplersAndSideBand {
        match self.picks_tasks {
            true => self.on_cpus(sampler, threads),
            false => self.best(sampler, threads),
        }
    }

    /// The target's own events, with a side band if they can have one.
    fn best(&self, sampler: &Attributes, threads: &[i32]) -> SamplersAndSideBand {
        let cpus = self.cpus.present.len();
        let pairs = threads.len() * cpus;
        let mut others = cpus * SENTINEL_DESCRIPTORS;
        if self.request.stacks != Stacks::Copied {
            others += cpus + pairs * usize::from(self.request.wall);
        }
        reserve_descriptors(pairs + others)?;
        let open = |attributes: &_| self.all(attributes, threads);
        let silent = Attributes {
            kind: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            ..self.side_band_of(sampler)
        };
        if pairs <= MAX_WITH_SIDE_BAND
            && (!sampler.inherit || self.cpus.online().count() <= MAX_CPUS_WITH_INHERITED_SIDE_BAND)
            && reserve_descriptors(2 * pairs + others).is_ok()
            // These come first, so that no child inherits samples without the rest.
            && let Ok(side_band) = open(&silent)
            && let Ok(list) = open(&counting_loss(sampler))
        {
            return Ok((list, side_band));
        }
        // Kernels before 6.0 keep no count of lost records.
        let single = self.telling_all(sampler);
        let list = open(&counting_loss(&single)).or_else(|_| open(&single))?;
        let none = EventGroup {
            events: Vec::new(),
            of_cpus: None,
        };
        Ok((list, none))
    }

    /// See [`super::Events::quick`].
    pub fn quick(&self, sampler: &Attributes, threads: &[i32]) -> Option<Vec<PerfEvent>> {
        let (needed, threads) = match self.picks_tasks {
            true => (threads.len() + 4, &[ANY_TASK][..]),
            false => (3 * threads.len() + 1, threads),
        };
        reserve_descriptors((needed + SENTINEL_DESCRIPTORS) * self.cpus.present.len()).ok()?;
        let stopped = Attributes {
            inherit: !self.picks_tasks,
            enable_on_exec: false,
            sample_period: sampler.sample_period / QUICKNESS,
            ..counting_loss(sampler)
        };
        Some(self.all(&stopped, threads).ok()?.events)
    }

    /// The CPUs' events, and a side band that follows the threads and counts their share.
    fn on_cpus(&self, sampler: &Attributes, threads: &[i32]) -> SamplersAndSideBand {
        reserve_descriptors((threads.len() + 3 + SENTINEL_DESCRIPTORS) * self.cpus.present.len())?;
        let of_cpu = Attributes {
            inherit: false,
            enable_on_exec: false,
            disabled: !sampler.enable_on_exec,
            ..counting_loss(sampler)
        };
        let list = self.all(&of_cpu, &[ANY_TASK])?;
        Ok((list, self.all(&self.side_band_of(sampler), threads)?))
    }

    /// Events that run `program` whenever a task that is sampled leaves its CPU.
    pub fn switches(
        &self,
        threads: &[i32],
        program: BorrowedFd<'_>,
    ) -> Result<Vec<OwnedFd>, OpenError> {
        let threads = if self.picks_tasks {
            &[ANY_TASK]
        } else {
            threads
        };
        let attributes = of_switches(self.is_of_tasks(threads));
        let events = self.each(&attributes, threads, |event| {
            perf::set_program(event, program)
        })?;
        Ok(events.into_iter().map(|event| event.fd).collect())
    }

    fn is_of_tasks(&self, threads: &[i32]) -> bool {
        matches!(self.request.target, Target::Processes { .. }) && threads != [ANY_TASK]
    }

    fn all(&self, attributes: &Attributes, threads: &[i32]) -> Result<EventGroup, OpenError> {
        let bpf_outputs = self.bpf_outputs.filter(|_| attributes.sample_period != 0);
        let events = self.each(attributes, threads, |event| {
            bpf_outputs.map_or(Ok(()), |it| it.attach(event))
        })?;
        let of_cpus = (!self.is_of_tasks(threads)).then(|| attributes.clone());
        Ok(EventGroup { events, of_cpus })
    }

    fn each(
        &self,
        attributes: &Attributes,
        threads: &[i32],
        attach: impl Fn(BorrowedFd<'_>) -> io::Result<()>,
    ) -> Result<Vec<PerfEvent>, OpenError> {
        let is_cgroup = matches!(self.request.target, Target::Cgroup(_));
        let flags = if is_cgroup {
            sys::PERF_FLAG_PID_CGROUP.into()
        } else {
            0
        };
        let mut list = Vec::new();
        for &cpu in &self.cpus.present {
            // A task's event can wait for its CPU.
            let is_online = self.cpus.is_online(cpu);
            if !is_online && !self.is_of_tasks(threads) {
                continue;
            }
            for &tid in threads {
                match perf::open(attributes, tid, cpu, None, flags) {
                    Ok(fd) => {
                        attach(fd.as_fd()).map_err(BpfError::from)?;
                        let layout = Layout::of(attributes);
                        list.push(PerfEvent { fd, cpu, layout });
                    }
                    Err(source) => match source.raw_os_error().unwrap_or(0) {
                        libc::ESRCH => {}
                        // Some hardware's cannot. That CPU then has no ring.
                        libc::ENODEV | libc::ENOENT | libc::EINVAL if !is_online => {}
                        libc::EBADF | libc::ENOENT if is_cgroup => {
                            return Err(OpenError::NotACgroup);
                        }
                        _ => return Err(refusal(cpu, source)),
                    },
                }
            }
        }
        Ok(list)
    }
}

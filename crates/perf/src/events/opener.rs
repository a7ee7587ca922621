//! Which events sample, and which tell of mappings and tasks.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use unspool_sys::perf::{self, Attributes, bindings as sys};

use super::{Event, MAX_EVENTS, OpenError, Request, Stacks, Target};
use crate::couriers::{BpfError, Couriers};
use crate::layout::{Layout, field};
use crate::sizing;

/// Up to this many events, each has a companion for the other records; see [`super::Events::side_band`].
const MAX_WITH_SIDE_BAND: usize = 512;
/// Every fork copies the events of all CPUs, so past this many that is not doubled.
const MAX_CPUS_WITH_INHERITED_SIDE_BAND: usize = 16;
const ANY_TASK: i32 = -1;

/// The most descriptors that [`open`](super::open) returns for so many threads and CPUs.
pub fn most_descriptors(threads: usize, cpus: usize, wall: bool) -> usize {
    let pairs = threads * cpus;
    let companions = if pairs <= MAX_WITH_SIDE_BAND {
        pairs
    } else {
        cpus
    };
    pairs * (1 + usize::from(wall)) + companions + cpus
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

pub(super) struct Opener<'a> {
    pub request: &'a Request<'a>,
    pub cpus: &'a [i32],
    /// What is attached to each event that samples.
    pub couriers: Option<&'a Couriers>,
    /// Whether those are the CPUs' own events, although the target is processes.
    pub picks_tasks: bool,
}

/// The events that sample, and their side band.
type Opened = Result<(Vec<Event>, Vec<Event>), OpenError>;

impl Opener<'_> {
    fn telling_all(&self, base: &Attributes) -> Attributes {
        Attributes {
            cgroup: self.request.tells_cgroups,
            comm: true,
            mmap: true,
            mmap2: true,
            task: true,
            context_switch: self.request.wall && self.request.stacks == Stacks::Copied,
            ..base.clone()
        }
    }

    fn side_band_of(&self, sampler: &Attributes) -> Attributes {
        counting_loss(&self.telling_all(&Attributes {
            sample_period: 0,
            ..without_stacks(sampler, field::IDENTIFIER | field::TID | field::TIME)
        }))
    }

    pub fn samplers(&self, sampler: &Attributes, threads: &[i32]) -> Opened {
        match self.picks_tasks {
            true => self.on_cpus(sampler, threads),
            false => self.best(sampler, threads),
        }
    }

    /// The target's own events, with a side band if they can have one.
    fn best(&self, sampler: &Attributes, threads: &[i32]) -> Opened {
        let pairs = threads.len() * self.cpus.len();
        let mut others = 0;
        if self.request.stacks != Stacks::Copied {
            others = self.cpus.len() + pairs * usize::from(self.request.wall);
        }
        reserve_descriptors(pairs + others)?;
        let open = |attributes: &_| self.all(attributes, threads);
        let silent = Attributes {
            kind: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            ..self.side_band_of(sampler)
        };
        if pairs <= MAX_WITH_SIDE_BAND
            && (!sampler.inherit || self.cpus.len() <= MAX_CPUS_WITH_INHERITED_SIDE_BAND)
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
        Ok((list, Vec::new()))
    }

    /// The CPUs' events, and a side band that follows the threads and counts their share.
    fn on_cpus(&self, sampler: &Attributes, threads: &[i32]) -> Opened {
        reserve_descriptors((threads.len() + 3) * self.cpus.len())?;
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
        let attributes = Attributes {
            kind: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_CONTEXT_SWITCHES.into(),
            sample_period: 1,
            inherit: !self.picks_tasks && matches!(self.request.target, Target::Processes { .. }),
            ..Attributes::default()
        };
        let events = self.each(&attributes, threads, |event| {
            perf::set_program(event, program)
        })?;
        Ok(events.into_iter().map(|event| event.fd).collect())
    }

    fn all(&self, attributes: &Attributes, threads: &[i32]) -> Result<Vec<Event>, OpenError> {
        let couriers = self.couriers.filter(|_| attributes.sample_period != 0);
        self.each(attributes, threads, |event| {
            couriers.map_or(Ok(()), |it| it.attach(event))
        })
    }

    fn each(
        &self,
        attributes: &Attributes,
        threads: &[i32],
        attach: impl Fn(BorrowedFd<'_>) -> io::Result<()>,
    ) -> Result<Vec<Event>, OpenError> {
        let is_cgroup = matches!(self.request.target, Target::Cgroup(_));
        let flags = if is_cgroup {
            sys::PERF_FLAG_PID_CGROUP.into()
        } else {
            0
        };
        let mut list = Vec::new();
        for &cpu in self.cpus {
            for &tid in threads {
                match perf::open(attributes, tid, cpu, None, flags) {
                    Ok(fd) => {
                        attach(fd.as_fd()).map_err(BpfError::from)?;
                        let layout = Layout::of(attributes);
                        list.push(Event { fd, cpu, layout });
                    }
                    Err(source) => match source.raw_os_error().unwrap_or(0) {
                        libc::ESRCH => {}
                        libc::EACCES | libc::EPERM => {
                            let paranoid = sizing::kernel_setting("perf_event_paranoid");
                            return Err(OpenError::Denied { source, paranoid });
                        }
                        libc::EBADF | libc::ENOENT if is_cgroup => {
                            return Err(OpenError::NotACgroup);
                        }
                        _ => return Err(OpenError::Kernel { cpu, source }),
                    },
                }
            }
        }
        Ok(list)
    }
}

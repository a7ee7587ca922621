//! Opening a CPU's own events again when it has come online.
//!
//! The kernel ends them for good when the CPU goes offline, as all but one do in a suspend, and
//! tells nobody. The events of tasks and all rings outlast that.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use unspool_sys::perf::{self, Attributes, bindings as sys};

use super::opener::{ANY_TASK, refusal};
use super::request::OpenError;
use crate::bpf_outputs::Dispatch;
use crate::topology::{self, Cpus};

/// A group of two events that never run. The kernel breaks it up when it ends a CPU's events.
/// Reading it does not wake the CPU, as reading one of those would.
#[derive(Debug)]
pub(super) struct Sentinel {
    leader: File,
    _member: OwnedFd,
}

impl Sentinel {
    /// It must be opened before the events that it stands for.
    fn open(cpu: i32) -> io::Result<Self> {
        let attributes = Attributes {
            kind: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            read_format: sys::PERF_FORMAT_GROUP.into(),
            disabled: true,
            exclude_kernel: true,
            ..Attributes::default()
        };
        let leader = perf::open(&attributes, ANY_TASK, cpu, None, 0)?;
        Ok(Self {
            _member: perf::open(&attributes, ANY_TASK, cpu, Some(leader.as_fd()), 0)?,
            leader: leader.into(),
        })
    }

    pub fn of_each_online(cpus: &Cpus) -> Result<Vec<(i32, Self)>, OpenError> {
        let open = |cpu| Ok((cpu, Self::open(cpu).map_err(|it| refusal(cpu, it))?));
        cpus.online().map(open).collect()
    }

    fn is_whole(&self) -> bool {
        let mut words = [[0; 8]; 3];
        let read = (&self.leader).read(words.as_flattened_mut());
        read.is_ok() && u64::from_ne_bytes(words[0]) == 2
    }
}

/// Those of a recording's events that belong to a CPU and to no task.
#[derive(Debug, Default)]
pub(super) struct Recipe {
    pub sampler: Option<Attributes>,
    pub side_band: Option<Attributes>,
    /// With the program that runs at each.
    pub switches: Option<(Attributes, OwnedFd)>,
    pub cgroup: Option<OwnedFd>,
    pub dispatch: Option<Dispatch>,
    /// Whether the dispatch's program runs at the sampler's samples.
    pub attaches: bool,
}

/// New events for one CPU's ring. Only the output event is enabled.
#[derive(Debug)]
#[allow(missing_docs, reason = "they are as in `Events`")]
pub struct Renewal {
    pub sampler: Option<OwnedFd>,
    pub side_band: Option<OwnedFd>,
    pub bpf_output: Option<OwnedFd>,
}

impl Recipe {
    fn event(&self, attributes: &Attributes, cpu: i32) -> io::Result<OwnedFd> {
        let Some(folder) = &self.cgroup else {
            return perf::open(attributes, ANY_TASK, cpu, None, 0);
        };
        let flags = sys::PERF_FLAG_PID_CGROUP.into();
        perf::open(attributes, folder.as_raw_fd(), cpu, None, flags)
    }

    fn open(&self, cpu: i32) -> io::Result<(Covered, Renewal)> {
        let sentinel = Sentinel::open(cpu)?;
        let disabled = |base: &Attributes| {
            let attributes = Attributes {
                disabled: true,
                ..base.clone()
            };
            self.event(&attributes, cpu)
        };
        let dispatch = self.dispatch.as_ref();
        let renewal = Renewal {
            sampler: self.sampler.as_ref().map(disabled).transpose()?,
            side_band: self.side_band.as_ref().map(disabled).transpose()?,
            bpf_output: dispatch.map(|it| it.bpf_output(cpu)).transpose()?,
        };
        if let (Some(sampler), Some(dispatch), true) = (&renewal.sampler, dispatch, self.attaches) {
            perf::set_program(sampler.as_fd(), dispatch.collector.program())?;
        }
        let switches = self.switches.as_ref().map(|(attributes, program)| {
            let event = self.event(attributes, cpu)?;
            perf::set_program(event.as_fd(), program.as_fd()).map(|()| event)
        });
        let covered = Covered {
            sentinel,
            _switches: switches.transpose()?,
        };
        Ok((covered, renewal))
    }
}

#[derive(Debug)]
struct Covered {
    sentinel: Sentinel,
    _switches: Option<OwnedFd>,
}

#[derive(Debug)]
struct Cpu {
    number: i32,
    /// One that was plugged in after the start has none.
    has_ring: bool,
    covered: Option<Covered>,
}

/// The CPUs that a recording may lose or gain, and what it takes to sample them again.
#[derive(Debug)]
pub struct Standby {
    recipe: Recipe,
    cpus: Vec<Cpu>,
}

impl Standby {
    /// `sentinels` is `None` if all events are those of tasks. Then there may be nothing to watch.
    pub(super) fn new(
        recipe: Recipe,
        cpus: &Cpus,
        sentinels: Option<Vec<(i32, Sentinel)>>,
        has_ring: impl Fn(i32) -> bool,
    ) -> Option<Self> {
        let offline = (cpus.offline.iter())
            .filter(|&&cpu| sentinels.is_some() || !has_ring(cpu))
            .map(|&number| Cpu {
                number,
                has_ring: has_ring(number),
                covered: None,
            });
        let mut cpus = Vec::from_iter(offline);
        cpus.extend(
            sentinels
                .into_iter()
                .flatten()
                .map(|(number, sentinel)| Cpu {
                    number,
                    has_ring: has_ring(number),
                    covered: Some(Covered {
                        sentinel,
                        _switches: None,
                    }),
                }),
        );
        (!cpus.is_empty()).then_some(Self { recipe, cpus })
    }

    /// Whether [`Self::renew`] can do more than count.
    pub fn can_renew(&self) -> bool {
        self.cpus.iter().any(|it| it.has_ring)
    }

    /// Gives `deliver` new events for each CPU that is online and not sampled. Returns for how many
    /// either step failed. They are tried again the next time.
    pub fn renew(&mut self, mut deliver: impl FnMut(i32, Renewal) -> io::Result<()>) -> u64 {
        for cpu in &mut self.cpus {
            cpu.covered.take_if(|it| !it.sentinel.is_whole());
        }
        if self.cpus.iter().all(|it| it.covered.is_some()) {
            return 0;
        }
        let offline = topology::offline_cpus("/sys".as_ref());
        let is_due = |it: &Cpu| it.covered.is_none() && offline.binary_search(&it.number).is_err();
        let mut failures = 0;
        for cpu in self.cpus.iter_mut().filter(|it| is_due(it)) {
            let opened = cpu.has_ring.then(|| self.recipe.open(cpu.number));
            if let Some(Ok((covered, renewal))) = opened {
                cpu.covered = deliver(cpu.number, renewal).ok().map(|()| covered);
            }
            failures += u64::from(cpu.covered.is_none());
        }
        failures
    }
}

//! From what is asked of a recording to its open events and its description, on any route.

use std::os::fd::AsFd;

use unspool_capture::{self as capture, Description, Event, Settings, Unit};
use unspool_perf::couriers::{BpfError, Couriers};
use unspool_perf::events::{self, Events, OpenError, Request, Stacks, Target};
use unspool_perf::rate::{self, DEFAULT_FREQUENCY};

use crate::scope::Scope;

/// What the one who asks is allowed.
#[derive(Clone, Copy, Debug)]
pub struct Rights {
    /// Whether to try sampling the kernel when the settings do not say.
    pub kernel_unasked: bool,
    /// The one user whose processes may be read, if there is such a limit.
    pub only_uid: Option<u32>,
}

/// A recording that is ready to be launched.
#[derive(Debug)]
pub struct Plan {
    /// What the unwinder is told, and writes into the capture.
    pub description: Description,
    /// The events. Only the unwinder keeps them open.
    pub events: Events,
    /// The processes that the unwinder may ask about.
    pub scope: Scope,
}

fn request<'a>(settings: &Settings, target: Target<'a>) -> Request<'a> {
    Request {
        target,
        frequency: settings.frequency.unwrap_or_else(rate::default_frequency),
        stack_size: settings.stack_size,
        kernel: settings.kernel.unwrap_or(false),
        stacks: Stacks::Copied,
    }
}

/// How stacks are taken after BPF has failed in this way.
fn fallback(cause: &BpfError) -> capture::Stacks {
    match cause {
        BpfError::Denied => capture::Stacks::BpfDenied,
        BpfError::OldKernel => capture::Stacks::KernelTooOld,
        BpfError::Unsupported(_) => capture::Stacks::BpfUnsupported,
    }
}

impl Plan {
    /// Refuses numbers that are out of range, and opens nothing.
    pub fn check(settings: &Settings) -> Result<(), OpenError> {
        request(settings, Target::Everything).check()
    }

    /// Has BPF collect the stacks of a client's events, if it can. They are left as they were when
    /// the recording ends.
    pub fn with_bpf(mut self) -> Self {
        let list = &self.events.list;
        let cpus: Vec<_> = list.iter().map(|event| event.cpu).collect();
        let couriers = Couriers::open(&cpus, true, None).and_then(|mut couriers| {
            list.iter()
                .try_for_each(|event| couriers.borrow(event.fd.as_fd()))?;
            Ok(couriers)
        });
        let stacks = couriers
            .as_ref()
            .map_or_else(fallback, |_| capture::Stacks::Bpf);
        (self.description.stacks, self.events.couriers) = (Some(stacks), couriers.ok());
        self
    }

    /// Opens the events, and settles all that the settings leave open.
    pub fn open(
        settings: &Settings,
        target: Target<'_>,
        rights: Rights,
    ) -> Result<Self, OpenError> {
        let mut request = request(settings, target);
        request.kernel = settings.kernel.unwrap_or(rights.kernel_unasked);
        let mut stacks = capture::Stacks::Copy;
        if settings.wants_bpf() {
            stacks = capture::Stacks::Bpf;
            // Only the kernel can tell in time that a process has left its owner's hands.
            request.stacks = match rights.only_uid {
                Some(_) => Stacks::ByTaskClocks,
                None => Stacks::ByCpuClocks,
            };
        }
        let events = loop {
            match events::open(&request) {
                Err(OpenError::Bpf(cause)) if settings.bpf.is_none() => {
                    (request.stacks, stacks) = (Stacks::Copied, fallback(&cause));
                }
                Err(OpenError::Denied { .. }) if request.kernel && settings.kernel.is_none() => {
                    request.kernel = false;
                }
                opened => break opened?,
            }
        };
        let (target, scope) = match request.target {
            Target::Processes { pids, .. } => {
                let only_uid = rights.only_uid;
                (
                    capture::Target::Processes,
                    Scope::Processes { pids, only_uid },
                )
            }
            Target::Cgroup(folder) => {
                let folder = folder.try_clone_to_owned().map_err(OpenError::Cgroup)?;
                (capture::Target::Cgroup, Scope::Cgroup(folder))
            }
            Target::Everything => (capture::Target::Everything, Scope::Everything),
        };
        let frequency = request.frequency;
        let mut description = Description::new();
        description.settings = settings.clone();
        description.settings.frequency = Some(frequency);
        description.settings.stack_size = Some(events.stack_size);
        description.target = Some(target);
        description.samples_kernel = Some(request.kernel);
        description.stacks = Some(stacks);
        description.picks_tasks = events.picks_tasks;
        description.is_rate_limited =
            frequency < DEFAULT_FREQUENCY && frequency == rate::max_frequency();
        description.events = vec![Event::new(
            "cpu-clock",
            Unit::Nanoseconds,
            rate::period(frequency),
        )];
        Ok(Self {
            description,
            events,
            scope,
        })
    }
}

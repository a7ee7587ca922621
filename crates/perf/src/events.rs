//! Opening the events of a whole recording: one for each CPU and thread.

mod opener;
mod request;
mod standby;

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::libc;
use unspool_bpf::options::{Options, Take};
use unspool_bpf::waits::Waits;
use unspool_sys::perf::Attributes;

use crate::bpf_outputs::{self, BpfError, BpfOutputs, Purpose};
use crate::event_type::Nature;
use crate::layout::{USER_REGISTERS, field};
use crate::sizing::{self, MAX_STACK_SIZE};
use crate::tasks;
use crate::topology::Cpus;
use opener::{EventOpener, SENTINEL_DESCRIPTORS, of_switches, reserve_descriptors, without_stacks};
pub use opener::{PerfEvent, most_descriptors};
pub use request::{MAX_EVENTS, MIN_STACK_SIZE, OpenError, Request, Stacks, Target};
use standby::{Recipe, Sentinel};
pub use standby::{Renewal, Standby};

/// BPF copies whole stacks until it has hints, so the reader is woken whenever this much has come.
const WAKING_BYTES: u32 = 2 << 20;
/// Rings are sized for this many samples a second of an event that is no clock.
const ASSUMED_EVENT_RATE: u32 = 4000;
/// With the tick itself, BPF sends about so many samples in a period at most.
const WAITS_PER_TICK: u32 = 5;
/// How often attaching starts over because the target made a thread meanwhile.
const ATTACH_ATTEMPTS: usize = 3;

/// Who starts and stops a set of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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
    pub list: Vec<PerfEvent>,
    /// Events that take no samples, and tell of mappings and tasks through the same rings. The
    /// kernel counts each event's losses, so this tells lost samples from other lost records.
    /// If there are none, those in `list` tell of everything.
    pub side_band: Vec<PerfEvent>,
    /// Faster clocks, which take the place of those in `list` while short tasks abound, or while
    /// probes slow a program. They are stopped until then, and use the same rings.
    pub quick: Vec<PerfEvent>,
    /// What collects the stacks, unless the kernel copies them.
    pub bpf_outputs: Option<BpfOutputs>,
    /// Whether `list` has the clocks of the CPUs although the target is processes. The side band
    /// then counts their share of the event.
    pub picks_tasks: bool,
    /// What samples a CPU again that has come online.
    pub standby: Option<Standby>,
    /// Who starts and stops them.
    pub control: Control,
    /// The size of their stack copies.
    pub stack_size: u32,
    /// The size of each ring; see [`sizing::ring_size`].
    pub ring_size: usize,
}

impl Events {
    /// For a recording that needs none.
    pub fn none() -> Self {
        Self {
            list: Vec::new(),
            side_band: Vec::new(),
            quick: Vec::new(),
            bpf_outputs: None,
            picks_tasks: false,
            standby: None,
            control: Control::Unwinder,
            stack_size: 0,
            ring_size: 0,
        }
    }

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

fn take(request: &Request<'_>, picks_tasks: bool) -> Take {
    match (request.event_type.nature, request.period) {
        _ if request.stacks == Stacks::Copied => Take::All,
        (Nature::Clock | Nature::Hardware(_), _) => Take::All,
        (_, None) => Take::Affordable,
        // A CPU's own event would count its other tasks towards the period.
        (nature, Some(period)) if picks_tasks || nature == Nature::Tracepoint => {
            Take::OneIn(period)
        }
        _ => Take::All,
    }
}

fn bpf_options<'a>(request: &Request<'a>, picks_tasks: bool) -> Options<'a> {
    Options {
        kernel: request.kernel,
        only_family: picks_tasks,
        cgroup: match request.target {
            Target::Cgroup(folder) if request.event_type.nature == Nature::Tracepoint => {
                Some(folder)
            }
            _ => None,
        },
        take: take(request, picks_tasks),
        wait_period: request.wall.then(|| request.settled_period()),
        is_confined: request.stacks == Stacks::ByTaskClocks,
        is_bare: request.is_bare,
    }
}

/// Has the waits of the target's tasks traced, and returns what keeps that going.
fn trace_waits(
    opener: &EventOpener<'_>,
    waits: &Waits,
    threads: &[i32],
) -> Result<Vec<OwnedFd>, OpenError> {
    let switches = opener.switches(threads, waits.on_departure())?;
    let follow = |pids: &[i32]| pids.iter().try_for_each(|&pid| waits.follow(Some(pid)));
    let followed = match &opener.request.target {
        Target::Processes { pids, .. } => follow(pids),
        Target::Cgroup(folder) => {
            (waits.enroll_all()).and_then(|()| follow(&Vec::from_iter(tasks::in_cgroup(*folder))))
        }
        Target::Everything => waits.follow(None),
    };
    followed.map_err(BpfError::from)?;
    Ok(switches)
}

/// For a command that sends its own stacks.
fn open_counters(
    request: &Request<'_>,
    cpus: &Cpus,
    lockable: Option<usize>,
) -> Result<Events, OpenError> {
    let attributes = Attributes {
        kind: request.event_type.kind,
        config: request.event_type.config,
        sample_type: field::IDENTIFIER | field::TID | field::TIME,
        clockid: Some(libc::CLOCK_MONOTONIC),
        disabled: true,
        enable_on_exec: true,
        inherit: true,
        exclude_kernel: true,
        sample_id_all: true,
        ..Attributes::default()
    };
    let opener = EventOpener {
        request,
        cpus,
        bpf_outputs: None,
        picks_tasks: false,
    };
    let (list, side_band) = opener.samplers(&attributes, &request.threads())?;
    let (list, side_band) = (list.events, side_band.events);
    if list.is_empty() {
        return Err(OpenError::NoSuchProcess);
    }
    Ok(Events {
        list,
        side_band,
        control: Control::Exec,
        ring_size: sizing::ring_size(
            ASSUMED_EVENT_RATE,
            MIN_STACK_SIZE,
            cpus.present.len(),
            lockable,
        ),
        ..Events::none()
    })
}

/// Opens the event, disabled, for every CPU that is plugged in.
///
/// The soft limit on descriptors is raised if they need it.
pub fn open(request: &Request<'_>) -> Result<Events, OpenError> {
    request.check()?;
    let (event_type, is_copied) = (&request.event_type, request.stacks == Stacks::Copied);
    let cpus = Cpus::read(Path::new("/sys")).map_err(OpenError::Topology)?;
    let (rings, lockable) = (
        cpus.present.len(),
        sizing::lockable_bytes(cpus.online().count()),
    );
    if request.stacks == Stacks::Sent {
        return open_counters(request, &cpus, lockable);
    }
    let frequency = match event_type.nature {
        Nature::Clock => (1_000_000_000 / request.settled_period()).max(1) as u32,
        _ => ASSUMED_EVENT_RATE,
    };
    let stack_size = match request.stack_size {
        Some(size) => size.next_multiple_of(8).min(MAX_STACK_SIZE),
        None => sizing::default_stack_size(frequency, rings, lockable),
    };
    let ring_size = match is_copied {
        _ if request.is_lasting => sizing::lasting_ring_size(
            frequency * if request.wall { WAITS_PER_TICK } else { 1 },
            rings,
            lockable,
        ),
        true => sizing::ring_size(frequency, stack_size, rings, lockable),
        false => sizing::ring_size_for_bpf(frequency, rings, lockable),
    };
    let (pids, from_exec) = match &request.target {
        Target::Processes { pids, from_exec } => (Some(pids), *from_exec),
        _ => (None, false),
    };
    // The unwinder waits for one exec only.
    let picked =
        pids.filter(|it| request.stacks == Stacks::ByCpuClocks && (it.len() == 1 || !from_exec));
    let runs_for_all = !is_copied && event_type.nature == Nature::Tracepoint;
    // If they are refused, so is an event below, whose error says more.
    let sentinels = (pids.is_none() || !is_copied).then(|| {
        reserve_descriptors(rings * (1 + SENTINEL_DESCRIPTORS))?;
        Sentinel::of_each_online(&cpus)
    });
    let purpose = Purpose {
        spare: request.spare.clone(),
        is_for_tracepoint: runs_for_all,
        tells_cgroups: request.tells_cgroups,
        needs_all_probes: pids.is_some() && !from_exec,
    };
    let bpf_outputs = (!is_copied)
        .then(|| BpfOutputs::open_for(purpose, &cpus.present, bpf_options(request, false)));
    let mut bpf_outputs = bpf_outputs.transpose()?;
    let collector = bpf_outputs.as_ref().map(BpfOutputs::collector);
    let collector = collector.as_ref();
    let family = picked.and_then(|pids| {
        let family = collector?.family().ok()?;
        collector?.configure(bpf_options(request, true)).ok()?;
        Some((family, pids))
    });
    if runs_for_all && pids.is_some() && family.is_none() {
        return Err(BpfError::Denied.into());
    }
    let samples_cpus = pids.is_none() || family.is_some();
    let waits = collector.filter(|_| request.wall).map(|it| Waits::load(it));
    let waits = waits.transpose().map_err(BpfError::from)?;
    let mut attributes = Attributes {
        kind: event_type.kind,
        config: event_type.config,
        sample_period: match take(request, family.is_some()) {
            _ if runs_for_all => 0,
            Take::All => request.settled_period(),
            _ => 1,
        },
        exclude_idle: event_type.nature == Nature::Clock,
        sample_type: field::USUAL,
        sample_regs_user: USER_REGISTERS,
        sample_stack_user: stack_size,
        clockid: Some(libc::CLOCK_MONOTONIC),
        disabled: true,
        enable_on_exec: from_exec,
        inherit: pids.is_some(),
        // A thread's time must add up, so there only the kernel's frames are left out.
        exclude_kernel: !(request.kernel || event_type.is_in_kernel() || waits.is_some()),
        exclude_callchain_kernel: !request.kernel,
        sample_id_all: true,
        ..Attributes::default()
    };
    if event_type.is_in_kernel() && !request.kernel {
        attributes.sample_type &= !field::IP;
    }
    if !is_copied {
        // The kernel would work out all the other fields before the program drops them.
        attributes = without_stacks(&attributes, bpf_outputs::lean_fields(request.kernel));
        let half_a_ring = u32::try_from(ring_size / 2).unwrap_or(u32::MAX);
        (attributes.watermark, attributes.wakeup_events) = (true, half_a_ring.min(WAKING_BYTES));
    }
    if request.tells_cgroups {
        attributes.sample_type |= field::CGROUP;
    }
    // Only a copy says which period it was taken with, and only for bare ticks is their time enough to tell.
    let is_task_clock = pids.is_some() && event_type.nature == Nature::Clock && !request.wall;
    let may_quicken = request.may_quicken && (is_copied || request.is_bare) && is_task_clock;
    if may_quicken && is_copied {
        attributes.sample_type |= field::PERIOD;
    }
    let opener = EventOpener {
        request,
        cpus: &cpus,
        bpf_outputs: bpf_outputs.as_ref().filter(|_| !runs_for_all),
        picks_tasks: family.is_some(),
    };
    // A thread made meanwhile may or may not have inherited events, and attaching to it as well
    // could count it twice. So start over.
    let mut threads = request.threads();
    let mut attempt = 1;
    let ((list, side_band), quick, switches) = loop {
        let opened = opener.samplers(&attributes, &threads)?;
        // The side band's limits on descriptors and on the cost of a fork hold for these too.
        let quick = (may_quicken && !opened.1.events.is_empty())
            .then(|| opener.quick(&attributes, &threads));
        let switches = waits.as_ref().map(|it| trace_waits(&opener, it, &threads));
        let switches = switches.transpose()?;
        let now = request.threads();
        if attempt == ATTACH_ATTEMPTS || now.iter().all(|tid| threads.binary_search(tid).is_ok()) {
            break (opened, quick.flatten().unwrap_or_default(), switches);
        }
        (threads, attempt) = (now, attempt + 1);
    };
    if list.events.is_empty() || (family.is_some() && side_band.events.is_empty()) {
        return Err(OpenError::NoSuchProcess);
    }
    let on_departure = waits.as_ref().filter(|_| samples_cpus);
    let on_departure = on_departure.map(|it| it.on_departure().try_clone_to_owned());
    let recipe = Recipe {
        sampler: list.of_cpus.clone(),
        side_band: side_band.of_cpus,
        switches: (on_departure.transpose().map_err(BpfError::from)?)
            .map(|program| (of_switches(false), program)),
        cgroup: match request.target {
            Target::Cgroup(folder) => Some(folder.try_clone_to_owned().map_err(OpenError::Cgroup)?),
            _ => None,
        },
        dispatch: bpf_outputs.as_ref().map(|it| it.dispatch.clone()),
        attaches: !runs_for_all,
    };
    if let Some(bpf_outputs) = &mut bpf_outputs {
        if runs_for_all {
            bpf_outputs
                .attach(list.events[0].fd.as_fd())
                .map_err(BpfError::from)?;
        }
        if let Some(waits) = waits {
            bpf_outputs
                .links
                .extend(waits.links.into_iter().chain(switches.unwrap_or_default()));
            bpf_outputs.scans = Some(waits.scans);
        }
        if let Some((family, pids)) = &family {
            // This comes last, so that no child is sampled whose mappings go untold.
            bpf_outputs
                .links
                .extend(family.follow(pids).map_err(BpfError::from)?);
        }
    }
    let list = list.with_placeholders(&cpus);
    let has_ring = |cpu| list.binary_search_by_key(&cpu, |it| it.cpu).is_ok();
    Ok(Events {
        standby: Standby::new(recipe, &cpus, sentinels.transpose()?, has_ring),
        list,
        side_band: side_band.events,
        quick,
        bpf_outputs,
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

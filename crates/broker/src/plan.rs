//! From what is asked of a recording to its open events and its description, on any route.

use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use unspool_capture::{self as capture, Description, SampleEvent, Settings, Subject, Unit};
use unspool_perf::bpf_outputs::{self, BpfError, BpfOutputs, Collector};
use unspool_perf::event_type::{EventType, Nature};
use unspool_perf::events::{self, Events, OpenError, Request, Stacks, Target};
use unspool_perf::rate::{self, DEFAULT_FREQUENCY};
use unspool_perf::sizing;

use crate::probes::Prober;
use crate::scope::Scope;

/// In milliseconds.
const INTERVALS: RangeInclusive<u32> = 1000..=3_600_000;
/// The most words for spans, their bytes, and those of the list of files.
const MAX_SPAN_WORDS: usize = 16;
const MAX_SPAN_TEXT: usize = 4 << 10;
const MAX_SPAN_FILES: usize = 64 << 10;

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
    /// The client's descriptors for the sources, by name, which are passed on unread.
    pub passed_on: Vec<(&'static str, OwnedFd)>,
    /// What places probes, if they are wanted and there can be any.
    pub prober: Option<Prober>,
}

fn request<'a>(settings: &Settings, target: Target<'a>) -> Request<'a> {
    let frequency = settings.frequency.unwrap_or_else(rate::default_frequency);
    Request {
        period: settings.period.map(u64::from),
        wall: settings.wall == Some(true),
        tells_switches: settings.scheduler == Some(true),
        stack_size: settings.stack_size,
        is_lasting: settings.interval.is_some(),
        tells_cgroups: settings.interval.is_some() && matches!(target, Target::Everything),
        // The kernel would throttle them if it had lowered its limit far.
        may_quicken: settings.frequency.is_none()
            && settings.period.is_none()
            && rate::max_frequency() >= 10 * DEFAULT_FREQUENCY,
        ..Request::new(target, frequency)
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

fn check_target(
    settings: &Settings,
    target: &Target<'_>,
    is_command: bool,
) -> Result<(), OpenError> {
    let is_of_processes = matches!(target, Target::Processes { .. });
    Err(OpenError::Conflict(match settings {
        Settings {
            trace: Some(true), ..
        } if !is_command => "a trace is recorded only of a command, from its start",
        Settings {
            memory: Some(true), ..
        } if !is_of_processes => {
            "memory is recorded only of a command, or of processes that are named"
        }
        Settings {
            memory_interval: Some(_),
            ..
        } if !is_command => {
            "of a running process Unspool records as many allocations as it can without slowing it: write plain --memory"
        }
        Settings { spans: Some(_), .. } if !is_of_processes => {
            "calls are timed only in a command, or in processes that are named"
        }
        Settings {
            snapshot: Some(true),
            ..
        } if !is_of_processes || is_command => "a snapshot is taken only of running processes",
        Settings {
            interval: Some(_), ..
        } if is_command => "a command is not recorded in intervals",
        _ => return Ok(()),
    }))
}

/// Only the kernel can tell in time that a process has left its owner's hands.
fn clocks_for(rights: Rights) -> Stacks {
    rights
        .only_uid
        .map_or(Stacks::ByCpuClocks, |_| Stacks::ByTaskClocks)
}

/// Settles the request's event, and gives up what the settings leave open until the kernel accepts it.
fn open_samplers(
    settings: &Settings,
    request: &mut Request<'_>,
    rights: Rights,
    needs_bpf: bool,
) -> Result<(Events, capture::Stacks), OpenError> {
    request.kernel = settings.kernel.unwrap_or(rights.kernel_unasked);
    if let Some(name) = &settings.event {
        request.event_type = EventType::named(name, rights.only_uid.is_some())?;
        // All that is above a system call's entry is the same for every sample.
        request.kernel &= !name.starts_with("syscalls:");
    }
    // A tracepoint's program would run for every task, and only the kernel knows whose it may see.
    let needs_kernels_scope =
        rights.only_uid.is_some() && request.event_type.nature == Nature::Tracepoint;
    let mut stacks = capture::Stacks::Copy;
    if settings
        .bpf
        .unwrap_or(settings.wants_bpf() && !needs_kernels_scope)
    {
        (stacks, request.stacks) = (capture::Stacks::Bpf, clocks_for(rights));
    }
    loop {
        match events::open(request) {
            Err(OpenError::Bpf(cause)) if settings.bpf.is_none() && !needs_bpf => {
                (request.stacks, stacks) = (Stacks::Copied, fallback(&cause));
            }
            // A kernel may be built without the cgroups of perf events.
            Err(OpenError::Kernel { .. }) if request.tells_cgroups => request.tells_cgroups = false,
            Err(OpenError::Denied { .. }) if request.kernel && settings.kernel.is_none() => {
                request.kernel = false
            }
            Err(OpenError::Denied { .. }) if request.event_type.is_in_kernel() => {
                let why = "it takes root, the daemon, or kernel.perf_event_paranoid of 1 or less";
                return Err(request.event_type.refused(why).into());
            }
            opened => return Ok((opened?, stacks)),
        }
    }
}

/// Threads that sleep need no event. One that runs gets a clock if the kernel allows that.
fn open_snapshot(request: &Request<'_>, rights: Rights) -> Result<Events, OpenError> {
    if let Target::Processes { pids, .. } = &request.target
        && let Some(Err(source)) = pids
            .first()
            .map(|it| std::fs::read(format!("/proc/{it}/syscall")))
        && source.kind() == std::io::ErrorKind::PermissionDenied
    {
        return Err(OpenError::NotTraceable);
    }
    let mut request = Request {
        wall: false,
        is_lasting: true,
        only_running: true,
        may_quicken: false,
        stack_size: Some(sizing::MAX_STACK_SIZE),
        ..request.clone()
    };
    if request.threads().is_empty() {
        return Ok(Events::none());
    }
    // A thread may run only in the kernel.
    request.kernel = rights.only_uid.is_none();
    let opened = events::open(&request).or_else(|_| {
        events::open(&Request {
            kernel: false,
            ..request
        })
    });
    Ok(opened.unwrap_or_else(|_| Events::none()))
}

/// With what a probed call costs.
type Probes = Option<(Prober, u64)>;

fn load_prober(settings: &Settings, events: &Events, rights: Rights) -> Probes {
    let for_heap = settings.memory == Some(true);
    let outputs = events
        .bpf_outputs
        .as_ref()
        .filter(|_| for_heap || settings.spans.is_some())?;
    Prober::load(&outputs.collector(), for_heap, rights.only_uid)
}

/// For allocations or calls alone. Probes take a clock, whose ticks say how far they slow a program.
fn open_unsampled(
    settings: &Settings,
    request: &Request<'_>,
    rights: Rights,
    needs_probes: bool,
) -> Result<(Events, Probes), OpenError> {
    let mut request = request.clone();
    if settings.memory == Some(true) && settings.wants_bpf() {
        let mut ticks = request.clone();
        ticks.frequency = ticks.frequency.min(rate::TICK_FREQUENCY);
        ticks.may_quicken = rate::max_frequency() >= 2 * DEFAULT_FREQUENCY;
        (ticks.stacks, ticks.kernel, ticks.is_bare) =
            (clocks_for(rights), rights.only_uid.is_none(), true);
        match events::open(&ticks).map(|it| (load_prober(settings, &it, rights), it)) {
            Ok((probes @ Some(_), events)) => return Ok((events, probes)),
            Err(cause) if needs_probes => return Err(cause),
            _ => {}
        }
    }
    (request.stacks, request.event_type) = (Stacks::Sent, EventType::named("page-faults", true)?);
    Ok((events::open(&request)?, None))
}

impl Plan {
    /// Refuses numbers that are out of range and options that do not go together, and opens nothing.
    pub fn check(settings: &Settings) -> Result<(), OpenError> {
        let mut request = request(settings, Target::Everything);
        let is_clock = settings.event.as_deref().is_none_or(EventType::is_clock);
        let conflict = match (is_clock, settings.frequency, settings.period) {
            (false, ..) if request.wall => Some(
                "wall-clock time, which spans and marks need too, cannot be sampled by another event",
            ),
            _ if settings.memory == Some(true) && settings.trace == Some(true) => {
                Some("record memory or a trace, not both")
            }
            _ if settings
                .memory_interval
                .is_some_and(|it| it == 0 || settings.memory != Some(true)) =>
            {
                Some(
                    "the bytes between sampled allocations must be at least 1, and need a recording of memory",
                )
            }
            _ if settings.packed == Some(true) && !settings.is_exhaustive() => {
                Some("only a trace, or a recording of every allocation, is packed")
            }
            _ if settings.interval.is_some_and(|it| !INTERVALS.contains(&it)) => {
                Some("an interval must last from 1 s to 1 h")
            }
            _ if settings.interval.is_some() && !(is_clock && settings.may_pause()) => {
                Some("only CPU time and wall-clock time are recorded in intervals")
            }
            _ if settings.paused == Some(true) && !settings.may_pause() => Some(
                "a recording of memory, calls or marks cannot be paused or delayed: select the part with --from and --to when you read it",
            ),
            _ if settings.snapshot == Some(true)
                && !(request.wall && settings.may_pause() && settings.interval.is_none()) =>
            {
                Some(
                    "a snapshot needs wall-clock time, and has no intervals, memory, calls or marks",
                )
            }
            _ if settings.spans.is_some() && !request.wall => {
                Some("calls are timed only with wall-clock time")
            }
            _ if settings.spans.as_ref().is_some_and(|it| {
                it.len() > MAX_SPAN_TEXT
                    || it.lines().count() > MAX_SPAN_WORDS
                    || it.split('\n').any(str::is_empty)
            }) =>
            {
                Some("give 1 to 16 names for spans, with 4 KiB in all")
            }
            _ if settings
                .span_files
                .as_ref()
                .is_some_and(|it| it.len() > MAX_SPAN_FILES) =>
            {
                Some("the files for spans take over 64 KiB")
            }
            _ if settings.slower_than.is_some()
                && settings.spans.is_none()
                && settings.marks != Some(true) =>
            {
                Some("only calls and marks can be slower than a time: add --span or --marks")
            }
            (_, Some(_), Some(_)) => Some("give a frequency or a period, not both"),
            (false, Some(_), _) => {
                Some("only a clock has a frequency: give this event a period (-c)")
            }
            _ => None,
        };
        if !is_clock {
            request.event_type.nature = Nature::Fault;
        }
        conflict.map_or_else(|| request.check(), |why| Err(OpenError::Conflict(why)))
    }

    /// Has BPF collect the stacks of a client's events, if it can. They are left as they were when
    /// the recording ends.
    pub fn with_bpf(mut self, spare: Option<Arc<Collector>>) -> Self {
        let list = &self.events.list;
        let cpus: Vec<_> = list.iter().map(|event| event.cpu).collect();
        let options = bpf_outputs::Options {
            kernel: true,
            ..Default::default()
        };
        let bpf_outputs = BpfOutputs::open(&cpus, options, spare).and_then(|mut bpf_outputs| {
            list.iter()
                .try_for_each(|event| bpf_outputs.borrow(event.fd.as_fd()))?;
            Ok(bpf_outputs)
        });
        let stacks = bpf_outputs
            .as_ref()
            .map_or_else(fallback, |_| capture::Stacks::Bpf);
        (self.description.stacks, self.events.bpf_outputs) = (Some(stacks), bpf_outputs.ok());
        self
    }

    /// Loads the deferred probes now if this program will need them, so that its first samples have notes.
    /// A failure shows as it would later.
    pub fn prepare_for(&self, program: &Path) {
        if let Some(outputs) = &self.events.bpf_outputs
            && unspool_runtimes::is_launcher(program.as_os_str().as_encoded_bytes())
        {
            let _ = outputs.collector().complete();
        }
    }

    /// Opens the events, and settles all that the settings leave open.
    pub fn open(
        settings: &Settings,
        target: Target<'_>,
        rights: Rights,
        spare: Option<Arc<Collector>>,
    ) -> Result<Self, OpenError> {
        let mut request = request(settings, target);
        request.spare = spare;
        let is_command = matches!(
            request.target,
            Target::Processes {
                from_exec: true,
                ..
            }
        );
        let is_attached = settings.memory == Some(true) && !is_command;
        check_target(settings, &request.target, is_command)?;
        let is_sampled = settings.subject() == Subject::Samples;
        let (events, stacks, probes) = match is_sampled {
            _ if settings.snapshot == Some(true) => (
                open_snapshot(&request, rights)?,
                capture::Stacks::Copy,
                None,
            ),
            true => {
                let (events, stacks) = open_samplers(settings, &mut request, rights, is_attached)?;
                let probes = load_prober(settings, &events, rights);
                (events, stacks, probes)
            }
            false => {
                let (events, probes) = open_unsampled(settings, &request, rights, is_attached)?;
                (events, capture::Stacks::Copy, probes)
            }
        };
        if is_attached && probes.is_none() {
            return Err(OpenError::Conflict(
                "the memory of a running process is recorded by probes, which need Linux 6.10 and BPF, without --stacks copy or --stack-size: or else start the program with `unspool record --memory`",
            ));
        }
        let unit = match (request.event_type.nature, &request.event_type.name[..]) {
            (Nature::Clock, _) => Unit::Nanoseconds,
            (_, "cycles") => Unit::Cycles,
            _ => Unit::Events,
        };
        let event = SampleEvent::new(&request.event_type.name, unit, request.settled_period());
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
        let frequency = Some(request.frequency)
            .filter(|_| is_sampled && unit == Unit::Nanoseconds && request.period.is_none());
        let mut description = Description::new();
        description.settings = settings.clone();
        description.settings.frequency = frequency;
        description.settings.stack_size = is_sampled.then_some(events.stack_size);
        description.target = Some(target);
        description.samples_kernel = is_sampled.then_some(request.kernel);
        description.stacks = is_sampled.then_some(stacks);
        description.picks_tasks = events.picks_tasks;
        description.is_rate_limited =
            frequency.is_some_and(|it| it < DEFAULT_FREQUENCY && it == rate::max_frequency());
        description.waits = request.wall.then_some(match stacks {
            capture::Stacks::Bpf => capture::Waits::Traced,
            _ => capture::Waits::Polled,
        });
        description.events.extend(is_sampled.then_some(event));
        description.is_attached = is_attached;
        let prober;
        (prober, description.probe_cost) = probes.unzip();
        Ok(Self {
            description,
            events,
            scope,
            passed_on: Vec::new(),
            prober,
        })
    }
}

//! Events that a client asks for one by one, and later hands back to be unwound.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use nix::libc;
use unspool_broker::{Plan, Scope};
use unspool_capture::{self as capture, Description, Unit};
use unspool_perf::events::{Control, Events, PerfEvent};
use unspool_perf::sizing::{self, MAX_STACK_SIZE};
use unspool_perf::{Layout, USER_REGISTERS, rate};
use unspool_sys::perf::{self, Attributes, bindings as sys};
use unspool_sys::runtime::page_size;
use zbus::fdo;

use crate::errors::{failed, invalid};
use crate::limits::MIN_SAMPLE_PERIOD;
use crate::threads::lock;

/// How many of the latest events are remembered.
const MAX_KNOWN_EVENTS: usize = 16_384;
/// What rings are sized for when the rate is unknown: Sysprof's period of cycles, at 4.8 GHz.
const ASSUMED_FREQUENCY: u32 = 4000;
const NANOSECONDS: u64 = 1_000_000_000;
/// The cycles between samples that Sysprof asks for when it wants a profile of time.
const SYSPROF_CYCLES: u64 = 1_200_000;
/// `PERF_FLAG_PID_CGROUP` is missing: it would take `pid` for one of the daemon's descriptors.
const ALLOWED_FLAGS: u32 =
    sys::PERF_FLAG_FD_CLOEXEC | sys::PERF_FLAG_FD_NO_GROUP | sys::PERF_FLAG_FD_OUTPUT;

/// Checks the arguments of `PerfEventOpen`.
fn check(
    attributes: &Attributes,
    pid: i32,
    group: Option<&OwnedFd>,
    flags: u64,
) -> Result<(), String> {
    let period = attributes.sample_period;
    if period < MIN_SAMPLE_PERIOD && attributes.kind != sys::PERF_TYPE_TRACEPOINT {
        Err(format!(
            "a sample_period of {period} is too short: the least is {MIN_SAMPLE_PERIOD}"
        ))
    } else if flags & !u64::from(ALLOWED_FLAGS) != 0 {
        Err(
            "only the flags FD_CLOEXEC, FD_NO_GROUP and FD_OUTPUT are allowed: \
             for a cgroup, call org.unspool.Recorder1.Record"
                .into(),
        )
    } else if pid == 0 {
        Err("pid 0 would be the daemon: give a pid, or -1".into())
    } else if group.is_some_and(|it| !perf::is_event(it.as_fd())) {
        Err("the group's descriptor is not a perf event".into())
    } else {
        Ok(())
    }
}

/// What is opened in place of what the client has asked for.
fn adjusted(mut attributes: Attributes) -> Attributes {
    let copies_stacks = attributes.sample_stack_user != 0;
    if attributes.sample_stack_user == 1 << 16 {
        attributes.sample_stack_user = MAX_STACK_SIZE;
    }
    // Sysprof's mask for this architecture lacks what unwinding needs.
    if cfg!(target_arch = "aarch64") && copies_stacks {
        attributes.sample_regs_user = USER_REGISTERS;
    }
    if is_cycles(&attributes) && copies_stacks && attributes.sample_period == SYSPROF_CYCLES {
        return as_clock(&attributes);
    } else if is_cycles(&attributes) || is_clock(&attributes) {
        attributes.sample_period = rate::off_beat(attributes.sample_period);
    }
    attributes
}

fn is_cycles(attributes: &Attributes) -> bool {
    attributes.kind == sys::PERF_TYPE_HARDWARE
        && attributes.config == u64::from(sys::PERF_COUNT_HW_CPU_CYCLES)
}

fn is_clock(attributes: &Attributes) -> bool {
    attributes.kind == sys::PERF_TYPE_SOFTWARE
        && attributes.config <= sys::PERF_COUNT_SW_TASK_CLOCK.into()
}

/// The same request of the clock, which unlike cycles measures time.
fn as_clock(cycles: &Attributes) -> Attributes {
    Attributes {
        kind: sys::PERF_TYPE_SOFTWARE,
        config: sys::PERF_COUNT_SW_CPU_CLOCK.into(),
        sample_period: rate::period(rate::default_frequency()),
        exclude_idle: true,
        ..cycles.clone()
    }
}

/// The event as a capture names it.
fn describe(attributes: &Attributes) -> capture::SampleEvent {
    let (name, unit) = match attributes.config {
        0 if is_clock(attributes) => ("cpu-clock".into(), Unit::Nanoseconds),
        _ if is_clock(attributes) => ("task-clock".into(), Unit::Nanoseconds),
        _ if is_cycles(attributes) => ("cycles".into(), Unit::Cycles),
        config => (format!("{}:{config:#x}", attributes.kind), Unit::Events),
    };
    capture::SampleEvent::new(name, unit, attributes.sample_period)
}

/// What to try next when the kernel has refused cycles with stack copies.
///
/// Sysprof's own fallback trips on a stale error, so without this it records nothing in a VM.
fn substitute(refused: &Attributes, error: &io::Error) -> Option<Attributes> {
    if !is_cycles(refused) || refused.sample_stack_user == 0 {
        return None;
    }
    match error.raw_os_error()? {
        // An idle CPU counts no cycles anyway.
        libc::EOPNOTSUPP | libc::EINVAL if refused.exclude_idle => Some(Attributes {
            exclude_idle: false,
            ..refused.clone()
        }),
        libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP => {
            tracing::info!("cannot sample cycles, so opening cpu-clock");
            Some(as_clock(refused))
        }
        _ => None,
    }
}

fn explain(error: &io::Error) -> fdo::Error {
    let hint = match error.raw_os_error().unwrap_or(0) {
        libc::ENOENT | libc::EOPNOTSUPP => ": this machine cannot sample that event",
        libc::EINVAL => ": check the CPU's number, the group and the options",
        libc::EACCES | libc::EPERM => ": the daemon lacks CAP_PERFMON or CAP_SYS_ADMIN",
        _ => "",
    };
    failed(format!("perf_event_open failed: {error}{hint}"))
}

#[derive(Clone)]
struct OpenedEvent {
    layout: Layout,
    event: capture::SampleEvent,
    /// Its CPU, if it is a clock with stack copies, laid out as Sysprof's, whose place BPF can take.
    bpf_cpu: Option<i32>,
}

/// The events that the daemon has opened, by id, since a descriptor does not tell its attributes.
#[derive(Default)]
pub struct KnownEvents(Mutex<BTreeMap<u64, OpenedEvent>>);

impl KnownEvents {
    /// `PerfEventOpen`.
    pub fn open(
        &self,
        asked: Attributes,
        pid: i32,
        cpu: i32,
        group: Option<OwnedFd>,
        flags: u64,
    ) -> fdo::Result<OwnedFd> {
        check(&asked, pid, group.as_ref(), flags).map_err(invalid)?;
        let (mut attributes, group) = (adjusted(asked), group.as_ref().map(AsFd::as_fd));
        let fd = loop {
            match perf::open(&attributes, pid, cpu, group, flags) {
                Ok(fd) => break fd,
                Err(error) => {
                    attributes = substitute(&attributes, &error).ok_or(explain(&error))?
                }
            }
        };
        let layout = Layout::of(&attributes);
        let is_as_sysprofs = attributes.sample_stack_user != 0 && layout == Layout::sysprof();
        let opened = OpenedEvent {
            layout,
            event: describe(&attributes),
            bpf_cpu: (is_clock(&attributes) && is_as_sysprofs).then_some(cpu),
        };
        let mut known = lock(&self.0);
        known.insert(perf::id(fd.as_fd()).map_err(failed)?, opened);
        if known.len() > MAX_KNOWN_EVENTS {
            known.pop_first();
        }
        Ok(fd)
    }

    /// Checks the arguments of `Unwind`. An event from elsewhere is taken to be like Sysprof's.
    ///
    /// Also returns whether BPF can collect the stacks of these events.
    pub fn adopt(
        &self,
        events: impl Iterator<Item = (OwnedFd, i32)>,
        stack_size: u32,
    ) -> fdo::Result<(Plan, bool)> {
        let page = page_size() as u32;
        if !(1..=1 << 16).contains(&stack_size) || !stack_size.is_multiple_of(page) {
            return Err(invalid(format!(
                "a stack size of {stack_size} will not do: give a multiple of {page}, up to 65536"
            )));
        }
        let (mut list, mut ids, mut kinds) = (Vec::new(), Vec::new(), Vec::new());
        let mut suit_bpf = true;
        for (index, (fd, cpu)) in events.enumerate() {
            let wrong = |what| invalid(format!("descriptor {index} of the list {what}"));
            if !perf::is_event(fd.as_fd()) {
                return Err(wrong("is not a perf event: pass those of PerfEventOpen"));
            }
            if !(-1..=i16::MAX.into()).contains(&cpu) {
                return Err(wrong("has an impossible CPU"));
            }
            let id = perf::id(fd.as_fd()).map_err(failed)?;
            if ids.contains(&id) {
                return Err(wrong("repeats an earlier one"));
            }
            ids.push(id);
            let known = lock(&self.0).get(&id).cloned();
            // The program has one output event, and so one ring, for each CPU.
            let has_own_cpu = cpu >= 0 && list.iter().all(|other: &PerfEvent| other.cpu != cpu);
            suit_bpf &= has_own_cpu && known.as_ref().is_some_and(|it| it.bpf_cpu == Some(cpu));
            let unnamed =
                capture::SampleEvent::new(capture::SampleEvent::UNNAMED, Unit::Samples, 1);
            let (mut layout, event) =
                known.map_or((Layout::sysprof(), unnamed), |it| (it.layout, it.event));
            if !kinds.contains(&event) {
                if kinds.len() == Description::MAX_EVENTS {
                    return Err(wrong("is of a 65th kind or period: use fewer"));
                }
                kinds.push(event.clone());
            }
            layout.event = kinds.iter().take_while(|kind| **kind != event).count() as u16;
            list.push(PerfEvent { fd, cpu, layout });
        }
        let frequency = |event: &capture::SampleEvent| {
            (event.unit == Unit::Nanoseconds).then(|| (NANOSECONDS / event.period).max(1) as u32)
        };
        let rates = (kinds.iter()).map(|it| frequency(it).unwrap_or(ASSUMED_FREQUENCY));
        let fastest = rates.max().ok_or(invalid("the list of events is empty"))?;
        let lockable = sizing::lockable_bytes(list.len());
        let mut description = Description::new();
        description.settings.stack_size = Some(stack_size);
        description.settings.frequency = frequency(&kinds[0]).filter(|_| kinds.len() == 1);
        description.events = kinds;
        description.stacks = Some(capture::Stacks::Copy);
        let plan = Plan {
            passed_on: Vec::new(),
            prober: None,
            description,
            events: Events {
                ring_size: sizing::ring_size(fastest, stack_size, list.len(), lockable),
                list,
                side_band: Vec::new(),
                quick: Vec::new(),
                bpf_outputs: None,
                picks_tasks: false,
                standby: None,
                control: Control::Client,
                stack_size,
            },
            scope: Scope::Everything,
        };
        Ok((plan, suit_bpf))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles() -> Attributes {
        Attributes {
            sample_period: 1_200_000,
            sample_stack_user: 8192,
            exclude_idle: true,
            ..Attributes::default()
        }
    }

    fn after(attributes: &Attributes, errno: i32) -> Option<Attributes> {
        substitute(attributes, &io::Error::from_raw_os_error(errno))
    }

    #[test]
    fn a_pmu_that_refuses_everything_leads_to_the_clock_and_no_further() {
        let second = after(&cycles(), libc::EOPNOTSUPP).unwrap();
        assert!(second.kind == sys::PERF_TYPE_HARDWARE && !second.exclude_idle);
        let third = after(&second, libc::EOPNOTSUPP).unwrap();
        assert_eq!(describe(&third).name, "cpu-clock");
        assert_eq!(after(&third, libc::EOPNOTSUPP), None);
    }

    #[test]
    fn only_a_clock_is_described_as_time() {
        let other = Attributes {
            kind: 1,
            config: 2,
            ..cycles()
        };
        let described = [cycles(), as_clock(&cycles()), other].map(|it| describe(&it));
        assert_eq!(
            described.map(|it| (it.name, it.unit)),
            [
                ("cycles".into(), Unit::Cycles),
                ("cpu-clock".into(), Unit::Nanoseconds),
                ("1:0x2".into(), Unit::Events)
            ]
        );
    }

    #[test]
    fn other_requests_and_other_errors_get_no_substitute() {
        assert_eq!(after(&cycles(), libc::ESRCH), None);
        let mut plain = cycles();
        plain.sample_stack_user = 0;
        assert_eq!(after(&plain, libc::ENOENT), None);
    }
}

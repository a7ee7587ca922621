//! What the kernel lets this user do without the daemon.

use std::fs::File;
use std::io::{BufRead, BufReader};

use unspool_perf::bpf_outputs::BpfOutputs;
use unspool_perf::events::{self, OpenError, Request, Target};
use unspool_perf::rate::{self, DEFAULT_FREQUENCY};
use unspool_perf::sizing::{self, MAX_STACK_SIZE, kernel_setting};
use unspool_perf::topology;

use super::finding::Finding;
use crate::units;

/// `/proc/kallsyms` may begin with per-CPU symbols, whose address really is zero.
const SYMBOLS_TRIED: usize = 2000;

pub fn examine(cpus: usize) -> Vec<Finding> {
    vec![
        access(),
        stacks(),
        sample_rate(),
        locked_memory(cpus),
        kernel_names(),
    ]
}

fn try_events(target: Target<'_>, kernel: bool) -> Result<(), OpenError> {
    let request = Request {
        kernel,
        ..Request::new(target, 1)
    };
    events::open(&request).map(drop)
}

fn access() -> Finding {
    const TOPIC: &str = "perf events";
    let level = kernel_setting("perf_event_paranoid");
    let shown = level.map_or("unknown".into(), |level| level.to_string());
    let fact = |allowed: &str| format!("{allowed} (paranoid level {shown})");
    let lower = |to: i64, gain: &str| {
        format!("{gain}: use the daemon, run as root, or `sysctl kernel.perf_event_paranoid={to}`")
    };
    let own = || Target::Processes {
        pids: vec![std::process::id() as i32],
        from_exec: false,
    };
    if try_events(Target::Everything, true).is_ok() {
        return Finding::fine(TOPIC, fact("the whole machine, with kernel frames"));
    }
    if try_events(own(), true).is_ok() {
        let fact = fact("your own processes, with kernel frames");
        return Finding::limited(TOPIC, fact, lower(0, "for -a and --cgroup"));
    }
    match try_events(own(), false) {
        Ok(()) => {
            let fact = fact("your own processes, without kernel frames");
            Finding::limited(TOPIC, fact, lower(1, "for kernel frames"))
        }
        Err(OpenError::Denied { .. }) if level > Some(2) && !nix::unistd::geteuid().is_root() => {
            Finding::missing(TOPIC, fact("none"), lower(2, "for your own processes"))
        }
        Err(cause @ OpenError::TooManyEvents { .. }) => {
            Finding::missing(TOPIC, cause.to_string(), "raise `ulimit -n`")
        }
        Err(cause) => {
            let remedy = "in a container, allow perf_event_open and add CAP_PERFMON";
            Finding::missing(TOPIC, cause.to_string(), remedy)
        }
    }
}

fn stacks() -> Finding {
    const TOPIC: &str = "stacks";
    let cpus = topology::online_cpus("/sys".as_ref()).unwrap_or_default();
    match BpfOutputs::open(&cpus, Default::default()) {
        Ok(_) => Finding::fine(TOPIC, "BPF collects them, at any depth"),
        Err(cause) => Finding::limited(
            TOPIC,
            "the kernel copies up to 64 KiB of each",
            cause.to_string(),
        ),
    }
}

fn sample_rate() -> Finding {
    const TOPIC: &str = "sample rate";
    let most = rate::max_frequency();
    if most >= DEFAULT_FREQUENCY {
        let most = units::grouped(most.into());
        return Finding::fine(
            TOPIC,
            format!("{DEFAULT_FREQUENCY} Hz of cpu-clock by default, and up to {most}"),
        );
    }
    Finding::limited(
        TOPIC,
        format!("the kernel allows only {most} Hz, so that is the default"),
        "it lowers this when samples are slow: `sysctl kernel.perf_event_max_sample_rate=100000`",
    )
}

fn locked_memory(cpus: usize) -> Finding {
    const TOPIC: &str = "locked memory";
    let Some(lockable) = sizing::lockable_bytes(cpus) else {
        return Finding::fine(TOPIC, "no limit");
    };
    let stack_size = sizing::default_stack_size(rate::default_frequency(), cpus, Some(lockable));
    let (allowed, copied) = (
        units::bytes(lockable as u64),
        units::bytes(stack_size.into()),
    );
    let fact = format!("{allowed} on {cpus} CPUs carries stack copies of {copied}");
    if stack_size == MAX_STACK_SIZE {
        return Finding::fine(TOPIC, fact);
    }
    let wanted_kib =
        sizing::ring_size(rate::default_frequency(), MAX_STACK_SIZE, cpus, None) * cpus / 1024;
    let remedy = format!("for deeper stacks: use the daemon, or `ulimit -l {wanted_kib}`");
    Finding::limited(TOPIC, fact, remedy)
}

fn kernel_names() -> Finding {
    const TOPIC: &str = "kernel names";
    let symbols = File::open("/proc/kallsyms").map(BufReader::new).into_iter();
    let mut lines = symbols
        .flat_map(BufRead::lines)
        .take(SYMBOLS_TRIED)
        .flatten();
    match lines.any(|line| !line.trim_start_matches('0').starts_with(' ')) {
        true => Finding::fine(TOPIC, "/proc/kallsyms shows addresses"),
        false => Finding::limited(
            TOPIC,
            "/proc/kallsyms hides its addresses, so kernel frames have no names",
            "use the daemon, or `sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1`",
        ),
    }
}

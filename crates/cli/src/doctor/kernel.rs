//! What the kernel lets this user do without the daemon.

use std::fs::File;
use std::io::{BufRead, BufReader};

use unspool_perf::bpf_outputs::BpfOutputs;
use unspool_perf::events::{self, OpenError, Request, Target};
use unspool_perf::rate::{self, DEFAULT_FREQUENCY};
use unspool_perf::sizing::{self, MAX_STACK_SIZE, kernel_setting};
use unspool_perf::topology;

use super::finding::Finding::{self, Fine, Limited, Missing};
use super::finding::Findings;
use crate::units;

/// `/proc/kallsyms` may begin with per-CPU symbols, whose address really is zero.
const SYMBOLS_TRIED: usize = 2000;

pub fn examine(cpus: usize) -> Findings {
    vec![
        ("perf events", access()),
        ("stacks", stacks()),
        ("sample rate", sample_rate()),
        ("locked memory", locked_memory(cpus)),
        ("kernel names", kernel_names()),
    ]
}

fn try_events(target: Target<'_>, kernel: bool) -> Result<(), OpenError> {
    let mut request = Request::new(target, 1);
    request.kernel = kernel;
    events::open(&request).map(drop)
}

fn access() -> Finding {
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
        return Fine(fact("the whole machine, with kernel frames"));
    }
    if try_events(own(), true).is_ok() {
        let fact = fact("your own processes, with kernel frames");
        return Limited(fact, lower(0, "for -a and --cgroup"));
    }
    match try_events(own(), false) {
        Ok(()) => {
            let fact = fact("your own processes, without kernel frames");
            Limited(fact, lower(1, "for kernel frames"))
        }
        Err(OpenError::Denied { .. }) if level > Some(2) && !nix::unistd::geteuid().is_root() => {
            Missing(fact("none"), lower(2, "for your own processes"))
        }
        Err(cause @ OpenError::TooManyEvents { .. }) => {
            Missing(cause.to_string(), "raise `ulimit -n`".into())
        }
        Err(cause) => {
            let remedy = "in a container, allow perf_event_open and add CAP_PERFMON";
            Missing(cause.to_string(), remedy.into())
        }
    }
}

fn stacks() -> Finding {
    let cpus = topology::online_cpus("/sys".as_ref()).unwrap_or_default();
    match BpfOutputs::open(&cpus, Default::default(), None) {
        Ok(_) => Fine("BPF collects them, at any depth".into()),
        Err(cause) => Limited(
            "the kernel copies up to 64 KiB of each".into(),
            cause.to_string(),
        ),
    }
}

fn sample_rate() -> Finding {
    let most = rate::max_frequency();
    if most >= DEFAULT_FREQUENCY {
        let most = units::grouped(most.into());
        return Fine(format!(
            "{DEFAULT_FREQUENCY} Hz of cpu-clock by default, and up to {most}"
        ));
    }
    Limited(
        format!("the kernel allows only {most} Hz, so that is the default"),
        "it lowers this when samples are slow: `sysctl kernel.perf_event_max_sample_rate=100000`"
            .into(),
    )
}

fn locked_memory(cpus: usize) -> Finding {
    let Some(lockable) = sizing::lockable_bytes(cpus) else {
        return Fine("no limit".into());
    };
    let stack_size = sizing::default_stack_size(rate::default_frequency(), cpus, Some(lockable));
    let [allowed, copied] = [lockable as u64, stack_size.into()].map(units::bytes);
    let fact = format!("{allowed} on {cpus} CPUs carries stack copies of {copied}");
    if stack_size == MAX_STACK_SIZE {
        return Fine(fact);
    }
    let wanted_kib =
        sizing::ring_size(rate::default_frequency(), MAX_STACK_SIZE, cpus, None) * cpus / 1024;
    let remedy = format!("for deeper stacks: use the daemon, or `ulimit -l {wanted_kib}`");
    Limited(fact, remedy)
}

fn kernel_names() -> Finding {
    let symbols = File::open("/proc/kallsyms").map(BufReader::new).into_iter();
    let lines = symbols.flat_map(BufRead::lines).take(SYMBOLS_TRIED);
    match lines
        .flatten()
        .any(|line| !line.trim_start_matches('0').starts_with(' '))
    {
        true => Fine("/proc/kallsyms shows addresses".into()),
        false => Limited(
            "/proc/kallsyms hides its addresses, so kernel frames have no names".into(),
            "use the daemon, or `sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1`"
                .into(),
        ),
    }
}

//! The programs that account for the time that threads spend off the CPU.
//!
//! Leaving a CPU and being woken only note a time. The stack is taken at the wait's end, when its
//! length is known: it has not changed since, and most short waits then need none.

mod arrival;
mod scan;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use unspool_sys::{bpf, perf};

use crate::asm::{Hook, Targets};
use crate::collector::Collector;
pub use scan::{IterBuffer, Scanner, Scans};

/// Kernels before 6.16 have no tracepoint in the thread that has got a CPU. Compilers rename this.
const SWITCH_FUNCTIONS: [&std::ffi::CStr; 2] =
    [c"finish_task_switch.isra.0", c"finish_task_switch"];

/// The loaded programs.
#[derive(Debug)]
pub struct Waits {
    on_departure: OwnedFd,
    marker: OwnedFd,
    enroller: OwnedFd,
    /// They run for as long as these are open.
    pub links: Vec<OwnedFd>,
    /// What reads the stacks of the threads that are still waiting.
    pub scans: Scans,
}

fn attach_to_arrivals(
    targets: &Targets,
    load: impl Fn(Hook) -> io::Result<OwnedFd>,
) -> io::Result<OwnedFd> {
    if targets.tracepoint("sched_exit_tp").is_ok() {
        let program = load(Hook::RawTracepoint)?;
        return bpf::attach_to_tracepoint(program.as_fd(), Some(c"sched_exit_tp"));
    }
    let lacking = || io::Error::other("waits take Linux 6.16, or kprobes");
    let kind = std::fs::read_to_string("/sys/bus/event_source/devices/kprobe/type");
    let kind = kind
        .ok()
        .and_then(|it| it.trim().parse().ok())
        .ok_or_else(lacking)?;
    let [renamed, plain] = SWITCH_FUNCTIONS;
    let probe = perf::open_kprobe(kind, renamed).or_else(|_| perf::open_kprobe(kind, plain))?;
    perf::set_program(probe.as_fd(), load(Hook::Kprobe)?.as_fd())?;
    Ok(probe)
}

impl Waits {
    /// Loads programs that send their payloads as `collector` does. They follow no task yet.
    pub fn load(collector: &Collector) -> io::Result<Self> {
        let thread_states = &collector.thread_states;
        let targets = Targets::read()?;
        let (payload_maps, iterator) = (&collector.payload_maps, targets.iterator_of_tasks()?);
        let attach = |program: OwnedFd| bpf::attach_to_tracepoint(program.as_fd(), None);
        let scans = Scans::load(thread_states, payload_maps, iterator)?;
        let links = vec![
            attach_to_arrivals(&targets, |hook| {
                arrival::load(thread_states, payload_maps, hook)
            })?,
            attach(thread_states.on_waking(targets.tracepoint("sched_waking")?)?)?,
            attach(thread_states.on_birth(targets.tracepoint("task_newtask")?)?)?,
        ];
        Ok(Self {
            on_departure: thread_states.on_departure()?,
            marker: thread_states.marker(iterator, true)?,
            enroller: thread_states.marker(iterator, false)?,
            links,
            scans,
        })
    }

    /// For the events that fire at each context switch of the target. They alone say whose waits
    /// count, so the kernel's rules for cgroups and for setuid programs hold here too.
    pub fn on_departure(&self) -> BorrowedFd<'_> {
        self.on_departure.as_fd()
    }

    /// Follows the threads of a process or of the machine, with their present waits and all that
    /// they start.
    pub fn follow(&self, pid: Option<i32>) -> io::Result<()> {
        run(&self.marker, pid)
    }

    /// Prepares every thread for coming into the target.
    pub fn enroll_all(&self) -> io::Result<()> {
        run(&self.enroller, None)
    }
}

fn run(iterator: &OwnedFd, pid: Option<i32>) -> io::Result<()> {
    let mut pass = File::from(bpf::iterate_tasks(iterator.as_fd(), pid)?);
    scan::step(&mut pass).map(drop)
}

//! The flags that say how to sample, which `record` and `agent` share.

use clap::{Args, ValueEnum};
use unspool_client::{Recorder, Route};

use crate::values;

#[derive(Args)]
#[command(next_help_heading = "Sampling")]
pub struct Sampling {
    /// Samples a second on each CPU, less about 2% if that is near a round rate [default: 971]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency)]
    frequency: Option<u32>,

    /// Account for all of each thread's time: running, waiting for a CPU, and blocked
    #[arg(long, alias = "off-cpu")]
    wall: bool,

    /// Sample by this event, such as page-faults, cache-misses or syscalls:sys_enter_write; an
    /// unknown name lists them [default: cpu-clock]
    #[arg(short, long)]
    event: Option<String>,

    /// Take a sample after every N events, or nanoseconds of the clock
    #[arg(short = 'c', long, value_name = "N", value_parser = values::count::<u32>)]
    count: Option<u32>,

    /// Who takes the stacks: BPF, at any depth, or the kernel, up to 64k; auto tries BPF first
    #[arg(long, value_name = "HOW", default_value = "auto")]
    stacks: StacksName,

    /// Have the kernel copy this much of each stack, up to 64k [default: the most that is carried without loss]
    #[arg(long, value_name = "SIZE", value_parser = values::size::<u32>)]
    stack_size: Option<u32>,

    /// Leave out kernel frames, and the time spent in the kernel
    #[arg(long)]
    no_kernel: bool,

    /// Give the command JAVA_TOOL_OPTIONS, by which a JVM notes all that it inlines. It then prints a line
    #[arg(long, overrides_with = "no_runtime_flags")]
    runtime_flags: bool,

    /// Leave the command's environment as it is, which is the default
    #[arg(long, hide_short_help = true)]
    no_runtime_flags: bool,

    /// Who opens the perf events; auto is local, unless only the daemon can record or use BPF
    #[arg(long, value_name = "ROUTE", default_value = "auto")]
    via: Via,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Via {
    Auto,
    Local,
    Daemon,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum StacksName {
    Auto,
    Bpf,
    Copy,
}

impl Sampling {
    /// Whether something else than a frequency says when to sample.
    pub fn has_period(&self) -> bool {
        self.event.is_some() || self.count.is_some()
    }

    pub fn apply(&self, mut recorder: Recorder) -> Recorder {
        if let Some(hertz) = self.frequency {
            recorder = recorder.frequency(hertz);
        }
        if let Some(name) = &self.event {
            // perf's way to leave out the kernel.
            recorder = match name.strip_suffix(":u") {
                Some(plain) => recorder.event(plain).kernel_frames(false),
                None => recorder.event(name),
            };
        }
        if let Some(count) = self.count {
            recorder = recorder.period(count);
        }
        if let Some(bytes) = self.stack_size {
            recorder = recorder.stack_size(bytes);
        }
        if self.stacks != StacksName::Auto {
            recorder = recorder.bpf(self.stacks == StacksName::Bpf);
        }
        if self.no_kernel {
            recorder = recorder.kernel_frames(false);
        }
        recorder = recorder.runtime_flags(self.runtime_flags);
        recorder.wall(self.wall).route(self.via.into())
    }
}

impl From<Via> for Route {
    fn from(via: Via) -> Self {
        match via {
            Via::Auto => Self::Auto,
            Via::Local => Self::Local,
            Via::Daemon => Self::Daemon,
        }
    }
}

//! What can be asked of a recording.

crate::named_enum! {
    /// The kind of frame that a profile is made of.
    #[derive(Default)]
    pub enum Subject {
        /// Samples of a clock or another event, and waits.
        #[default]
        Samples = "samples",
        /// Blocks of memory.
        Allocations = "allocations",
        /// Entries of functions.
        Calls = "calls",
        /// Waits of goroutines, of the tasks of asyncio and of virtual threads.
        Tasks = "tasks",
    }
}

/// A recording's options. What is `None` is left to Unspool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Samples a second on each CPU. The exact interval is in [`SampleEvent`](crate::SampleEvent).
    pub frequency: Option<u32>,
    /// Bytes of stack that each sample copies. Asking for a size asks for copies, unless `bpf` is set.
    pub stack_size: Option<u32>,
    /// Whether to sample in the kernel too. Unless it is set, that is done where it is allowed.
    pub kernel: Option<bool>,
    /// Whether BPF collects the stacks, whole, or the kernel copies their tops. Unless it is set,
    /// BPF is used where it can be.
    pub bpf: Option<bool>,
    /// Whether to account for all of each thread's time, waiting as well as running.
    pub wall: Option<bool>,
    /// The event to sample by, as perf names it. Unless it is set, that is the CPU's clock.
    pub event: Option<String>,
    /// How much of the event lies between two samples: nanoseconds, for a clock.
    pub period: Option<u32>,
    /// Whether to record allocations, of a command or of running processes. The CPU is then sampled only if a frequency,
    /// a period, an event or `wall` is set.
    pub memory: Option<bool>,
    /// The bytes between two sampled allocations, or 1 for all of them. Unless it is set, it grows
    /// from 1 to 256 KiB.
    pub memory_interval: Option<u32>,
    /// Whether to record the calls of a command built with `-finstrument-functions`. The CPU is
    /// then sampled as with `memory`.
    pub trace: Option<bool>,
    /// Whether to write a trace, or all allocations, in packs. Those are small, and Sysprof passes them over.
    pub packed: Option<bool>,
    /// Whether to record each CPU's load and frequency, as Sysprof's counters.
    pub cpu_counters: Option<bool>,
    /// Milliseconds after which a recording of CPU or wall-clock time is closed, with its names and totals, and
    /// the next begins in the same stream. Each tells only of the processes that it has samples of.
    pub interval: Option<u32>,
    /// The functions whose calls are timed, one on each line: a name, a pattern, or two USDT probes as
    /// `START..END`. It needs `wall`, and processes as the target.
    pub spans: Option<String>,
    /// The files that a command is going to map, one on each line, so that probes see even its first calls.
    pub span_files: Option<String>,
    /// Microseconds. If set, only the samples of calls and marks that take longer are kept, and of a few others.
    pub slower_than: Option<u32>,
    /// Whether to record what a command sends through Sysprof's collector.
    pub marks: Option<bool>,
    /// Whether to write a mark for each time that a thread has a CPU, as Sysprof does.
    pub scheduler: Option<bool>,
    /// Whether to start paused.
    pub paused: Option<bool>,
    /// Whether to take only one stack of each thread and task of some running processes, and then end. It needs `wall`.
    pub snapshot: Option<bool>,
}

/// What a client writes to a recording's socket to pause it.
pub const PAUSE: u8 = b'p';
/// What it writes to have it go on.
pub const RESUME: u8 = b'r';

/// The place of one option.
#[doc(hidden)]
#[derive(Debug)]
pub enum Slot<'a> {
    Flag(&'a mut Option<bool>),
    Number(&'a mut Option<u32>),
    Text(&'a mut Option<String>),
}

impl Settings {
    /// Whether BPF is to be tried.
    pub fn wants_bpf(&self) -> bool {
        self.bpf.unwrap_or(self.stack_size.is_none())
    }

    /// What a library in the program is to report, if anything.
    pub fn preloaded(&self) -> Option<Subject> {
        match (self.memory, self.trace) {
            (Some(true), _) => Some(Subject::Allocations),
            (_, Some(true)) => Some(Subject::Calls),
            _ => None,
        }
    }

    /// Whether it can be paused. Blocks, calls and marks would lose their starts or their ends.
    pub fn may_pause(&self) -> bool {
        self.preloaded().is_none() && self.spans.is_none() && self.marks != Some(true)
    }

    /// Whether every call, or every allocation, is recorded.
    pub fn is_exhaustive(&self) -> bool {
        self.trace == Some(true) || self.memory_interval == Some(1)
    }

    /// What the recording is mainly about.
    pub fn subject(&self) -> Subject {
        let has_rate = self.frequency.is_some() || self.period.is_some();
        let samples = has_rate || self.event.is_some() || self.wall == Some(true);
        self.preloaded().filter(|_| !samples).unwrap_or_default()
    }

    /// Each option with its name. The bus, the handover to the unwinder and the capture all carry
    /// what is listed here.
    #[doc(hidden)]
    pub fn slots(&mut self) -> Vec<(&'static str, Slot<'_>)> {
        vec![
            ("frequency", Slot::Number(&mut self.frequency)),
            ("stack_size", Slot::Number(&mut self.stack_size)),
            ("kernel", Slot::Flag(&mut self.kernel)),
            ("bpf", Slot::Flag(&mut self.bpf)),
            ("wall", Slot::Flag(&mut self.wall)),
            ("event", Slot::Text(&mut self.event)),
            ("period", Slot::Number(&mut self.period)),
            ("memory", Slot::Flag(&mut self.memory)),
            ("memory_interval", Slot::Number(&mut self.memory_interval)),
            ("trace", Slot::Flag(&mut self.trace)),
            ("packed", Slot::Flag(&mut self.packed)),
            ("cpu_counters", Slot::Flag(&mut self.cpu_counters)),
            ("interval", Slot::Number(&mut self.interval)),
            ("spans", Slot::Text(&mut self.spans)),
            ("span_files", Slot::Text(&mut self.span_files)),
            ("slower_than", Slot::Number(&mut self.slower_than)),
            ("marks", Slot::Flag(&mut self.marks)),
            ("scheduler", Slot::Flag(&mut self.scheduler)),
            ("paused", Slot::Flag(&mut self.paused)),
            ("snapshot", Slot::Flag(&mut self.snapshot)),
        ]
    }
}

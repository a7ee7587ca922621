//! What can be asked of a recording.

/// A recording's options. What is `None` is left to Unspool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Samples a second on each CPU. The exact interval is in [`Event`](crate::Event).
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
}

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

    /// Each option with its name. The bus, the unwinder's command line and the capture all carry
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
        ]
    }
}

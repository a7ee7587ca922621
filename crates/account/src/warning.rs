//! The ways in which a capture is less than what happened.

use std::fmt;

unspool_capture::named_enum! {
    /// What a [`Warning`] is about.
    #[non_exhaustive]
    pub enum Concern {
        /// Samples were taken or due, and are not in the capture.
        LostSamples = "lost_samples",
        /// Records of mappings and tasks were lost.
        LostRecords = "lost_records",
        /// The kernel paused sampling.
        Throttled = "throttled",
        /// The samples stand for less CPU time than the kernel counted.
        UnsampledTime = "unsampled_time",
        /// Time in the kernel was not sampled, although nobody asked to leave it out.
        KernelNotSampled = "kernel_not_sampled",
        /// The program was off the CPU for most of the time.
        MostlyWaited = "mostly_waited",
        /// The kernel's limit kept the frequency below the default.
        RateLimited = "rate_limited",
        /// The samples are of events that cannot be added up.
        MixedEvents = "mixed_events",
        /// An earlier release sampled at a rate that may be in step with the program.
        RoundRate = "round_rate",
        /// A later release wrote the capture, and may mean other things by its metadata.
        LaterRevision = "later_revision",
        /// The recording ended before it was meant to.
        CutShort = "cut_short",
        /// Frames are missing from the file, or cannot be read.
        Damaged = "damaged",
        /// BPF could not be used, so deep stacks are cut off.
        StacksCopied = "stacks_copied",
        /// BPF could not be used, so waits lack some stacks, their wakers and their kernel frames.
        WaitsPolled = "waits_polled",
        /// The samples stand for fewer events than the kernel counted.
        UnsampledEvents = "unsampled_events",
        /// Frames of Python, Java or another language are missing.
        LanguageFrames = "language_frames",
        /// A program's allocations or calls could not be seen.
        UnseenProgram = "unseen_program",
        /// A fault or a limit ended the command.
        CommandCrashed = "command_crashed",
        /// The command left processes behind, which were recorded only until its end.
        LeftRunning = "left_running",
        /// Some calls or marks were not timed.
        Spans = "spans",
        /// Only the samples of slow calls, and of a few typical ones, were kept.
        OnlySlowCalls = "only_slow_calls",
        /// Probes saw the allocations of only a part of the time.
        BackedOff = "backed_off",
        /// The recording was paused for a time.
        Paused = "paused",
    }
}

/// Something that a reader of the profile should know. It is displayed with its advice.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// What it is about.
    pub concern: Concern,
    /// What happened. The wording may change, and may quote the capture.
    pub message: String,
    /// What to do about it, in the terms of `unspool record`.
    pub advice: Option<&'static str>,
}

impl Warning {
    /// A warning with no advice.
    pub fn new(concern: Concern, message: impl fmt::Display) -> Self {
        Self {
            concern,
            message: message.to_string(),
            advice: None,
        }
    }

    pub(crate) fn advise(self, advice: impl Into<Option<&'static str>>) -> Self {
        let advice = advice.into();
        Self { advice, ..self }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.advice.iter().try_for_each(|it| write!(f, "; {it}"))
    }
}

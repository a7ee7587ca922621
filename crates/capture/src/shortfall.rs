//! Why some of a language's frames, or all that a program did, are missing from a capture.

use crate::pairs::{escape, unescape_text};

crate::named_enum! {
    /// What kept a runtime's frames out of some samples, or a program from reporting.
    #[non_exhaustive]
    pub enum Lack {
        /// This version of the runtime, or this build, is not known.
        UnknownVersion = "unknown_version",
        /// Its frames can only be read by BPF.
        NeedsBpf = "needs_bpf",
        /// The process's memory could not be opened.
        NoAccess = "no_access",
        /// Its state was changing at that instant, or could not be read.
        Inconsistent = "inconsistent",
        /// The JVM keeps no record of what it has inlined between safepoints.
        NoInlineRecords = "no_inline_records",
        /// There were more names than can be kept.
        TooManyNames = "too_many_names",
        /// The program is linked statically, so no library can be preloaded into it.
        StaticProgram = "static_program",
        /// The program has gained privilege, so the loader ignores `LD_PRELOAD`.
        Privileged = "privileged",
        /// The library was not loaded, or could not reach the recorder.
        NotPreloaded = "not_preloaded",
        /// The program has a `malloc` of its own.
        OwnAllocator = "own_allocator",
        /// The program's goroutines or tasks could not be read.
        NoTasks = "no_tasks",
        /// Without BPF, its frames were read apart from the samples.
        ReadApart = "read_apart",
        /// No function fits this word. The nearest names follow it, each on a line.
        NoSuchFunction = "no_such_function",
        /// This word fits more functions than can be timed.
        TooManyFunctions = "too_many_functions",
        /// This function needs probes, and the recording can have none.
        NeedsProbes = "needs_probes",
        /// It was not probed in so many processes, since the broker or the kernel refused.
        ProbeRefused = "probe_refused",
        /// It is not certain where its instructions begin, or it has too many ways out.
        NoSafeProbe = "no_safe_probe",
        /// So many processes could call it before it was probed.
        ProbedLate = "probed_late",
        /// Its probes were taken away, at so many hits a second.
        CalledTooOften = "called_too_often",
        /// So many threads had no room for some of their marks.
        MarksLost = "marks_lost",
        /// Probes saw only so many millionths of this program's allocations, since all would have slowed it.
        BackedOff = "backed_off",
        /// No allocator could be probed in so many processes of this program.
        HeapNotProbed = "heap_not_probed",
        /// So many of them could allocate before they were probed.
        HeapProbedLate = "heap_probed_late",
        /// So many of its allocations were begun, and their blocks not seen or not kept track of.
        BlocksMissed = "blocks_missed",
        /// This runtime keeps its objects in memory that it maps itself.
        OwnHeap = "own_heap",
    }
}

/// Samples that lack frames of one runtime for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortfall {
    /// The reason.
    pub lack: Lack,
    /// How many; or how many processes, if a program did not report.
    pub samples: u64,
    /// The runtime with its version, such as `CPython 3.9`; or that program or function.
    pub runtime: String,
}

impl Shortfall {
    /// So many samples of that runtime lack frames.
    pub fn new(lack: Lack, samples: u64, runtime: impl Into<String>) -> Self {
        Self {
            lack,
            samples,
            runtime: runtime.into(),
        }
    }

    pub(crate) fn parse(value: &str) -> Option<Self> {
        let mut fields = value.splitn(3, ' ');
        Some(Self {
            lack: Lack::from_name(fields.next()?)?,
            samples: fields.next()?.parse().ok()?,
            runtime: unescape_text(fields.next()?),
        })
    }

    pub(crate) fn to_text(&self) -> String {
        let runtime = &self.runtime[..self.runtime.floor_char_boundary(400)];
        let runtime = escape(runtime.as_bytes());
        format!("{} {} {runtime}", self.lack.name(), self.samples)
    }
}

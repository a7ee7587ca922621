//! Why some of a language's frames, or all that a program did, are missing from a capture.

use crate::pairs::{escape, unescape};
use crate::{Concern, Subject, Warning};

/// What kept a runtime's frames out of some samples, or a program from reporting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Lack {
    /// This version of the runtime, or this build, is not known.
    UnknownVersion,
    /// Its frames can only be read by BPF.
    NeedsBpf,
    /// The process's memory could not be opened.
    NoAccess,
    /// Its state was changing at that instant, or could not be read.
    Inconsistent,
    /// The JVM keeps no record of what it has inlined between safepoints.
    NoInlineRecords,
    /// There were more names than can be kept.
    TooManyNames,
    /// The program is linked statically, so no library can be preloaded into it.
    StaticProgram,
    /// The program has gained privilege, so the loader ignores `LD_PRELOAD`.
    Privileged,
    /// The library was not loaded, or could not reach the recorder.
    NotPreloaded,
    /// The program has a `malloc` of its own.
    OwnAllocator,
}

const LACKS: [(Lack, &str); 10] = [
    (Lack::UnknownVersion, "unknown_version"),
    (Lack::NeedsBpf, "needs_bpf"),
    (Lack::NoAccess, "no_access"),
    (Lack::Inconsistent, "inconsistent"),
    (Lack::NoInlineRecords, "no_inline_records"),
    (Lack::TooManyNames, "too_many_names"),
    (Lack::StaticProgram, "static_program"),
    (Lack::Privileged, "privileged"),
    (Lack::NotPreloaded, "not_preloaded"),
    (Lack::OwnAllocator, "own_allocator"),
];

impl Lack {
    /// A name in `snake_case` that will not change.
    pub fn name(self) -> &'static str {
        LACKS[self as usize].1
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
    /// The runtime with its version, such as `CPython 3.9`; or that program.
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
        let name = fields.next()?;
        Some(Self {
            lack: LACKS.iter().find(|it| it.1 == name)?.0,
            samples: fields.next()?.parse().ok()?,
            runtime: String::from_utf8_lossy(&unescape(fields.next()?)).into(),
        })
    }

    pub(crate) fn to_text(&self) -> String {
        let runtime = &self.runtime[..self.runtime.floor_char_boundary(64)];
        let runtime = escape(runtime.as_bytes());
        format!("{} {} {runtime}", self.lack.name(), self.samples)
    }

    /// A few stacks that say themselves what they lack are not worth a warning.
    pub(crate) fn warning(&self, all_samples: u64, subject: Subject) -> Option<Warning> {
        let Self {
            samples, runtime, ..
        } = self;
        let (message, advice) = match self.lack {
            Lack::UnknownVersion => (
                format!(
                    "{runtime} is not a version that Unspool knows, so its functions are named only where it writes a perf map"
                ),
                None,
            ),
            Lack::StaticProgram | Lack::Privileged | Lack::NotPreloaded | Lack::OwnAllocator => {
                return None;
            }
            Lack::NeedsBpf if subject == Subject::Allocations => (
                format!(
                    "the allocations of {runtime} have only native frames, and its small objects show as whole pools"
                ),
                Some(
                    "PYTHONMALLOC=malloc shows each object, and Python's tracemalloc names the lines that allocate",
                ),
            ),
            Lack::NeedsBpf => (
                format!(
                    "the frames of {runtime} are read by BPF, and without that are named only where it writes a perf map"
                ),
                Some("record as root or --via daemon, without --stacks copy or --stack-size"),
            ),
            Lack::NoAccess => (
                format!(
                    "the memory of a {runtime} could not be read, so its methods are named only where it writes a perf map"
                ),
                Some("record as root or --via daemon, or have Unspool start it"),
            ),
            Lack::Inconsistent if *samples <= all_samples / 100 => return None,
            Lack::Inconsistent => (
                format!(
                    "{samples} samples have a mark where frames of {runtime} could not be read"
                ),
                None,
            ),
            Lack::NoInlineRecords => (
                format!("in {runtime}, a running method that was inlined counts for its caller"),
                Some(
                    "have Unspool start it with --runtime-flags, or start it with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
                ),
            ),
            Lack::TooManyNames => (
                format!(
                    "{runtime} has more functions than can be kept, so the later ones have no names"
                ),
                Some("record for a shorter time"),
            ),
        };
        let warning = Warning::new(Concern::LanguageFrames, message);
        Some(Warning { advice, ..warning })
    }
}

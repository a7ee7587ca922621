//! Why some of a language's frames are missing from a capture.

use crate::pairs::{escape, unescape};
use crate::{Concern, Warning};

/// What kept a runtime's frames out of some samples.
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
}

const LACKS: [(Lack, &str); 6] = [
    (Lack::UnknownVersion, "unknown_version"),
    (Lack::NeedsBpf, "needs_bpf"),
    (Lack::NoAccess, "no_access"),
    (Lack::Inconsistent, "inconsistent"),
    (Lack::NoInlineRecords, "no_inline_records"),
    (Lack::TooManyNames, "too_many_names"),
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
    /// How many.
    pub samples: u64,
    /// The runtime with its version, such as `CPython 3.9`.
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
    pub(crate) fn warning(&self, all_samples: u64) -> Option<Warning> {
        let Self {
            samples, runtime, ..
        } = self;
        let (message, advice) = match self.lack {
            Lack::UnknownVersion => (
                format!(
                    "{runtime} is not a version that Unspool knows, so it has only native frames"
                ),
                None,
            ),
            Lack::NeedsBpf => (
                format!("{runtime} has only native frames, since its own are read by BPF"),
                Some("record as root or --via daemon, without --stacks copy or --stack-size"),
            ),
            Lack::NoAccess => (
                format!(
                    "the memory of a {runtime} could not be read, so its methods have no names"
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
                Some("start it with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints"),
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

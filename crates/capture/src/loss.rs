//! Loss as it happens.

use crate::{Body, Frame, revision1};

/// The domain of Sysprof's own messages about loss.
pub(crate) const DOMAIN: &str = "Sampler";
/// Where a LOG frame has its message.
const MESSAGE_AT: usize = 64;

/// Loss as it happens, from a LOG frame in the domain `Sampler`. [`Totals`](crate::Totals) counts
/// it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The kernel lost this many samples.
    InKernel(u64),
    /// This many were dropped because the reader was too slow.
    SlowReader(u64),
}

impl Loss {
    /// The loss that `frame` tells of, if any.
    pub fn from_frame(frame: &Frame<'_>) -> Option<Self> {
        let log = match frame.body {
            Body::Log(log) if log.domain == DOMAIN.as_bytes() => log,
            _ => return None,
        };
        let after_message = frame.raw.get(MESSAGE_AT + log.message.len() + 1..);
        let typed = crate::bytes::until_nul(after_message.unwrap_or_default());
        let Some((kind, samples)) = str::from_utf8(typed).ok()?.split_once('=') else {
            let (was_dropped, samples) = revision1::loss(log.message)?;
            return Some([Self::InKernel, Self::SlowReader][usize::from(was_dropped)](samples));
        };
        match kind {
            "lost_in_kernel" => samples.parse().ok().map(Self::InKernel),
            "dropped_slow_reader" => samples.parse().ok().map(Self::SlowReader),
            _ => None,
        }
    }

    /// How many samples are missing.
    pub fn samples(self) -> u64 {
        let (Self::InKernel(samples) | Self::SlowReader(samples)) = self;
        samples
    }

    /// A message for people, a NUL, and the same for programs.
    pub(crate) fn to_text(self) -> String {
        match self {
            Self::InKernel(samples) => format!("Lost {samples} samples\0lost_in_kernel={samples}"),
            Self::SlowReader(samples) => format!(
                "Dropped {samples} samples: the reader is too slow\0dropped_slow_reader={samples}"
            ),
        }
    }
}

impl Frame<'_> {
    /// Whether it is a LOG that a reader would take for one of Unspool's own, which no program may write.
    #[doc(hidden)]
    pub fn is_recorders_log(&self) -> bool {
        matches!(self.body, Body::Log(log) if log.domain == DOMAIN.as_bytes() || revision1::is_complaint(&log))
    }
}

//! What comes of a request, over HTTP or gRPC.

use std::fmt::Display;
use std::time::Duration;

pub(crate) const MAX_ANSWER: u64 = 64 << 10;

pub(crate) struct Answer {
    /// HTTP's.
    pub status: u16,
    /// When to come back.
    pub pause: Option<Duration>,
    /// The reason for a failure, unless that is in the body.
    pub words: Option<String>,
    pub body: Vec<u8>,
}

/// Why there is no answer.
pub(crate) struct Failure {
    pub may_have_arrived: bool,
    pub cause: String,
}

impl Failure {
    pub fn unsent(cause: impl Display) -> Self {
        Self {
            may_have_arrived: false,
            cause: format!("{cause:#}"),
        }
    }

    pub fn unanswered(cause: impl Display) -> Self {
        Self {
            may_have_arrived: true,
            ..Self::unsent(cause)
        }
    }
}

/// One that is left from an earlier run may have been packed by other settings.
pub(crate) fn is_packed(body: &[u8]) -> bool {
    body.starts_with(b"\x1f\x8b")
}

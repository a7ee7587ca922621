//! What a machine that is always profiled sends to a store, and how.
//!
//! One process gives a named profile its [`Labeller`]'s labels and [encodes](Protocol::encode) it. Another, which
//! alone has the network, keeps the requests in an [`Outbox`] until a [`Store`] has taken them.
//!
//! Internal to Unspool: its interface may change in any release.

mod cgroup;
mod labels;
mod otlp;
mod outbox;
mod post;
mod pyroscope;
mod store;

use std::io;
use std::time::{Duration, SystemTime};

pub use labels::{Labeller, Labels, pairs};
pub use outbox::{Counts, Fate, Outbox};
use serde::{Deserialize, Serialize};
pub use store::{Store, parse_url};
use unspool_profile::Profile;

/// What a store speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    /// OpenTelemetry's profiles, as protobuf over HTTP.
    Otlp,
    /// Pyroscope's push API.
    Pyroscope,
}

/// The threads that share one set of labels.
#[derive(Debug)]
pub struct Series {
    labels: Labels,
    /// Indices into the profile's threads, in order.
    threads: Vec<u32>,
}

impl Protocol {
    /// A name that will not change.
    pub fn name(self) -> &'static str {
        ["otlp", "pyroscope"][self as usize]
    }

    /// The body of a request, not compressed.
    pub fn encode(self, profile: &Profile, series: &[Series]) -> io::Result<Vec<u8>> {
        match self {
            Self::Otlp => otlp::encode(profile, series),
            Self::Pyroscope => pyroscope::encode(profile, series),
        }
    }
}

/// What tells one profile from all others.
fn random_id() -> io::Result<[u8; 16]> {
    let mut id = [0; 16];
    getrandom::fill(&mut id).map_err(|cause| io::Error::other(cause.to_string()))?;
    Ok(id)
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}

//! The kinds of store.

use std::io;

use serde::{Deserialize, Serialize};
use unspool_profile::Profile;

use crate::labels::Series;
use crate::{otlp, pyroscope};

/// What a store speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    /// OpenTelemetry's profiles, as protobuf over HTTP.
    Otlp,
    /// Pyroscope's push API.
    Pyroscope,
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

//! The kinds of store.

use std::io;

use serde::{Deserialize, Serialize};

use crate::parts::{MAX_BYTES, Part};
use crate::{otlp, pyroscope};

/// What a store speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    /// OpenTelemetry's profiles, over HTTP or gRPC.
    Otlp,
    /// Pyroscope's push API.
    Pyroscope,
}

impl Protocol {
    /// A name that will not change.
    pub fn name(self) -> &'static str {
        unspool_import::requests::ENDINGS[self as usize]
    }

    /// The bodies of an interval's requests, not compressed.
    pub fn encode(self, parts: &[Part<'_>]) -> io::Result<Vec<Vec<u8>>> {
        let mut size = 0;
        let fits = |a: &Part<'_>, b: &Part<'_>| {
            size += a.size;
            let fits = size + b.size <= MAX_BYTES && std::ptr::eq(a.of, b.of);
            size *= usize::from(fits);
            fits
        };
        match self {
            Self::Otlp => parts.chunk_by(fits).map(otlp::encode).collect(),
            Self::Pyroscope => parts.iter().map(pyroscope::encode).collect(),
        }
    }
}

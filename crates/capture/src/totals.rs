//! What a recording wrote and lost.

use std::fmt::Write;

use crate::{Body, Frame, StackEnd, metadata_id};

/// The most bytes kept of a path or a failure. Escaped, all of them still fit in one frame.
const MAX_VALUE: usize = 300;

/// The counts with which Unspool ends a recording. One that lacks them was cut short.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Samples in the capture.
    pub written: u64,
    /// Samples that the kernel lost because a ring was full.
    pub lost_in_kernel: u64,
    /// Samples that the kernel gave up although the rings had room, as when its timer is late.
    pub skipped_by_kernel: u64,
    /// Samples dropped because the capture's reader was too slow.
    pub dropped_slow_reader: u64,
    /// Records dropped because they could not be decoded.
    pub dropped_malformed: u64,
    /// How often the kernel throttled sampling.
    pub throttled: u64,
    /// A ring was full at the end, and the kernel gave no count of what it lost.
    pub uncounted_loss: bool,
    /// Why the recording ended early.
    pub failure: Option<String>,
    /// The files in which stacks were cut off. Only the first [`Totals::MAX_FAULTS`] are written.
    pub faults: Vec<Fault>,
}

/// A file in which stacks were cut off.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// Why they were.
    pub end: StackEnd,
    /// How many.
    pub samples: u64,
    /// The file. Of a very long path only the end is written.
    pub path: Vec<u8>,
}

impl Fault {
    /// So many samples ended in that way in the file at `path`.
    pub fn new(end: StackEnd, samples: u64, path: impl Into<Vec<u8>>) -> Self {
        Self {
            end,
            samples,
            path: path.into(),
        }
    }
}

impl Totals {
    /// The most faults that are written.
    pub const MAX_FAULTS: usize = 32;

    /// All samples that are known to be missing.
    pub fn lost(&self) -> u64 {
        self.lost_in_kernel
            .saturating_add(self.skipped_by_kernel)
            .saturating_add(self.dropped_slow_reader)
            .saturating_add(self.dropped_malformed)
    }

    /// The totals in `frame`, if it is the one that holds them.
    pub fn from_frame(frame: &Frame<'_>) -> Option<Self> {
        match frame.body {
            Body::Metadata(found) if found.id == metadata_id::TOTALS.as_bytes() => {
                Some(Self::parse(found.text))
            }
            _ => None,
        }
    }

    /// Reads `key=value` lines. Those that it does not know are skipped.
    pub fn parse(text: &[u8]) -> Self {
        let mut totals = Self::default();
        let text = String::from_utf8_lossy(text);
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            let number = value.parse().unwrap_or(0);
            match key {
                "written" => totals.written = number,
                "lost_in_kernel" => totals.lost_in_kernel = number,
                "skipped_by_kernel" => totals.skipped_by_kernel = number,
                "dropped_slow_reader" => totals.dropped_slow_reader = number,
                "dropped_malformed" => totals.dropped_malformed = number,
                "throttled" => totals.throttled = number,
                "uncounted_loss" => totals.uncounted_loss = value == "true",
                "failure" => {
                    totals.failure = Some(String::from_utf8_lossy(&unescape(value)).into_owned());
                }
                "fault" => totals.faults.extend(parse_fault(value)),
                _ => {}
            }
        }
        totals
    }

    pub(crate) fn to_text(&self) -> String {
        let mut text = format!(
            "written={}\nlost_in_kernel={}\nskipped_by_kernel={}\ndropped_slow_reader={}\n\
             dropped_malformed={}\nthrottled={}\nuncounted_loss={}\n",
            self.written,
            self.lost_in_kernel,
            self.skipped_by_kernel,
            self.dropped_slow_reader,
            self.dropped_malformed,
            self.throttled,
            self.uncounted_loss,
        );
        if let Some(failure) = &self.failure {
            let kept = &failure[..failure.floor_char_boundary(2 * MAX_VALUE)];
            let _ = writeln!(text, "failure={}", escape(kept.as_bytes()));
        }
        for Fault { end, samples, path } in self.faults.iter().take(Self::MAX_FAULTS) {
            let path = escape(&path[path.len().saturating_sub(MAX_VALUE)..]);
            let _ = writeln!(text, "fault={} {samples} {path}", end.name());
        }
        text
    }
}

fn parse_fault(value: &str) -> Option<Fault> {
    let mut fields = value.splitn(3, ' ');
    Some(Fault {
        end: StackEnd::from_name(fields.next()?).unwrap_or(StackEnd::NotStated),
        samples: fields.next()?.parse().ok()?,
        path: unescape(fields.next()?),
    })
}

/// Percent-encodes all but printable ASCII.
fn escape(bytes: &[u8]) -> String {
    let mut text = String::new();
    for &byte in bytes {
        if byte != b'%' && (b' '..=b'~').contains(&byte) {
            text.push(char::from(byte));
        } else {
            let _ = write!(text, "%{byte:02X}");
        }
    }
    text
}

fn unescape(text: &str) -> Vec<u8> {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let (hex, rest) = part.split_at_checked(2).unwrap_or(("", part));
        bytes.extend(u8::from_str_radix(hex, 16).ok());
        bytes.extend(rest.as_bytes());
    }
    bytes
}

/// Loss as it happens, from a LOG frame in the domain `Sampler`. [`Totals`] counts it again.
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
        let Body::Log(log) = frame.body else {
            return None;
        };
        let mut words = str::from_utf8(log.message).ok()?.split(' ');
        match (log.domain, words.next()?, words.next()?.parse().ok()?) {
            (b"Sampler", "Lost", samples) => Some(Self::InKernel(samples)),
            (b"Sampler", "Dropped", samples) => Some(Self::SlowReader(samples)),
            _ => None,
        }
    }

    /// How many samples are missing.
    pub fn samples(self) -> u64 {
        let (Self::InKernel(samples) | Self::SlowReader(samples)) = self;
        samples
    }

    pub(crate) fn to_text(self) -> String {
        match self {
            Self::InKernel(samples) => format!("Lost {samples} samples"),
            Self::SlowReader(samples) => {
                format!("Dropped {samples} samples: the reader is too slow")
            }
        }
    }
}

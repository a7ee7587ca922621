//! What a recording wrote and lost.

use std::fmt::Write;

use crate::pairs::{self, escape, unescape};
use crate::{Body, Frame, Shortfall, StackEnd, metadata_id};

/// The most bytes kept of a path or a failure. Escaped, all of them still fit in one frame.
const MAX_VALUE: usize = 300;
const MAX_SHORTFALLS: usize = 16;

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
    /// Records other than samples, such as those of mappings, that the kernel lost.
    pub lost_records: u64,
    /// The kernel kept one count for both kinds, so `lost_in_kernel` is an upper bound and
    /// `lost_records` a lower one.
    pub loss_is_estimate: bool,
    /// The nanoseconds for which the target was on a CPU, by the kernel's account.
    pub cpu_time: Option<u64>,
    /// By how many nanoseconds `cpu_time` may be too high.
    pub cpu_time_margin: u64,
    /// The most nanoseconds for which CPUs that had come online were not yet sampled, in all.
    pub missed_cpu_time: u64,
    /// How often the event occurred by the kernel's account, unless it is a clock.
    pub event_count: Option<u64>,
    /// The weight of the lost samples that did not just weigh one period, such as waits.
    pub lost_weight: u64,
    /// Some of the waits that outlasted the recording could not be read.
    pub lacks_last_waits: bool,
    /// The threads that were followed, where each has a clock of its own.
    pub tasks: u64,
    /// The allocations or calls in the capture.
    pub reported: u64,
    /// The allocations, frees, entries and exits that the program had no room for.
    pub lost_in_program: u64,
    /// The bytes that the allocations among those stood for.
    pub lost_bytes: u64,
    /// The bytes of the pages that the program first touched, by the kernel's count of faults.
    pub touched_bytes: Option<u64>,
    /// Whether every function that was sampled has its name in the capture.
    pub has_all_names: Option<bool>,
    /// Why the recording ended early.
    pub failure: Option<String>,
    /// The files in which stacks were cut off. Only the first [`Totals::MAX_FAULTS`] are written.
    pub faults: Vec<Fault>,
    /// Why frames of languages, or whole programs, are missing. Only the first 16 are written.
    pub shortfalls: Vec<Shortfall>,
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

    /// Sets each count to `combine` of itself and the other's, to add recordings up or take one apart.
    #[doc(hidden)]
    pub fn combine(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        for (own, other) in [
            (&mut self.written, other.written),
            (&mut self.lost_in_kernel, other.lost_in_kernel),
            (&mut self.skipped_by_kernel, other.skipped_by_kernel),
            (&mut self.dropped_slow_reader, other.dropped_slow_reader),
            (&mut self.dropped_malformed, other.dropped_malformed),
            (&mut self.throttled, other.throttled),
            (&mut self.lost_records, other.lost_records),
            (&mut self.lost_weight, other.lost_weight),
            (&mut self.missed_cpu_time, other.missed_cpu_time),
        ] {
            *own = combine(*own, other);
        }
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
        for (key, value) in pairs::parse(&text) {
            let number = value.parse().unwrap_or(0);
            match key {
                "written" => totals.written = number,
                "lost_in_kernel" => totals.lost_in_kernel = number,
                "skipped_by_kernel" => totals.skipped_by_kernel = number,
                "dropped_slow_reader" => totals.dropped_slow_reader = number,
                "dropped_malformed" => totals.dropped_malformed = number,
                "throttled" => totals.throttled = number,
                "uncounted_loss" => totals.uncounted_loss = value == "true",
                "lost_records" => totals.lost_records = number,
                "loss_is_estimate" => totals.loss_is_estimate = value == "true",
                "cpu_time" => totals.cpu_time = value.parse().ok(),
                "cpu_time_margin" => totals.cpu_time_margin = number,
                "missed_cpu_time" => totals.missed_cpu_time = number,
                "event_count" => totals.event_count = value.parse().ok(),
                "lost_weight" => totals.lost_weight = number,
                "lacks_last_waits" => totals.lacks_last_waits = value == "true",
                "reported" => totals.reported = number,
                "lost_in_program" => totals.lost_in_program = number,
                "lost_bytes" => totals.lost_bytes = number,
                "touched_bytes" => totals.touched_bytes = value.parse().ok(),
                "tasks" => totals.tasks = number,
                "has_all_names" => totals.has_all_names = value.parse().ok(),
                "failure" => {
                    totals.failure = Some(String::from_utf8_lossy(&unescape(value)).into_owned());
                }
                "fault" => totals.faults.extend(parse_fault(value)),
                "shortfall" => totals.shortfalls.extend(Shortfall::parse(value)),
                _ => {}
            }
        }
        totals
    }

    pub(crate) fn to_text(&self) -> String {
        let mut text = String::new();
        for (key, number) in [
            ("written", self.written),
            ("lost_in_kernel", self.lost_in_kernel),
            ("skipped_by_kernel", self.skipped_by_kernel),
            ("dropped_slow_reader", self.dropped_slow_reader),
            ("dropped_malformed", self.dropped_malformed),
            ("throttled", self.throttled),
            ("lost_records", self.lost_records),
            ("cpu_time_margin", self.cpu_time_margin),
            ("lost_weight", self.lost_weight),
            ("tasks", self.tasks),
        ] {
            pairs::push(&mut text, key, Some(number));
        }
        for (key, number) in [
            ("reported", self.reported),
            ("lost_in_program", self.lost_in_program),
            ("lost_bytes", self.lost_bytes),
            ("missed_cpu_time", self.missed_cpu_time),
        ] {
            pairs::push(&mut text, key, Some(number).filter(|&it| it > 0));
        }
        pairs::push(&mut text, "touched_bytes", self.touched_bytes);
        pairs::push(&mut text, "cpu_time", self.cpu_time);
        pairs::push(&mut text, "event_count", self.event_count);
        pairs::push(&mut text, "lacks_last_waits", Some(self.lacks_last_waits));
        pairs::push(&mut text, "uncounted_loss", Some(self.uncounted_loss));
        pairs::push(&mut text, "loss_is_estimate", Some(self.loss_is_estimate));
        pairs::push(&mut text, "has_all_names", self.has_all_names);
        for shortfall in self.shortfalls.iter().take(MAX_SHORTFALLS) {
            pairs::push(&mut text, "shortfall", Some(shortfall.to_text()));
        }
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

//! What a recording wrote and lost.

use std::fmt::Write;

use self::Total::{Count, Flag, Known, Rare};
use crate::pairs::{self, escape, unescape_text};
use crate::{Frame, Shortfall, StackEnd, metadata_id};

/// The most bytes kept of a path or a failure. Escaped, all of them still fit in one frame.
const MAX_VALUE: usize = 300;
const MAX_SHORTFALLS: usize = 16;

enum Total<'a> {
    Count(&'a mut u64),
    /// It is written only if it is not 0.
    Rare(&'a mut u64),
    Known(&'a mut Option<u64>),
    Flag(&'a mut bool),
}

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
    /// The nanoseconds for which it was paused. Its samples, `cpu_time` and `event_count` leave them out.
    pub paused: u64,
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
    /// How many of the target's processes a fault or a limit has ended, if BPF has followed them.
    pub crashes: Option<u64>,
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
        let path = path.into();
        Self { end, samples, path }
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
            (&mut self.paused, other.paused),
        ] {
            *own = combine(*own, other);
        }
    }

    /// The totals in `frame`, if it is the one that holds them.
    pub fn from_frame(frame: &Frame<'_>) -> Option<Self> {
        frame.metadata(metadata_id::TOTALS).map(Self::parse)
    }

    fn fields(&mut self) -> [(&'static str, Total<'_>); 22] {
        [
            ("written", Count(&mut self.written)),
            ("lost_in_kernel", Count(&mut self.lost_in_kernel)),
            ("skipped_by_kernel", Count(&mut self.skipped_by_kernel)),
            ("dropped_slow_reader", Count(&mut self.dropped_slow_reader)),
            ("dropped_malformed", Count(&mut self.dropped_malformed)),
            ("throttled", Count(&mut self.throttled)),
            ("lost_records", Count(&mut self.lost_records)),
            ("cpu_time_margin", Count(&mut self.cpu_time_margin)),
            ("lost_weight", Count(&mut self.lost_weight)),
            ("tasks", Count(&mut self.tasks)),
            ("reported", Rare(&mut self.reported)),
            ("lost_in_program", Rare(&mut self.lost_in_program)),
            ("lost_bytes", Rare(&mut self.lost_bytes)),
            ("missed_cpu_time", Rare(&mut self.missed_cpu_time)),
            ("paused", Rare(&mut self.paused)),
            ("touched_bytes", Known(&mut self.touched_bytes)),
            ("cpu_time", Known(&mut self.cpu_time)),
            ("event_count", Known(&mut self.event_count)),
            ("crashes", Known(&mut self.crashes)),
            ("lacks_last_waits", Flag(&mut self.lacks_last_waits)),
            ("uncounted_loss", Flag(&mut self.uncounted_loss)),
            ("loss_is_estimate", Flag(&mut self.loss_is_estimate)),
        ]
    }

    /// Reads `key=value` lines. Those that it does not know are skipped.
    pub fn parse(text: &[u8]) -> Self {
        let mut totals = Self::default();
        let text = String::from_utf8_lossy(text);
        for (key, value) in pairs::parse(&text) {
            match totals.fields().into_iter().find(|it| it.0 == key) {
                Some((_, Count(count) | Rare(count))) => *count = value.parse().unwrap_or(0),
                Some((_, Known(count))) => *count = value.parse().ok(),
                Some((_, Flag(flag))) => *flag = value == "true",
                None => {}
            }
            match key {
                "has_all_names" => totals.has_all_names = value.parse().ok(),
                "failure" => totals.failure = Some(unescape_text(value)),
                "fault" => totals.faults.extend(parse_fault(value)),
                "shortfall" => totals.shortfalls.extend(Shortfall::parse(value)),
                _ => {}
            }
        }
        totals
    }

    pub(crate) fn to_text(&self) -> String {
        let mut text = String::new();
        for (key, field) in self.clone().fields() {
            match field {
                Rare(0) => {}
                Count(count) | Rare(count) => pairs::push(&mut text, key, Some(count)),
                Known(count) => pairs::push(&mut text, key, *count),
                Flag(flag) => pairs::push(&mut text, key, Some(flag)),
            }
        }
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
        path: percent_encoding::percent_decode_str(fields.next()?).collect(),
    })
}

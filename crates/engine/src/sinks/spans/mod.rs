//! Spans: their names, the calls that only samples show, and keeping only the slow ones.

mod held;
mod names;
mod runs;
mod slow;

use unspool_capture::{Description, Span, Stamp};
use unspool_runtimes::Catalog;

use super::buffer::Buffer;
use super::frames;
use super::sampled::Sampled;
use crate::event::Plain;
use crate::span_words::Word;
use names::SpanNames;
use runs::Runs;
use slow::SlowOnly;

/// What its methods return is the number of samples that they have written.
pub(crate) struct SpanSink {
    pub names: SpanNames,
    runs: Option<Box<Runs>>,
    slow_only: Option<Box<SlowOnly>>,
}

fn write(slow_only: &mut Option<Box<SlowOnly>>, out: &mut Buffer, stamp: Stamp, span: Span) -> u64 {
    if let Some(slow_only) = slow_only {
        return slow_only.take(out, stamp, span);
    }
    frames::write_plain(out, (stamp, span.tid), Plain::Span(span));
    0
}

impl SpanSink {
    pub fn of(description: &Description) -> Self {
        let (settings, period) = (
            &description.settings,
            description.event().map_or(0, |it| it.period),
        );
        Self {
            names: SpanNames::default(),
            runs: settings
                .spans
                .as_ref()
                .map(|it| Runs::new(Word::all(it), period).into()),
            slow_only: settings
                .slower_than
                .map(|it| SlowOnly::new(1000 * u64::from(it)).into()),
        }
    }

    pub fn is_slow(&self, length: u64) -> bool {
        self.slow_only
            .as_ref()
            .is_none_or(|it| length > it.threshold)
    }

    /// Takes a sample that is to be written only if it turns out to be in a slow call.
    #[inline]
    pub(super) fn holds_back(&mut self, sample: &Sampled<'_>) -> bool {
        self.slow_only
            .as_mut()
            .is_some_and(|it| it.held.add_sample(sample))
    }

    #[inline]
    pub(super) fn follow(
        &mut self,
        out: &mut Buffer,
        sample: &Sampled<'_>,
        catalog: &Catalog,
    ) -> u64 {
        let Some(runs) = &mut self.runs else {
            return 0;
        };
        runs.follow(sample, catalog, &mut self.names, out);
        runs.ended
            .drain(..)
            .map(|it| write(&mut self.slow_only, out, it.0, it.1))
            .sum()
    }

    pub(super) fn take(&mut self, out: &mut Buffer, stamp: Stamp, span: Span) -> u64 {
        write(&mut self.slow_only, out, stamp, span)
    }

    pub(super) fn finish(&mut self, out: &mut Buffer, time: u64) -> u64 {
        let ended = self
            .runs
            .take()
            .map(|it| it.finish(time))
            .unwrap_or_default();
        let written: u64 = ended.into_iter().map(|it| self.take(out, it.0, it.1)).sum();
        written + self.slow_only.as_mut().map_or(0, |it| it.finish(out, time))
    }
}

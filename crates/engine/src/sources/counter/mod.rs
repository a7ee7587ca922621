//! Events that the kernel counts, such as page faults, cache misses and tracepoints.

use unspool_capture::{Stamp, Subject, Unit};
use unspool_perf::record::SampleRecord;

use super::source::{Inputs, MaybeSource, Source};
use crate::engine::Engine;
use crate::event::Event;

struct CountedEvent {
    /// The occurrences between pauses so far, if they are known. The kernel's count for a few tracepoints is a sum
    /// of nanoseconds, and a client's own events may have counted before.
    count: Option<u64>,
}

pub(super) fn open(inputs: &mut Inputs<'_>, _: &mut Engine) -> MaybeSource {
    let (description, event) = (inputs.description, inputs.description.event());
    let is_wanted = description.settings.subject() == Subject::Samples
        && event.is_none_or(|it| it.unit != Unit::Nanoseconds);
    let counts_occurrences = description.target.is_some()
        && !event.is_some_and(|it| it.name.starts_with("sched:sched_stat_"));
    Ok(is_wanted.then(|| {
        Box::new(CountedEvent {
            count: counts_occurrences.then_some(0),
        }) as _
    }))
}

impl Source for CountedEvent {
    #[inline]
    fn claim<'a>(&mut self, sample: &'a SampleRecord<'a>, stamp: Stamp) -> Option<Event<'a>> {
        Some(Event::of_period(sample, stamp, 0))
    }

    fn turn(&mut self, engine: &mut Engine) {
        let is_kept = u64::from(!engine.is_paused());
        self.count = self
            .count
            .zip(engine.cx.rings.count())
            .map(|(sum, more)| sum + more * is_kept);
    }

    fn account(&mut self, engine: &mut Engine) {
        self.turn(engine);
        engine.totals().event_count = self.count;
    }
}

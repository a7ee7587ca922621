//! Events that the kernel counts, such as page faults, cache misses and tracepoints.

use unspool_capture::{Stamp, Subject, Unit};
use unspool_perf::record::SampleRecord;

use super::source::{Inputs, MaybeSource, Source};
use crate::engine::Engine;
use crate::event::Event;

struct CountedEvent {
    /// The kernel's count for a few tracepoints is a sum of nanoseconds, and a client's own events
    /// may have counted before.
    counts_occurrences: bool,
}

pub(super) fn open(inputs: &mut Inputs<'_>, _: &mut Engine) -> MaybeSource {
    let (description, event) = (inputs.description, inputs.description.event());
    let is_wanted = description.settings.subject() == Subject::Samples
        && event.is_none_or(|it| it.unit != Unit::Nanoseconds);
    let counts_occurrences = description.target.is_some()
        && !event.is_some_and(|it| it.name.starts_with("sched:sched_stat_"));
    Ok(is_wanted.then(|| Box::new(CountedEvent { counts_occurrences }) as _))
}

impl Source for CountedEvent {
    #[inline]
    fn claim<'a>(&mut self, sample: &'a SampleRecord<'a>, stamp: Stamp) -> Option<Event<'a>> {
        Some(Event::of_period(sample, stamp, 0))
    }

    fn account(&mut self, engine: &mut Engine) {
        engine.totals().event_count = engine.cx.rings.count().filter(|_| self.counts_occurrences);
    }
}

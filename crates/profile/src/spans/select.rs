//! Which calls a filter means, and their samples.

use rustc_hash::FxHashSet;

use super::calls::{Call, Timed};
use crate::sample::StackSample;
use crate::timelines::Timelines;
use crate::{Profile, nanoseconds, pattern};

impl Profile {
    /// The names that were selected, each with its calls in the selected threads and time, the longest first.
    pub(crate) fn chosen_calls(&self) -> Vec<(&Timed, Vec<Call>)> {
        let (summary, all) = (&self.summary, &self.summary.spans.all);
        let names = Vec::from_iter(all.iter().map(|it| &it.name[..]));
        let chosen = summary.span.as_ref().map_or_else(
            || (0..all.len()).collect(),
            |it| pattern::spans_called(it, &names),
        );
        let (time, threads) = (
            nanoseconds(summary.from, 0)..nanoseconds(summary.to, u64::MAX),
            FxHashSet::from_iter(self.threads.iter().map(|it| it.tid)),
        );
        let is_chosen = |it: &&Call| {
            time.contains(&it.start) && (!summary.is_of_some_tasks || threads.contains(&it.tid))
        };
        chosen
            .into_iter()
            .map(|it| {
                (
                    &all[it],
                    all[it].calls.iter().filter(is_chosen).copied().collect(),
                )
            })
            .collect()
    }

    /// Those of any name that are slow enough.
    pub(crate) fn wanted_calls(&self) -> Vec<Call> {
        let all = self.chosen_calls().into_iter().flat_map(|it| it.1);
        all.filter(|it| it.length > nanoseconds(self.summary.slower_than, 0))
            .collect()
    }

    pub(crate) fn samples_in(&self, calls: &[Call]) -> Vec<StackSample> {
        let mut stretches =
            Vec::from_iter(calls.iter().flat_map(|it| self.summary.spans.stretches(it)));
        stretches.sort_by_key(|it| (it.0, it.1.start));
        // Calls may be inside one another.
        stretches.dedup_by(|next, last| {
            let overlaps = next.0 == last.0 && next.1.start < last.1.end;
            last.1.end = last.1.end.max(next.1.end * u64::from(overlaps));
            overlaps
        });
        let timelines = Timelines::of(self);
        stretches
            .into_iter()
            .flat_map(|it| timelines.during(it.0, it.1))
            .collect()
    }
}

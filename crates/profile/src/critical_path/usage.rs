//! The CPU time of all threads, over time.

use std::ops::Range;

use crate::Profile;

/// The time of each tick, and what all ticks up to it weigh.
pub(super) struct Usage(Vec<(u64, u64)>);

impl Usage {
    pub fn of(profile: &Profile) -> Self {
        let ticks = profile.samples.iter().filter(|it| !it.is_wait());
        let mut ticks = Vec::from_iter(ticks.map(|it| (it.time, it.weight)));
        ticks.sort_unstable();
        let mut sum = 0_u64;
        for (_, weight) in &mut ticks {
            sum = sum.saturating_add(*weight);
            *weight = sum;
        }
        Self(ticks)
    }

    pub fn during(&self, span: &Range<u64>) -> u64 {
        let until = |time| {
            self.0[..self.0.partition_point(|it| it.0 <= time)]
                .last()
                .map_or(0, |it| it.1)
        };
        until(span.end) - until(span.start)
    }
}

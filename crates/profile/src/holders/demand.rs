//! How many threads waited for one holder, over time.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::sample::StackSample;

/// By how much the number changes at each time. A sampled wait counts for several.
#[derive(Default)]
pub(super) struct Demand(FxHashMap<u64, f64>);

/// From each time on, the number of waiters, and all their waiting before that time.
pub(super) struct Curve(Vec<(u64, f64, f64)>);

impl Demand {
    pub fn add(&mut self, span: Range<u64>, waiters: f64) {
        if !span.is_empty() {
            *self.0.entry(span.start).or_default() += waiters;
            *self.0.entry(span.end).or_default() -= waiters;
        }
    }

    pub fn finish(self) -> Curve {
        let mut changes = Vec::from_iter(self.0);
        changes.sort_unstable_by_key(|it| it.0);
        let mut points = vec![(0, 0.0, 0.0)];
        for (time, change) in changes {
            let (since, waiters, waited) = points[points.len() - 1];
            // Rounding leaves a little where the last waiter has gone.
            let next = Some(waiters + change).filter(|&it| it > 0.5).unwrap_or(0.0);
            points.push((time, next, waited + waiters * (time - since) as f64));
        }
        Curve(points)
    }
}

impl Curve {
    /// The waiters just before a time, and all their waiting up to it.
    fn at(&self, time: u64) -> (f64, f64) {
        let (since, waiters, waited) = self.0[self.0.partition_point(|it| it.0 < time).max(1) - 1];
        (waiters, waited + waiters * (time - since) as f64)
    }

    /// The waiting that one of the holder's samples stands for.
    pub fn charge(&self, sample: &StackSample) -> u64 {
        let (waiters, waited) = self.at(sample.time);
        match sample.is_exact() {
            true => (waited - self.at(sample.start()).1) as u64,
            false => (waiters * sample.weight as f64) as u64,
        }
    }
}

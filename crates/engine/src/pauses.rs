//! The times for which a recording is paused. The kernel samples on, so that no mapping and no wait is missed.

use std::num::NonZero;
use std::ops::Range;

use unspool_capture::{Measure, State};

use crate::event::SampleValue;

/// Each is kept, since a wait may outlast them all.
pub(crate) const MAX_PAUSES: usize = 10_000;

/// In order. The last has no end while it lasts.
#[derive(Default)]
pub(crate) struct Pauses {
    all: Vec<Range<u64>>,
    /// The nanoseconds of those that are over.
    past: u64,
}

impl Pauses {
    #[inline]
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn is_on(&self) -> bool {
        self.all.last().is_some_and(|it| it.end == u64::MAX)
    }

    /// Begins one, or ends the present one.
    pub fn turn(&mut self, time: u64) {
        match self.all.last_mut().filter(|it| it.end == u64::MAX) {
            Some(last) => {
                (last.end, self.past) = (time, self.past + time.saturating_sub(last.start))
            }
            None => self.all.push(time..u64::MAX),
        }
    }

    pub fn total(&self, now: u64) -> u64 {
        self.past
            + self
                .all
                .last()
                .filter(|_| self.is_on())
                .map_or(0, |it| now.saturating_sub(it.start))
    }

    /// The parts of a time that no pause covers.
    fn between(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let later = &self.all[self.all.partition_point(|it| it.end <= start)..];
        let within = later.iter().take_while(move |it| it.start < end);
        let starts = [start].into_iter().chain(within.clone().map(|it| it.end));
        let ends = within.map(|it| it.start).chain([end]);
        starts
            .zip(ends)
            .map(|(start, end)| start..end)
            .filter(|it| !it.is_empty())
    }

    /// What is left of a measure whose sample has this time. A wait may fall into several.
    fn clip(&self, measure: Measure, time: u64) -> impl Iterator<Item = Measure> {
        let (end, length) = (
            time.saturating_sub(measure.ended_ago),
            measure.length.map_or(1, u64::from),
        );
        self.between(end.saturating_sub(length)..end)
            .filter_map(move |part| {
                let mut left = measure;
                if measure.state != State::Running {
                    let weight = u128::from(measure.weight?.get())
                        * u128::from(part.end - part.start)
                        / u128::from(length);
                    (left.weight, left.length) = (
                        Some(NonZero::new(weight as u64)?),
                        NonZero::new(part.end - part.start),
                    );
                    (left.ended_ago, left.waker) =
                        (time - part.end, measure.waker.filter(|_| part.end == end));
                }
                Some(left)
            })
    }

    /// What is left of a sample's value.
    pub fn leave_out(&self, value: SampleValue, time: u64) -> impl Iterator<Item = SampleValue> {
        let (measures, other) = match value {
            SampleValue::Measures(parts @ ([Some(_), _] | [_, Some(_)])) => (parts, None),
            SampleValue::TaskWait(task, length) => {
                let left = self
                    .between(time.saturating_sub(length.get())..time)
                    .map(|it| it.end - it.start)
                    .sum();
                (
                    [None; 2],
                    NonZero::new(left).map(|it| SampleValue::TaskWait(task, it)),
                )
            }
            other => ([None; 2], Some(other)),
        };
        measures
            .into_iter()
            .flatten()
            .flat_map(move |it| self.clip(it, time))
            .map(SampleValue::of)
            .chain(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_keeps_only_its_parts_between_pauses() {
        let mut pauses = Pauses::default();
        [10, 20, 30, 40, 50]
            .into_iter()
            .for_each(|it| pauses.turn(it));
        let mut wait = Measure::default();
        (wait.state, wait.length, wait.weight) =
            (State::Blocked, NonZero::new(50), NonZero::new(100));
        let parts = pauses
            .clip(wait, 55)
            .map(|it| (it.weight.unwrap().get(), it.ended_ago));
        assert_eq!(Vec::from_iter(parts), [(10, 45), (20, 25), (20, 5)]);
        let ticks = [5, 15, 25, 99].map(|it| pauses.clip(Measure::default(), it).count());
        assert_eq!((ticks, pauses.total(57)), ([1, 0, 1, 0], 27));
    }
}

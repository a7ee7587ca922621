//! What a place holds, by the [census](unspool_capture::census) of the sizes that only it is seen to keep.
//!
//! Windows may see a dozen blocks of a leak in a minute. That is enough to say whose they are, but not how many.

use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;
use unspool_capture::census::{CATEGORY, CLASSES, chunk, class};

use crate::sample::StackSample;
use crate::{Profile, Series};

/// A process needs so many counts, and one within this part of the time from each end.
const LEAST_COUNTS: usize = 5;
const MARGIN: u64 = 6;
/// A place needs so many live blocks, and this part of all that are seen in their sizes.
const LEAST_BLOCKS: usize = 3;
const LEAST_PART: f64 = 0.8;
/// The count and the estimate must agree within so many times its noise, and this part for its bias.
const DEVIATIONS: f64 = 2.5;
const BIAS: f64 = 0.3;
const MAPPERS: [&str; 3] = ["mmap", "mremap", "sysMmap"];

pub(crate) struct Census {
    /// The threads of the processes that have one.
    threads: FxHashSet<u32>,
    /// The stacks that end in `mmap`, whose blocks are not the allocator's.
    mappings: FxHashSet<u32>,
    /// The ends of the quarters.
    times: [u64; 4],
    /// By class: the bytes that it has gained by each of those, and the estimate of what has [lasted](Self::has_lasted).
    gains: [[f64; 4]; CLASSES],
    seen: [f64; CLASSES],
}

/// On the line through the two nearest points.
fn value_at(series: &Series, time: u64) -> f64 {
    let after = series.points.partition_point(|it| it.0 <= time);
    let from = after.min(series.points.len() - 1).saturating_sub(1);
    match series.points[from..] {
        [(began, first), (ended, last), ..] if began < ended => {
            first + (last - first) * (time as f64 - began as f64) / (ended - began) as f64
        }
        _ => series.at(time),
    }
}

fn chunk_of(block: &StackSample) -> u64 {
    chunk(block.weight / u64::from(block.count.max(1)))
}

impl Census {
    pub fn of(profile: &Profile, start: u64, times: [u64; 4]) -> Self {
        let counters = profile.summary.counters.iter();
        let counters = counters.filter(|it| it.category == CATEGORY);
        let margin = (times[3] - start) / MARGIN;
        let covers = |it: &&Series| {
            let within = it.points.iter().map(|it| it.0);
            let mut within = within.filter(|it| (start..=times[3]).contains(it));
            it.size_class().is_none()
                && within.clone().count() >= LEAST_COUNTS
                && within.next().is_some_and(|it| it - start <= margin)
                && within.next_back().is_some_and(|it| times[3] - it <= margin)
        };
        let pids = FxHashSet::from_iter(counters.clone().filter(covers).map(|it| it.pid));
        let threads = (0..).zip(profile.threads.iter());
        let threads = threads.filter(|it| pids.contains(&it.1.pid)).map(|it| it.0);
        let is_of_mapping = |&stack: &u32| {
            let mut names = profile
                .frames(stack)
                .iter()
                .map(|it| &profile.function(it.function).name);
            names.any(|name| MAPPERS.iter().any(|it| name.contains(it)))
        };
        let stacks = FxHashSet::from_iter(profile.samples.iter().map(|it| it.stack));
        let mut census = Self {
            threads: threads.collect(),
            mappings: stacks.into_iter().filter(is_of_mapping).collect(),
            times,
            gains: [[0.0; 4]; CLASSES],
            seen: [0.0; CLASSES],
        };
        for series in counters.filter(|it| pids.contains(&it.pid)) {
            if let Some(class) = series.size_class() {
                for (gain, time) in census.gains[class].iter_mut().zip(times) {
                    *gain += value_at(series, time) - value_at(series, start);
                }
            }
        }
        profile.samples.iter().for_each(|it| census.see(it));
        census
    }

    fn class_of(&self, block: &StackSample) -> Option<usize> {
        class(chunk_of(block)).filter(|_| {
            self.threads.contains(&block.thread) && !self.mappings.contains(&block.stack)
        })
    }

    /// The youngest blocks may only have been in use when the last window closed.
    fn has_lasted(&self, block: &StackSample) -> bool {
        let [.., third, last] = self.times;
        block.is_live_at(last) && block.time <= last - (last - third) / 3
    }

    fn see(&mut self, block: &StackSample) {
        if let Some(class) = self.class_of(block).filter(|_| self.has_lasted(block)) {
            self.seen[class] += block.weight as f64;
        }
    }

    /// The live blocks of a place that it counts, and their classes. None unless those are all of its estimates.
    fn counted<'a>(
        &self,
        blocks: &[&'a StackSample],
    ) -> Option<(Vec<&'a StackSample>, RangeInclusive<usize>)> {
        let live = blocks.iter().filter(|it| it.is_live_at(self.times[3]));
        let (counted, others): (Vec<&StackSample>, Vec<_>) =
            live.partition(|it| self.class_of(it).is_some());
        let is_estimate = |it: &&StackSample| it.count > 1;
        (counted.iter().any(is_estimate) && !others.iter().any(is_estimate)).then_some(())?;
        // The allocator gives a chunk that is a little too large whole.
        let chunks = counted.iter().map(|it| chunk_of(it));
        let classes =
            class(chunks.clone().min()?)?..=class(chunks.max()? + 16).unwrap_or(CLASSES - 1);
        Some((counted, classes))
    }

    /// The bytes that these classes, and a place's blocks that it does not count, have gained by the end of each quarter.
    fn gains(
        &self,
        classes: RangeInclusive<usize>,
        scale: f64,
        blocks: &[&StackSample],
    ) -> [u64; 4] {
        [0, 1, 2, 3].map(|quarter| {
            let gain: f64 = self.gains[classes.clone()]
                .iter()
                .map(|it| it[quarter])
                .sum();
            let others = blocks
                .iter()
                .filter(|it| self.class_of(it).is_none() && it.is_live_at(self.times[quarter]));
            others.fold((scale * gain) as u64, |sum, it| {
                sum.saturating_add(it.weight)
            })
        })
    }

    /// The most that a place can have added to the heap after the first quarter.
    pub fn most_gained(&self, blocks: &[&StackSample]) -> Option<f64> {
        let [first, .., last] = self.gains(self.counted(blocks)?.1, 1.0, blocks);
        Some(last as f64 - first as f64)
    }

    /// What a place holds at the end of each quarter, and how many blocks vouch for that.
    pub fn quarters(&self, blocks: &[&StackSample]) -> Option<([u64; 4], usize)> {
        let (live, classes) = self
            .counted(blocks)
            .filter(|it| it.0.len() >= LEAST_BLOCKS)?;
        let sum = |of: &dyn Fn(&StackSample) -> f64| live.iter().map(|it| of(it)).sum::<f64>();
        let own = sum(&|it| it.weight as f64);
        let part = sum(&|it| it.weight as f64 * f64::from(self.has_lasted(it)))
            / self.seen[classes.clone()].iter().sum::<f64>();
        let scale = part * own / sum(&|it| chunk_of(it) as f64 * f64::from(it.count));
        // They differ if the blocks replace older ones, or were freed unseen.
        let gain = self.gains(classes.clone(), scale, &[])[3] as f64;
        let noise = (gain * own / live.len() as f64).sqrt();
        let agree = (gain - own).abs() <= DEVIATIONS * noise + BIAS * gain;
        (part >= LEAST_PART && agree).then(|| (self.gains(classes, scale, blocks), live.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of so many blocks of 600 bytes that each stand for 100, beside so many of another place, if their class gains 250 in each quarter.
    fn quarters(own: usize, others: usize, thread: u32) -> Option<[u64; 4]> {
        let mut census = Census {
            threads: FxHashSet::from_iter([0]),
            mappings: FxHashSet::default(),
            times: [1, 2, 3, 4],
            gains: [[0.0; 4]; CLASSES],
            seen: [0.0; CLASSES],
        };
        census.gains[608 / 16] = [1.0, 2.0, 3.0, 4.0].map(|it| it * 250.0 * 608.0);
        let block = StackSample {
            weight: 60_000,
            count: 100,
            until: u64::MAX,
            thread,
            ..StackSample::default()
        };
        (0..own + others).for_each(|_| census.see(&block));
        let (quarters, _) = census.quarters(&vec![&block; own])?;
        Some(quarters.map(|it| (it + 500) / 1000))
    }

    #[test]
    fn a_count_replaces_an_estimate_only_if_it_is_of_the_same_blocks() {
        assert_eq!(
            [5, 15].map(|it| quarters(it, 0, 0)),
            [Some([150, 300, 450, 600]); 2]
        );
        assert_eq!(quarters(9, 1, 0), Some([135, 270, 405, 540]));
        let doubtful = [(2, 0, 0), (40, 0, 0), (5, 5, 0), (10, 0, 1)];
        assert_eq!(doubtful.map(|it| quarters(it.0, it.1, it.2)), [None; 4]);
    }
}

//! What a place holds, by the [census](unspool_capture::census) of the sizes that only it is seen to keep.
//!
//! Windows may see a dozen blocks of a leak in a minute. That is enough to say whose they are, but not how many.

use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;
use unspool_capture::census::{CATEGORY, CLASSES, chunk, class};

use crate::sample::StackSample;
use crate::{Profile, Series};

/// A process needs so many counts, one within this part of the time from each end, and no quarter without any.
const LEAST_COUNTS: usize = 5;
const MARGIN: u64 = 6;
/// A place needs so many live blocks, and this part of all that are seen in their sizes.
const LEAST_BLOCKS: usize = 3;
const LEAST_PART: f64 = 0.8;
/// The count and the estimate must agree within so many times its noise, and this part for its bias.
const DEVIATIONS: f64 = 2.5;
const BIAS: f64 = 0.3;
/// A program can have the allocator map chunks of this size one by one, outside its heap.
const MAY_BE_MAPPED: u64 = 4096;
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

/// On the line through the points on either side, or past the ends through the first and the last.
fn value_at(series: &Series, time: u64) -> f64 {
    let points = &series.points;
    let line = match points.partition_point(|it| it.0 <= time) {
        after if (1..points.len()).contains(&after) => &points[after - 1..=after],
        _ => points,
    };
    match *line {
        [(began, first), .., (ended, last)] if began < ended => {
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
        let covers = |series: &&Series| {
            let all = series.points.iter().map(|it| it.0);
            let within = Vec::from_iter(all.filter(|it| (start..=times[3]).contains(it)));
            series.size_class().is_none()
                && within.len() >= LEAST_COUNTS
                && (within[0] - start).max(times[3] - within[within.len() - 1]) <= margin
                && within
                    .windows(2)
                    .all(|it| it[1] - it[0] <= times[3] - times[2])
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

    /// The classes of a place's live estimates, after its live blocks in those. None unless it counts them all.
    fn counted<'a>(
        &self,
        blocks: &[&'a StackSample],
    ) -> Option<(Vec<&'a StackSample>, RangeInclusive<usize>)> {
        let live = blocks
            .iter()
            .copied()
            .filter(|it| it.is_live_at(self.times[3]));
        // The list that holds a leak is often grown at the same line, and is known exactly.
        let estimates = live.clone().filter(|it| it.count > 1);
        let chunks = estimates.map(|it| self.class_of(it).map(|_| chunk_of(it)));
        let chunks: Vec<u64> = chunks.collect::<Option<_>>()?;
        let (least, most) = (*chunks.iter().min()?, *chunks.iter().max()?);
        // Sizes that vary reach a step beyond those that were seen, and the allocator gives a chunk that is a little too large whole.
        let step = (most - least) / (chunks.len() as u64 - 1).max(1) / 16 * 16;
        let classes =
            class(least.saturating_sub(step))?..=class(most + step + 16).unwrap_or(CLASSES - 1);
        let counted = live.filter(|it| self.is_among(&classes, it)).collect();
        Some((counted, classes))
    }

    fn is_among(&self, classes: &RangeInclusive<usize>, block: &StackSample) -> bool {
        self.class_of(block).is_some_and(|it| classes.contains(&it))
    }

    /// The bytes that these classes, and a place's blocks that it does not count, have gained by the end of each quarter.
    fn gains(
        &self,
        classes: RangeInclusive<usize>,
        scale: f64,
        blocks: &[&StackSample],
    ) -> [f64; 4] {
        [0, 1, 2, 3].map(|quarter| {
            let gain: f64 = self.gains[classes.clone()]
                .iter()
                .map(|it| it[quarter])
                .sum();
            let others = blocks
                .iter()
                .filter(|it| !self.is_among(&classes, it) && it.is_live_at(self.times[quarter]));
            scale * gain + others.map(|it| it.weight as f64).sum::<f64>()
        })
    }

    /// The most that a place can have added to the heap after the first quarter.
    pub fn most_gained(&self, blocks: &[&StackSample]) -> Option<f64> {
        let (live, classes) = self.counted(blocks)?;
        let [first, .., last] = self.gains(classes, 1.0, blocks);
        live.iter()
            .all(|it| chunk_of(it) < MAY_BE_MAPPED)
            .then_some(last - first)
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
        let gain = self.gains(classes.clone(), scale, &[])[3].max(0.0);
        let noise = (gain * own / live.len() as f64).sqrt();
        let agree = (gain - own).abs() <= DEVIATIONS * noise + BIAS * gain;
        (part >= LEAST_PART && agree).then(|| {
            (
                self.gains(classes, scale, blocks).map(|it| it as u64),
                live.len(),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One in which the class of a size gains so many blocks by each quarter, and a block of that size that stands for 100.
    fn census(size: u64, gains: [f64; 4], thread: u32) -> (Census, StackSample) {
        let mut census = Census {
            threads: FxHashSet::from_iter([0]),
            mappings: FxHashSet::default(),
            times: [1, 2, 3, 4],
            gains: [[0.0; 4]; CLASSES],
            seen: [0.0; CLASSES],
        };
        census.gains[class(chunk(size)).unwrap()] = gains.map(|it| it * chunk(size) as f64);
        let block = StackSample {
            weight: 100 * size,
            count: 100,
            until: u64::MAX,
            thread,
            ..StackSample::default()
        };
        (census, block)
    }

    /// The kilobytes of a place with so many blocks, beside so many of another.
    fn quarters(own: usize, others: usize, thread: u32) -> Option<[u64; 4]> {
        let (mut census, block) = census(600, [250.0, 500.0, 750.0, 1000.0], thread);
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

    #[test]
    fn growth_is_refuted_only_where_the_heap_would_show_it() {
        let most = |size, gains| {
            let (census, block) = census(size, gains, 0);
            census.most_gained(&[&block])
        };
        assert_eq!(most(600, [0.0; 4]), Some(0.0));
        assert_eq!(
            most(600, [-900.0, -800.0, -700.0, -600.0]),
            Some(300.0 * 608.0)
        );
        assert_eq!(most(65_000, [0.0; 4]), None);
    }

    #[test]
    fn an_exact_block_of_another_size_is_added_as_it_is() {
        let (mut census, block) = census(600, [250.0, 500.0, 750.0, 1000.0], 0);
        let list = StackSample {
            weight: 9000,
            count: 1,
            until: u64::MAX,
            ..StackSample::default()
        };
        let other = StackSample {
            weight: 3_000_000,
            count: 1000,
            until: u64::MAX,
            ..StackSample::default()
        };
        let blocks = [vec![&block; 10], vec![&list]].concat();
        blocks.iter().chain([&&other]).for_each(|it| census.see(it));
        let (quarters, _) = census.quarters(&blocks).unwrap();
        assert!(quarters[3].abs_diff(609_000) <= 1, "{quarters:?}");
    }
}

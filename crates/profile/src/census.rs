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

pub(crate) struct Census {
    /// The threads of the processes that have one.
    threads: FxHashSet<u32>,
    /// The ends of the quarters.
    times: [u64; 4],
    /// By class: the bytes that it has gained by each of those, and the estimate of what is live at the last.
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
        let mut census = Self {
            threads: threads.collect(),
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
        class(chunk_of(block)).filter(|_| self.threads.contains(&block.thread))
    }

    fn see(&mut self, block: &StackSample) {
        if let Some(class) = self
            .class_of(block)
            .filter(|_| block.is_live_at(self.times[3]))
        {
            self.seen[class] += block.weight as f64;
        }
    }

    /// What a place holds at the end of each quarter, and how many blocks vouch for that.
    pub fn quarters(&self, blocks: &[&StackSample]) -> Option<([u64; 4], usize)> {
        let (counted, others): (Vec<&StackSample>, Vec<_>) =
            blocks.iter().partition(|it| self.class_of(it).is_some());
        let live = Vec::from_iter(
            counted
                .into_iter()
                .filter(|it| it.is_live_at(self.times[3])),
        );
        let is_estimate = |it: &&StackSample| it.count > 1 && it.is_live_at(self.times[3]);
        (live.len() >= LEAST_BLOCKS
            && live.iter().any(is_estimate)
            && !others.iter().any(is_estimate))
        .then_some(())?;
        // The allocator gives a chunk that is a little too large whole.
        let chunks = live.iter().map(|it| chunk_of(it));
        let classes: RangeInclusive<usize> =
            class(chunks.clone().min()?)?..=class(chunks.max()? + 16).unwrap_or(CLASSES - 1);
        let own: f64 = live.iter().map(|it| it.weight as f64).sum();
        let part = own / self.seen[classes.clone()].iter().sum::<f64>();
        let with_headers = live
            .iter()
            .map(|it| chunk_of(it) as f64 * f64::from(it.count));
        let scale = part * own / with_headers.sum::<f64>();
        let gains = [0, 1, 2, 3].map(|quarter| {
            let gains = self.gains[classes.clone()].iter();
            (scale * gains.map(|it| it[quarter]).sum::<f64>()).max(0.0)
        });
        // They differ if the blocks replace older ones, or are another allocator's.
        let noise = (gains[3] * own / live.len() as f64).sqrt();
        let agree = (gains[3] - own).abs() <= DEVIATIONS * noise + BIAS * gains[3];
        let quarters = [0, 1, 2, 3].map(|quarter| {
            let others = others
                .iter()
                .filter(|it| it.is_live_at(self.times[quarter]));
            others.fold(gains[quarter] as u64, |sum, it| {
                sum.saturating_add(it.weight)
            })
        });
        (part >= LEAST_PART && agree).then_some((quarters, live.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of so many blocks of 600 bytes that each stand for 100, beside so many of another place, if their class gains 250 in each quarter.
    fn quarters(own: usize, others: usize, thread: u32) -> Option<[u64; 4]> {
        let mut census = Census {
            threads: FxHashSet::from_iter([0]),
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

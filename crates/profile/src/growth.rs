//! Which places hold more and more memory, and which level off.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_capture::{Lack, usage};
use unspool_symbolize::{FunctionKind, SourceFrame};

use crate::census::Census;
use crate::sample::StackSample;
use crate::trie::path;
use crate::{Profile, Series, nanoseconds};

/// A shorter run of a command has no trend.
const SHORTEST_RUN: u64 = 5_000_000_000;
/// A quarter of the time shows growth if it adds this part of what is held at the end.
const NOTABLE_PART: f64 = 1.0 / 12.0;
/// Growth must exceed its noise so many times.
const DEVIATIONS: f64 = 2.5;
/// An estimate from fewer samples has no trend.
const LEAST_SAMPLES: f64 = 5.0;
/// A block that was only in use when a window closed is known to have gone by this age.
const OLD: u64 = 4_000_000_000;
const SHORTEST_QUARTER: u64 = 4_500_000_000;
const LEAST_GAIN: f64 = 16384.0;
/// A process whose counters end this long before a time has gone by then.
const LAST_READING: u64 = 1_000_000_000;
/// Resident memory bears out growth if it has this part of it.
const RESIDENT_PART: f64 = 0.5;
/// The sizes in which Python and PHP map memory for their small objects.
const POOL_SIZES: [u64; 3] = [256 << 10, 1 << 20, 2 << 20];
/// A place that is to blame comes before growing pools, unless those gain this many times as much.
const POOL_DISCOUNT: u64 = 20;

unspool_capture::named_enum! {
    /// What becomes of the memory that a place holds.
    pub enum Trend {
        /// It rises to the end, and resident memory does too.
        Grows = "grows": "keeps growing",
        /// It rises, but resident memory does not, or the census of its sizes. Its blocks replace older ones, fill free space, or are untouched.
        NotResident = "not_resident": "not in resident",
        /// It has too few blocks, or too many may have been freed unseen.
        Unknown = "unknown": "can't tell",
        /// It has stopped rising.
        Levels = "levels": "levels off",
    }
}

/// The live blocks of one place.
pub struct Hoard {
    /// Its last few frames, innermost first.
    pub frames: Vec<SourceFrame>,
    /// Whether they are an interpreter's pools. Those hold the objects of all lines, and the frames are only where room ran out.
    pub is_pool: bool,
    /// Their course.
    pub trend: Trend,
    /// Their bytes at the end of each quarter of the time.
    pub quarters: [u64; 4],
    /// The bytes that they have gained in a minute, without a first quarter that is unlike the rest.
    pub per_minute: f64,
    /// The standard deviation that chance gives to that.
    pub noise: f64,
}

/// The resident bytes of the processes at the end, and what they are made of.
#[derive(Clone, Copy)]
pub struct Residence {
    /// All.
    pub all: u64,
    /// What they have gained in a minute after the first quarter, without files.
    pub per_minute: f64,
    /// Those of files, and shared memory.
    pub in_files: u64,
    /// The others, as they were at the start.
    pub older: u64,
    /// The blocks of the recording that are still live.
    pub live: u64,
}

/// What has been allocated in a recording, and is still live.
pub struct Growth {
    /// By their trends, and then the most first.
    pub hoards: Vec<Hoard>,
    /// None without counters.
    pub residence: Option<Residence>,
}

impl Residence {
    /// What is left. It is negative if the new blocks have not all added to resident memory.
    pub fn unexplained(&self) -> i64 {
        (self.all as f64 - self.in_files as f64 - self.older as f64 - self.live as f64) as i64
    }
}

/// How far chance may have moved what is live between two times. Blocks that end at one instant are one event.
fn noise(blocks: &[&StackSample], Range { start, end }: Range<u64>) -> f64 {
    let (mut ends, mut squares) = (FxHashMap::<u64, (f64, u32)>::default(), 0.0);
    for block in blocks {
        let weight = block.weight as f64;
        squares += weight * weight * f64::from(block.is_live_at(start) != block.is_live_at(end));
        if (start..end).contains(&block.until) {
            let (sum, count) = ends.entry(block.until).or_default();
            (*sum, *count) = (*sum + weight, *count + 1);
        }
    }
    (squares
        + ends
            .values()
            .filter(|it| it.1 > 1)
            .map(|it| it.0 * it.0)
            .sum::<f64>())
    .sqrt()
}

/// If probes have seen only windows: the most bytes that may have been freed unseen, going by the old blocks that were seen to end.
fn freed_unseen(blocks: &[&StackSample], Range { start, end }: Range<u64>) -> f64 {
    let old = blocks
        .iter()
        .filter(|it| it.until < end && it.until - it.time > OLD.min((end - start) / 4));
    old.map(|it| it.weight as f64 * (f64::from(it.count) - 1.0))
        .sum()
}

fn is_pool(profile: &Profile, block: &StackSample) -> bool {
    let frames = path(&profile.stacks, block.stack).flat_map(|it| profile.frames(it).iter().rev());
    let mut functions = frames.map(|it| {
        (
            profile.function(it.function),
            profile.library_name(it.function),
        )
    });
    // Python's module of that name maps what the program asks for.
    POOL_SIZES.contains(&(block.weight / u64::from(block.count.max(1))))
        && functions
            .next()
            .is_some_and(|it| it.0.name.contains("mmap"))
        && functions
            .take_while(|it| it.0.name != "new_mmap_object" && !it.1.starts_with("mmap."))
            .any(|it| it.0.kind == FunctionKind::Language)
}

impl Hoard {
    /// `resident` is what resident memory has gained after the first of the `times`. A `census` is there if probes have seen only windows.
    fn new(
        frames: Vec<SourceFrame>,
        blocks: &[&StackSample],
        times: [u64; 4],
        resident: Option<f64>,
        census: Option<&Census>,
    ) -> Self {
        let counted = census.and_then(|it| it.quarters(blocks));
        let has_gaps = census.is_some() && counted.is_none();
        let most_gained = census.and_then(|it| it.most_gained(blocks));
        let resident = resident.into_iter().chain(most_gained).reduce(f64::min);
        let live = |time| {
            blocks
                .iter()
                .filter(|it| it.is_live_at(time))
                .fold(0, |sum, it| it.weight.saturating_add(sum))
        };
        let quarters = counted.map_or_else(|| times.map(live), |it| it.0);
        let [first, second, third, last] = quarters.map(|it| it as f64);
        let (gain, notable) = (last - first, NOTABLE_PART * last);
        let (noise, minutes) = (
            // One more block might have been of another place, or another size.
            counted.map_or_else(
                || noise(blocks, times[0]..times[3]),
                |it| gain.abs() / it.1 as f64,
            ),
            (times[3] - times[0]).max(1) as f64 / 60e9,
        );
        let mut estimates = blocks
            .iter()
            .filter(|it| counted.is_none() && it.count > 1 && it.is_live_at(times[3]));
        let mut last_blocks = blocks.iter().filter(|it| it.is_live_at(times[3]));
        let is_regrown =
            second - first >= notable && last_blocks.all(|it| it.is_regrown && it.count == 1);
        let trend = match resident {
            _ if estimates.any(|it| it.weight as f64 > last / LEAST_SAMPLES) => Trend::Unknown,
            // A short quarter may have had no window.
            _ if last - third < notable && has_gaps && times[3] - times[2] < SHORTEST_QUARTER => {
                Trend::Unknown
            }
            _ if last - third < notable => Trend::Levels,
            _ if gain < LEAST_GAIN => Trend::Unknown,
            _ if third - second < notable || gain < DEVIATIONS * noise && !is_regrown => {
                Trend::Unknown
            }
            _ if census.is_some()
                && gain < DEVIATIONS * freed_unseen(blocks, times[0]..times[3]) =>
            {
                Trend::Unknown
            }
            Some(resident) if resident < RESIDENT_PART * gain => Trend::NotResident,
            _ => Trend::Grows,
        };
        // Windows see few blocks, so a first quarter that is like the others is worth having.
        let per_minute = match has_gaps && (0.5..1.5).contains(&(3.0 * first / gain)) {
            true => {
                last / minutes * (times[3] - times[0]) as f64
                    / (times[3] + times[1] - 2 * times[0]) as f64
            }
            false => gain / minutes,
        };
        Self {
            frames,
            is_pool: false,
            trend,
            quarters,
            per_minute,
            noise: noise / minutes,
        }
    }
}

impl Growth {
    /// None unless the profile has each block of running processes, or of a command that has something growing.
    pub fn of(profile: &Profile) -> Option<Self> {
        let (summary, is_attached) = (&profile.summary, profile.summary.account.is_attached());
        summary.heap.filter(|it| {
            it.measure == Default::default() && !profile.samples.iter().any(|it| it.is_sum)
        })?;
        let end = nanoseconds(summary.to, u64::MAX).min(summary.duration.as_nanos() as u64);
        let end = profile
            .samples
            .iter()
            .map(|it| it.until)
            .max()
            .map_or(end, |it| it.min(end).max(end - end / 4));
        let length = end
            .checked_sub(nanoseconds(summary.from, 0))
            .filter(|&it| is_attached || it >= SHORTEST_RUN)?;
        // A program may free everything as it ends, and the recording outlasts it.
        let times = [75, 50, 25, 1].map(|it| end - length / 100 * it);
        let pids = FxHashSet::from_iter(
            profile
                .samples
                .iter()
                .map(|it| profile.threads[it.thread as usize].pid),
        );
        let counters = |name: &'static str| {
            summary
                .counters
                .iter()
                .filter(|it| it.is_bytes() && pids.contains(&it.pid))
                .filter(move |it| {
                    it.name == name
                        && it
                            .points
                            .last()
                            .is_some_and(|it| it.0.saturating_add(LAST_READING) >= times[3])
                })
        };
        let sum = |name, time| counters(name).map(|it: &Series| it.at(time)).sum::<f64>();
        let private = |time| sum(usage::RESIDENT, time) - sum(usage::IN_FILES, time);
        let has_counters = counters(usage::IN_FILES).next().is_some();
        let gain = has_counters.then(|| private(times[3]) - private(times[0]));
        let has_gaps = summary
            .account
            .totals
            .iter()
            .flat_map(|it| &it.shortfalls)
            .any(|it| it.lack == Lack::BackedOff);
        let census = has_gaps.then(|| Census::of(profile, end - length, times));
        let (pools, others): (Vec<_>, _) = (profile.samples.iter())
            .filter(|it| it.until > it.time && !it.is_brief)
            .partition(|it| is_pool(profile, it));
        let hoards = [(false, others), (true, pools)]
            .into_iter()
            .flat_map(|(is_pool, blocks)| {
                let (groups, census) = (profile.by_origin(blocks.into_iter()), census.as_ref());
                groups.into_iter().map(move |(frames, blocks)| Hoard {
                    is_pool,
                    ..Hoard::new(frames, &blocks, times, gain, census)
                })
            });
        let mut hoards = Vec::from_iter(hoards.filter(|it| it.quarters[3] > 0));
        let resident_per_minute = gain.unwrap_or(0.0) * 60e9 / (times[3] - times[0]).max(1) as f64;
        let rank = |it: &Hoard| match it.trend {
            Trend::Grows if it.is_pool => (it.trend as u8, it.per_minute as u64 / POOL_DISCOUNT),
            Trend::Grows | Trend::NotResident => (it.trend as u8, it.per_minute as u64),
            _ => (u8::MAX, it.quarters[3]),
        };
        hoards.sort_by_key(|it| (rank(it).0, std::cmp::Reverse(rank(it).1)));
        let residence = has_counters.then(|| Residence {
            per_minute: resident_per_minute,
            all: sum(usage::RESIDENT, times[3]) as u64,
            in_files: sum(usage::IN_FILES, times[3]) as u64,
            older: if is_attached || summary.from.is_some() {
                private(end - length) as u64
            } else {
                0
            },
            live: hoards
                .iter()
                .fold(0, |sum, it| it.quarters[3].saturating_add(sum)),
        });
        (is_attached || hoards.first()?.trend == Trend::Grows).then_some(Self { hoards, residence })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of blocks of 100 bytes that live for these times, in a recording of 1,000.
    fn hoard(lives: impl Iterator<Item = (u64, u64)>, resident: f64) -> Hoard {
        let blocks = Vec::from_iter(lives.map(|(time, until)| StackSample {
            time,
            until,
            weight: 100,
            ..StackSample::default()
        }));
        Hoard::new(
            Vec::new(),
            &Vec::from_iter(&blocks),
            [250, 500, 750, 1000],
            Some(resident),
            None,
        )
    }

    #[test]
    fn one_buffer_that_is_grown_again_and_again_is_growth() {
        let step = |it: u64| StackSample {
            time: 10 * it,
            until: 10 * it + 10,
            weight: 1000 * it,
            count: 1,
            is_regrown: true,
            ..StackSample::default()
        };
        let blocks = Vec::from_iter((0..=100).map(step));
        let hoard = Hoard::new(
            Vec::new(),
            &Vec::from_iter(&blocks),
            [250, 500, 750, 1000],
            Some(1e5),
            None,
        );
        assert_eq!(hoard.trend, Trend::Grows);
    }

    #[test]
    fn only_a_steady_rise_that_is_resident_is_growth() {
        let leak = || (1..=1000).map(|it| (it, u64::MAX));
        assert_eq!((hoard(leak(), 1e5).per_minute / 60e9).round(), 100.0);
        let trends = [
            hoard(leak(), 1e5),
            hoard(leak(), 0.0),
            hoard(leak().take(700), 1e5),
            hoard((1..=1000).map(|it| (it, it + 600)), 1e5),
            hoard(leak().step_by(200).chain([(999, u64::MAX)]), 1e5),
            // A few frees were seen, and each has ended many blocks.
            hoard(
                (1..=1000).map(|it| (it, if it <= 300 { 400 } else { u64::MAX })),
                1e5,
            ),
        ];
        use Trend::*;
        assert_eq!(
            trends.map(|it| it.trend),
            [Grows, NotResident, Levels, Levels, Unknown, Unknown]
        );
    }
}

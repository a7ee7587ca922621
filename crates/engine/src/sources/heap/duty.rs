//! When probes are in place: always if they cost little, and else in short windows.
//!
//! Time is then cut into rounds, and each has one window at a random place. What that sees stands for the whole round.
//! The program works faster in the gaps, and its clock's ticks say by how much.

use std::ops::Range;

use crate::time::SECOND;

/// Of a program's time, probes may take this part, by their cost in a tight loop. They may take this much more at once.
pub(super) const SHARE: f64 = 0.06;
const BURST: f64 = 0.02 * SECOND as f64;
/// For so long a window counts allocations.
const WINDOWS: [f64; 2] = [0.05 * SECOND as f64, 0.4 * SECOND as f64];
/// For so long after that it only sees frees, so that blocks of the last moment do not pass for leaks.
const TAIL: u64 = SECOND / 66;
/// The speed that the cost suggests counts as the ticks of so much time, and earlier ticks fade by this with each window.
const PRIOR: f64 = 0.002 * SECOND as f64;
const FADING: f64 = 0.99;
/// After a trap the program's own code runs cold, and loses about this part of the trap's cost.
const AFTERMATH: f64 = 0.03;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Always,
    Window,
    Gap,
}

#[derive(Default)]
pub(super) struct Duty {
    pub phase: Phase,
    /// When the probes were in place last, and the part of that in which allocations count.
    watched: Range<u64>,
    counted: Range<u64>,
    /// How many allocations a counted one stands for, and how many frees go unseen for each seen one.
    weight: f64,
    unseen_frees: f64,
    /// The present round, and when its window is to open.
    round: Range<u64>,
    opening: u64,
    /// The part of the time that is granted, the nanoseconds that are owed, and since when.
    share: f64,
    debt: f64,
    paid_at: u64,
    /// The cost since the probes were placed.
    cost: f64,
    /// The nanoseconds of the program's own work by its ticks, and those that have passed, in windows and in gaps.
    work: [f64; 2],
    times: [f64; 2],
    /// The cost of those windows.
    costs: f64,
    /// The nanoseconds whose allocations have been counted, and those that they stand for.
    coverage: [f64; 2],
}

impl Duty {
    /// The probes are in place from now on.
    pub fn new(now: u64) -> Self {
        Self {
            watched: now..u64::MAX,
            counted: now..u64::MAX,
            weight: 1.0,
            share: SHARE,
            paid_at: now,
            ..Self::default()
        }
    }

    /// How many allocations one at this time stands for, unless it does not count.
    pub fn weight(&self, time: u64) -> Option<f64> {
        self.counted.contains(&time).then_some(self.weight)
    }

    pub fn unseen_frees(&self, time: u64) -> f64 {
        if self.watched.contains(&time) {
            self.unseen_frees
        } else {
            0.0
        }
    }

    pub fn spend(&mut self, time: u64, cost: u64) {
        // A round pays for the window before it as a whole.
        let earned = time.saturating_sub(self.paid_at) as f64
            * self.share
            * f64::from(self.phase == Phase::Always);
        (self.debt, self.paid_at) = (
            (self.debt - earned).max(0.0) + cost as f64,
            self.paid_at.max(time),
        );
        self.cost += cost as f64;
    }

    pub fn tick(&mut self, time: u64, period: u64) {
        if self.phase != Phase::Always && time >= self.watched.start && self.times[0] > 0.0 {
            self.work[usize::from(time >= self.watched.end)] += period as f64;
        }
    }

    /// The part of the time that the probes took when they were last in place.
    fn load(&self, now: u64) -> f64 {
        self.cost
            / self
                .watched
                .end
                .min(now)
                .saturating_sub(self.watched.start)
                .max(1) as f64
    }

    /// How many times as fast the program works without the probes.
    fn speed(&self, now: u64) -> f64 {
        let unslowed = self.work[1] * self.times[0] / self.times[1].max(1.0);
        let slowed = (self.work[0] - AFTERMATH * self.costs).max(self.work[0] / 2.0);
        (unslowed + PRIOR / (1.0 - self.load(now).min(0.9))) / (slowed + PRIOR)
    }

    /// Blocks from before this time have been through a later window, in which most of those that were only in use show to be gone.
    pub fn checked_until(&self) -> u64 {
        match self.phase {
            Phase::Always => u64::MAX,
            Phase::Window => 0,
            Phase::Gap => self.watched.start,
        }
    }

    /// When a window is over.
    pub fn deadline(&self) -> Option<u64> {
        (self.phase == Phase::Window).then(|| self.counted.end + TAIL)
    }

    /// Whether the probes are to be placed, or taken away. All hits up to `now` have been counted.
    pub fn is_due(&mut self, now: u64, share: f64) -> bool {
        self.share = share;
        self.spend(now, 0);
        match self.phase {
            Phase::Always => self.debt > BURST,
            Phase::Gap => now >= self.opening,
            Phase::Window if self.deadline() > Some(now) => false,
            Phase::Window if self.load(now) > 0.8 * share => true,
            Phase::Window => {
                *self = Self {
                    coverage: self.coverage,
                    counted: self.round.end..u64::MAX,
                    ..Self::new(now)
                };
                false
            }
        }
    }

    pub fn close(&mut self, now: u64) {
        let length = now.saturating_sub(self.watched.start) as f64;
        let was_window = self.phase == Phase::Window;
        if !was_window {
            let counted = now.saturating_sub(self.counted.start) as f64;
            (self.coverage, self.counted.end, self.round.end) =
                (self.coverage.map(|it| it + counted), now, now);
        }
        self.times[0] += if was_window { length } else { 1.0 };
        self.costs += self.cost * f64::from(was_window);
        (self.phase, self.watched.end) = (Phase::Gap, now);
        let window = self.next_window(now) + TAIL as f64;
        // Probes cost more in a real program than in a tight loop.
        let lost = length * (1.0 - 1.0 / self.speed(now)) * f64::from(was_window);
        let round = (std::mem::take(&mut self.debt).max(lost) / self.share).max(window);
        let place = (now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as f64 / f64::from(u32::MAX);
        self.round = self.round.end..self.round.end + round as u64;
        self.opening = self.round.start + (place * (round - window)) as u64;
    }

    /// For how long the next window counts allocations.
    fn next_window(&self, now: u64) -> f64 {
        (BURST / (self.load(now) - self.share).max(f64::EPSILON)).clamp(WINDOWS[0], WINDOWS[1])
    }

    pub fn open(&mut self, now: u64) {
        let length = self.next_window(now);
        self.times[1] += now.saturating_sub(self.watched.end) as f64;
        let speed = self.speed(now);
        self.round.end = self.round.end.max(now + length as u64 + TAIL);
        let unseen =
            speed * ((self.round.end - self.round.start) as f64 - length - TAIL as f64).max(0.0);
        let uncounted = unseen + TAIL as f64;
        (self.weight, self.unseen_frees) =
            (1.0 + uncounted / length, unseen / (length + TAIL as f64));
        self.coverage = [
            self.coverage[0] + length,
            self.coverage[1] + length + uncounted,
        ];
        [self.work, self.times] = [self.work, self.times].map(|it| it.map(|it| it * FADING));
        self.costs *= FADING;
        (self.phase, self.cost, self.watched, self.counted) =
            (Phase::Window, 0.0, now..u64::MAX, now..now + length as u64);
    }

    /// The part of the allocations that was seen, unless that is all.
    pub fn part_seen(&self, now: u64) -> Option<f64> {
        let rest = match self.phase {
            Phase::Always => [now.saturating_sub(self.counted.start) as f64; 2],
            _ => [
                0.0,
                now.saturating_sub(self.round.start) as f64 * f64::from(self.phase == Phase::Gap),
            ],
        };
        Some((self.coverage[0] + rest[0]) / (self.coverage[1] + rest[1])).filter(|&it| it < 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a minute of a program that is never idle: its allocations, their estimate, and the part of its time that probes took.
    fn run(work: u64, cost: u64) -> [f64; 3] {
        let (mut duty, mut now, mut sums) = (Duty::new(0), 0, [0.0; 3]);
        while now < 60 * SECOND {
            let (before, cost) = (now, cost * u64::from(duty.phase != Phase::Gap));
            duty.spend(now, cost);
            sums = [
                sums[0] + 1.0,
                sums[1] + duty.weight(now).unwrap_or(0.0),
                sums[2] + cost as f64 / 60e9,
            ];
            let work = work + (AFTERMATH * cost as f64) as u64;
            now += cost + work;
            (0..now / 1_030_000 - (now - work) / 1_030_000).for_each(|_| duty.tick(now, 1_030_000));
            if now / 5_000_000 > before / 5_000_000 && duty.is_due(now, SHARE) {
                if duty.phase == Phase::Gap {
                    duty.open(now)
                } else {
                    duty.close(now)
                }
            }
        }
        sums
    }

    #[test]
    fn windows_keep_to_their_share_and_stand_for_all_the_work() {
        for work in [7_001, 30_011, 150_001] {
            let [allocations, estimate, part] = run(work, 12_000);
            assert!(
                (estimate / allocations - 1.0).abs() < 0.06,
                "{work}: {estimate} for {allocations}"
            );
            assert!(part < 1.03 * SHARE, "{work}: {part}");
        }
        let [allocations, estimate, _] = run(300_000, 12_000);
        assert_eq!(allocations, estimate);
    }
}

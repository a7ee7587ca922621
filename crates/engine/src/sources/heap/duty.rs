//! When probes are in place: always if they cost little, and else in short windows.
//!
//! Time is then cut into rounds, and each has one window at a random place. What that sees stands for the whole round.
//! In the window's tail only the cheap probes on frees are left, so that the blocks of its last moment do not pass for leaks.

use std::ops::Range;

use super::phase::Phase;
use super::speed::{COST_OF_FREES, Speed};
use crate::time::SECOND;

/// Of a program's time, probes may take this part. They may take this much more at once.
pub(super) const SHARE: f64 = 0.05;
const BURST: f64 = 0.02 * SECOND as f64;
/// The usual length of a round, and the least and the most of a window.
const ROUND: f64 = 0.5 * SECOND as f64;
const WINDOWS: [f64; 2] = [0.05 * SECOND as f64, 0.15 * SECOND as f64];
const MAX_SURCHARGE: f64 = 8.0;
const TAIL: u64 = SECOND / 40;

#[derive(Default)]
pub(super) struct Duty {
    pub phase: Phase,
    pub speed: Speed,
    /// When all probes were in place last, the part of that in which allocations count, and when the last probes went.
    watched: Range<u64>,
    counted: Range<u64>,
    closed: u64,
    /// How many allocations a counted one stands for, and how many frees go unseen for each seen one.
    weight: f64,
    unseen_frees: f64,
    /// Weights are whole, so that a block's size shows. This is what the last one has lost by that.
    remainder: f64,
    /// The length of the last window.
    window: f64,
    /// The present round, and when its window is to open.
    round: Range<u64>,
    opening: u64,
    /// The part of the time that is granted, the nanoseconds that are owed, and since when.
    share: f64,
    debt: f64,
    paid_at: u64,
    /// By what part the program has lost more than was charged, in the last window.
    surcharge: f64,
    /// The cost since the probes were placed.
    cost: f64,
    /// The nanoseconds whose allocations have been counted, and those that they stand for.
    coverage: [f64; 2],
}

impl Duty {
    /// The probes are in place from now on.
    pub fn new(now: u64) -> Self {
        let (watched, closed) = (now..u64::MAX, u64::MAX);
        Self {
            counted: watched.clone(),
            watched,
            closed,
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

    /// Whether all probes were in place. They come and go one by one.
    pub fn watches(&self, time: u64) -> bool {
        self.watched.contains(&time)
    }

    pub fn unseen_frees(&self, time: u64) -> f64 {
        self.unseen_frees * f64::from((self.watched.start..self.closed).contains(&time))
    }

    /// What went on at a time of the present window, or since. None while the probes need no windows.
    pub fn phase_at(&self, time: u64) -> Option<Phase> {
        (self.phase != Phase::Always && time >= self.watched.start).then_some(match time {
            _ if time < self.watched.end => Phase::Window,
            _ if time < self.closed => Phase::Tail,
            _ => Phase::Gap,
        })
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

    fn length(&self, now: u64) -> f64 {
        self.watched
            .end
            .min(now)
            .saturating_sub(self.watched.start)
            .max(1) as f64
    }

    /// How many times as much as is granted the probes took while they were last in place: by their cost in a tight loop,
    /// or by what the program has lost.
    fn excess(&self, now: u64) -> f64 {
        (self.cost / self.length(now) / self.share).max((1.0 - 1.0 / self.speedup(now)) / SHARE)
    }

    fn speedup(&self, now: u64) -> f64 {
        self.speed.speedup(self.cost / self.length(now))
    }

    /// Blocks from before this time have been through a later window, in which most of those that were only in use show to be gone.
    pub fn checked_until(&self) -> u64 {
        match self.phase {
            Phase::Always => u64::MAX,
            Phase::Window | Phase::Tail => 0,
            Phase::Gap => self.watched.start,
        }
    }

    /// When a window is over, or its tail.
    pub fn deadline(&self) -> Option<u64> {
        match self.phase {
            Phase::Window => Some(self.counted.end),
            Phase::Tail => Some(self.watched.end + TAIL),
            Phase::Always | Phase::Gap => None,
        }
    }

    /// Whether this is a short window, or its tail. The longest come one after another, and slow the program little.
    pub fn is_brief(&self) -> bool {
        self.deadline().is_some() && self.window < WINDOWS[1]
    }

    /// Whether the next phase is to begin. All hits up to `now` have been counted.
    pub fn is_due(&mut self, now: u64, share: f64) -> bool {
        self.share = share;
        self.spend(now, 0);
        match self.phase {
            Phase::Always => self.debt > BURST,
            Phase::Gap => now >= self.opening,
            _ if self.deadline() > Some(now) => false,
            Phase::Window if self.cost / self.length(now) < 0.8 * share => {
                *self = Self {
                    coverage: self.coverage,
                    counted: self.round.end..u64::MAX,
                    ..Self::new(now)
                };
                false
            }
            _ => true,
        }
    }

    /// All probes go but those on frees.
    pub fn begin_tail(&mut self, now: u64) {
        if self.phase == Phase::Always {
            let counted = now.saturating_sub(self.counted.start) as f64;
            (self.coverage, self.counted.end, self.round.end) =
                (self.coverage.map(|it| it + counted), now, now + TAIL);
        } else {
            self.speed.pass(Phase::Window, self.length(now));
            let lost = self.length(now) * (1.0 - 1.0 / self.speedup(now));
            self.surcharge =
                (lost * self.share / SHARE / self.cost.max(1.0)).clamp(1.0, MAX_SURCHARGE) - 1.0;
        }
        (self.phase, self.watched.end) = (Phase::Tail, now);
    }

    pub fn close(&mut self, now: u64) {
        (self.phase, self.closed) = (Phase::Gap, now);
        let window = self.next_window(now) + TAIL as f64;
        let round =
            (std::mem::take(&mut self.debt) * (1.0 + self.surcharge) / self.share).max(window);
        let place = (now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as f64 / f64::from(u32::MAX);
        self.round = self.round.end..self.round.end + round as u64;
        self.opening = self.round.start + (place * (round - window)) as u64;
    }

    /// Rounds are to be short, so that there are many. A load may rise at any time, so windows grow slowly.
    fn next_window(&self, now: u64) -> f64 {
        (ROUND / self.excess(now).max(1.0))
            .min(1.25 * self.window)
            .clamp(WINDOWS[0], WINDOWS[1])
    }

    pub fn open(&mut self, now: u64) {
        self.speed
            .pass(Phase::Gap, now.saturating_sub(self.closed) as f64);
        let (length, speedup) = (self.next_window(now), self.speedup(now));
        self.round.end = self.round.end.max(now + length as u64 + TAIL);
        // Work is measured by the time that it would take in a window.
        let tail = TAIL as f64 * speedup / (1.0 + COST_OF_FREES * (speedup - 1.0));
        let gap =
            speedup * ((self.round.end - self.round.start) as f64 - length - TAIL as f64).max(0.0);
        let weight = 1.0 + (tail + gap) / length + self.remainder;
        (self.weight, self.remainder) = (weight.floor(), weight.fract());
        self.unseen_frees = gap / (length + tail);
        self.coverage = [
            self.coverage[0] + length,
            self.coverage[1] + length * self.weight,
        ];
        (self.phase, self.cost, self.closed, self.window) = (Phase::Window, 0.0, u64::MAX, length);
        (self.watched, self.counted) = (now..u64::MAX, now..now + length as u64);
    }

    /// The part of the allocations that was seen, unless that is all.
    pub fn part_seen(&self, now: u64) -> Option<f64> {
        let rest = match self.phase {
            Phase::Always => [now.saturating_sub(self.counted.start) as f64; 2],
            Phase::Gap => [0.0, now.saturating_sub(self.round.start) as f64],
            Phase::Window | Phase::Tail => [0.0, 1.0],
        };
        Some((self.coverage[0] + rest[0]) / (self.coverage[1] + rest[1])).filter(|&it| it < 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a minute of a program that is never idle: its allocations, their estimate, and the part of its time that it has lost.
    /// Probes also slow its own code, by a fifth of their cost.
    fn run(work: u64) -> [f64; 3] {
        const TICK: u64 = 1_030_000;
        let (mut duty, mut now, mut sums) = (Duty::new(0), 0, [0.0; 3]);
        while now < 60 * SECOND {
            let (before, phase) = (now, duty.phase_at(now));
            let cost = [12_000, 12_000, 1_800, 0][duty.phase as usize];
            duty.spend(now, cost);
            duty.speed.hit(phase, true);
            sums = [
                sums[0] + 1.0,
                sums[1] + duty.weight(now).unwrap_or(0.0),
                sums[2] + 1.2 * cost as f64 / 60e9,
            ];
            let work = work + cost / 5;
            now += cost + work;
            (0..now / TICK - (now - work) / TICK).for_each(|_| duty.speed.tick(phase, TICK));
            if now / 5_000_000 > before / 5_000_000 && duty.is_due(now, SHARE) {
                match duty.phase {
                    Phase::Gap => duty.open(now),
                    Phase::Tail => duty.close(now),
                    _ => duty.begin_tail(now),
                }
            }
        }
        sums
    }

    #[test]
    fn windows_keep_to_their_share_and_stand_for_all_the_work() {
        for work in [7_001, 30_011, 150_001] {
            let [allocations, estimate, part] = run(work);
            assert!(
                (estimate / allocations - 1.0).abs() < 0.07,
                "{work}: {estimate} for {allocations}"
            );
            assert!(part < 1.15 * SHARE, "{work}: {part}");
        }
        let [allocations, estimate, _] = run(300_000);
        assert_eq!(allocations, estimate);
    }
}

//! The verdict on one measure of one function, or of the whole.

use super::noise::Noise;

/// A function below this part of the whole never fails a gate.
const NOTABLE_PART: f64 = 0.01;
/// One below this part may change by as much as one that has it, and still count as unchanged.
/// Its own few samples would take thousands of runs to bound.
pub const BOUNDING_PART: f64 = 0.1;
/// Past this many more runs, they are not counted.
pub const MAX_MORE_RUNS: u32 = 1000;

unspool_capture::named_enum! {
    /// What the interval of a difference says.
    pub enum Verdict {
        /// It lies within the bound.
        Same = "same": "unchanged",
        /// It lies above zero.
        Slower = "slower",
        /// It lies below zero.
        Faster = "faster",
        /// It holds zero, and reaches past the bound.
        Unknown = "unknown": "can't tell",
    }
}

/// One measure on both sides.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// Its mean weight in a recording of each side.
    pub before: f64,
    /// See `before`.
    pub after: f64,
    /// Its mean [count](crate::Amount::count) on each side.
    pub counts: [f64; 2],
    /// How far the true difference may be from the measured one. After too few runs it is infinite.
    pub noise: f64,
    /// The difference up to which it counts as unchanged.
    pub bound: f64,
    /// Whether it is at least a hundredth of the whole on either side.
    pub is_notable: bool,
    model: Noise,
}

impl Change {
    /// `tolerance` is the bound, as a part of the function.
    pub(super) fn new(
        (weights, counts): ([f64; 2], [f64; 2]),
        whole: [f64; 2],
        model: Noise,
        tolerance: f64,
    ) -> Self {
        let [before, after] = weights;
        Self {
            before,
            after,
            counts,
            noise: model.radius(0),
            bound: tolerance * before.max(BOUNDING_PART * whole[0].max(whole[1])),
            is_notable: (0..2).any(|side| weights[side] >= NOTABLE_PART * whole[side].max(1.0)),
            model,
        }
    }

    /// What it has gained.
    pub fn difference(&self) -> f64 {
        self.after - self.before
    }

    /// The least and the most that it may truly have gained.
    pub fn interval(&self) -> [f64; 2] {
        let least = (self.difference() - self.noise).max(-self.before);
        [least, self.difference() + self.noise]
    }

    /// What that says.
    pub fn verdict(&self) -> Verdict {
        match self.interval() {
            [least, _] if least > 0.0 => Verdict::Slower,
            [_, most] if most < 0.0 => Verdict::Faster,
            [least, most] if most.max(-least) <= self.bound => Verdict::Same,
            _ => Verdict::Unknown,
        }
    }

    /// Whether it is slower or faster.
    pub fn has_changed(&self) -> bool {
        matches!(self.verdict(), Verdict::Slower | Verdict::Faster)
    }

    /// The verdict on the part of it that some stacks have. That has changed only if it has moved the
    /// same way, by more than its share of the noise. The page's `judge` does the same.
    pub(super) fn verdict_on_part(&self, [before, after]: [f64; 2]) -> Verdict {
        let share = ((before + after) / (self.before + self.after)).min(1.0);
        let along = (after - before) * self.difference().signum();
        match self.has_changed() && along <= self.noise * share.sqrt() {
            true => Verdict::Unknown,
            false => self.verdict(),
        }
    }

    /// Whether it fails a gate that allows `limit`, a part of what it took.
    pub fn exceeds(&self, limit: f64) -> bool {
        self.is_notable && self.interval()[0] > 0.0 && self.difference() > limit * self.before
    }

    /// The same for its whole interval. Runs that stop at the first sign of a change overstate it.
    pub fn surely_exceeds(&self, limit: f64) -> bool {
        self.is_notable && self.interval()[0] > limit * self.before
    }

    /// Whether it cannot have gained more than its bound.
    pub fn is_cleared(&self) -> bool {
        self.interval()[1] <= self.bound
    }

    /// How many more runs of each side would clear it or fail it, if they were like those so far.
    pub fn runs_to_settle(&self, limit: f64) -> Option<u32> {
        let difference = self.difference();
        let is_over = self.is_notable && difference > limit * self.before;
        let room = (self.bound - difference).max(if is_over { difference } else { 0.0 });
        (1..=MAX_MORE_RUNS).find(|&more| self.model.radius(more) < room)
    }
}

#[cfg(test)]
mod tests {
    use super::super::noise::{Design, Experiment};
    use super::super::sums::{RunSums, RunWeight};
    use super::Verdict::*;
    use super::*;

    /// Of a function that runs in long stretches, in a program that takes 10,000.
    fn change(design: Design, pairs: &[[f64; 2]]) -> Change {
        let (mut sums, runs) = (RunSums::default(), pairs.len() as f64);
        for (at, &weight) in pairs.as_flattened().iter().enumerate() {
            let run = RunWeight {
                weight,
                ..RunWeight::default()
            };
            sums.add(run, at % 2 == 1);
        }
        let experiment = Experiment {
            design,
            runs: [runs; 2],
            depends_on_machine: true,
        };
        let means = (sums.sides.map(|it| it.weight / runs), [0.0; 2]);
        Change::new(means, [1e4; 2], experiment.noise(&sums, 1e-3), 0.1)
    }

    #[test]
    fn one_recording_a_side_shows_only_a_large_change() {
        let pairs = [[5e3, 6e3], [5e3, 5e3], [5e3, 1e4], [5e3, 0.0], [50.0, 60.0]];
        assert_eq!(
            pairs.map(|it| change(Design::Apart, &[it]).verdict()),
            [Unknown, Unknown, Slower, Faster, Same]
        );
    }

    #[test]
    fn pairs_see_through_a_machine_that_drifts() {
        let pairs = |factor: f64| {
            let speed = |at: u32| 1000.0 + 100.0 * f64::from(at);
            Vec::from_iter((0..12).map(|at| [speed(at), factor * speed(at) + f64::from(at % 3)]))
        };
        let verdict = |design, factor| change(design, &pairs(factor)).verdict();
        assert_eq!(verdict(Design::Apart, 1.05), Unknown);
        assert_eq!(
            [1.05, 1.0, 0.95].map(|it| verdict(Design::InTurns, it)),
            [Slower, Same, Faster]
        );
        assert_eq!(change(Design::InTurns, &pairs(2.0)[..2]).verdict(), Unknown);
    }

    #[test]
    fn the_runs_that_are_asked_for_do_settle_it() {
        let usual = [[1000.0, 1050.0], [1050.0, 1000.0]];
        let open = change(Design::InTurns, &usual.repeat(3));
        let more = open.runs_to_settle(0.1).unwrap() as usize;
        assert!(!open.is_cleared());
        assert!(change(Design::InTurns, &usual.repeat(3 + more.div_ceil(2))).is_cleared());
        assert!(!change(Design::InTurns, &usual.repeat(3 + (more - 1) / 2)).is_cleared());
    }

    #[test]
    fn a_stack_that_went_the_other_way_does_not_take_its_functions_verdict() {
        let slower = change(Design::Apart, &[[1000.0, 3000.0]]);
        let parts = [[1000.0, 3000.0], [500.0, 100.0], [1.0, 2.0]];
        assert_eq!(
            parts.map(|it| slower.verdict_on_part(it)),
            [Slower, Unknown, Unknown]
        );
    }
}

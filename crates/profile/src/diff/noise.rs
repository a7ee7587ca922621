//! How far the noise of sampling and of the machine can move the difference between two sides.

use super::sums::{RunSums, SideSums};

/// Recordings that were made apart cannot show what the machine did in between. So runs are taken to
/// differ by this part of themselves, as if so many runs had shown that.
const MACHINE_SPREAD: f64 = 0.1;
const PRIOR_RUNS: f64 = 4.0;
/// No measure repeats more closely than this. The machine does not change what a program allocates.
const LEAST_SPREAD: f64 = 0.002;
/// So many pairs may agree by chance, since samples are whole. More show their noise better than its estimate does.
const FEW_PAIRS: f64 = 10.0;
/// The precision of the test's prior on the size of an effect. A low one settles large changes in few runs.
const PRECISION: f64 = 0.1;

/// How the recordings were made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Design {
    /// At any times.
    #[default]
    Apart,
    /// In pairs, each in a random order. They may be compared after every pair.
    InTurns,
}

/// What all measures of a comparison share.
#[derive(Clone, Copy)]
pub struct Experiment {
    pub design: Design,
    pub runs: [f64; 2],
    pub depends_on_machine: bool,
}

#[derive(Clone, Copy, Debug)]
enum Variance {
    /// Of one run on each side.
    Apart([f64; 2]),
    /// Of the difference within a pair: as it was seen, and as sampling alone should make it.
    InTurns(f64, f64),
}

/// That of one measure.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    variance: Variance,
    runs: [f64; 2],
    /// The chance that the true difference lies outside its interval.
    risk: f64,
}

impl Experiment {
    fn variance_of_run(&self, side: SideSums, runs: f64) -> f64 {
        let mean = side.weight / runs;
        let least = (side.variance / runs).max((LEAST_SPREAD * mean).powi(2));
        if self.design == Design::InTurns {
            return least;
        }
        // So few runs may well agree by chance.
        let squares = (side.squares - side.weight * mean) * (1.0 + 3.0 / runs);
        least.max(match self.depends_on_machine {
            true => {
                let prior = least + (MACHINE_SPREAD * mean).powi(2);
                (PRIOR_RUNS * prior + squares) / (PRIOR_RUNS + runs - 1.0)
            }
            false => squares / (runs - 1.0).max(1.0),
        })
    }

    pub fn noise(&self, sums: &RunSums, risk: f64) -> Noise {
        let (runs, [before, after]) = (self.runs, sums.sides);
        let sides = [0, 1].map(|it| self.variance_of_run(sums.sides[it], runs[it]));
        let variance = match self.design {
            Design::Apart => Variance::Apart(sides),
            Design::InTurns => {
                let mean = (after.weight - before.weight) / runs[0];
                let seen = sums.squared_differences / runs[0] - mean * mean;
                Variance::InTurns(seen, sides[0] + sides[1])
            }
        };
        Noise {
            variance,
            runs,
            risk: risk.max(f64::EPSILON),
        }
    }
}

impl Noise {
    /// Half the width of the interval, if each side had `more` runs like those so far.
    pub fn radius(&self, more: u32) -> f64 {
        let runs = self.runs.map(|it| it + f64::from(more));
        match self.variance {
            Variance::Apart([before, after]) => {
                // The square of the normal quantile, to within 2% for any risk below 0.01.
                let bound = -2.0 * self.risk.ln();
                let square = bound - (bound * std::f64::consts::FRAC_PI_2).ln();
                (square * (before / runs[0] + after / runs[1])).sqrt()
            }
            Variance::InTurns(_, 0.0) => 0.0,
            // The confidence sequence of the t-test with a normal mixture: Wang and Ramdas, "Anytime-valid
            // t-tests and confidence sequences for Gaussian means with unknown variance", 2025.
            Variance::InTurns(seen, least) => {
                let variance = seen.max(least * (FEW_PAIRS / runs[0]).min(1.0));
                let total = runs[0] + PRECISION;
                let root = (self.risk.powi(2) * PRECISION / total).powf(1.0 / runs[0]);
                (variance * (1.0 - root) * total / (root * total - PRECISION).max(0.0)).sqrt()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::super::sums::RunWeight;
    use super::*;

    #[test]
    fn a_single_run_has_the_normal_interval() {
        for (risk, quantile) in [(0.01, 2.576), (1e-4, 3.891), (1e-8, 5.731)] {
            let noise = Noise {
                variance: Variance::Apart([9.0, 16.0]),
                runs: [1.0; 2],
                risk,
            };
            assert!((noise.radius(0) / 5.0 / quantile - 1.0).abs() < 0.011);
        }
    }

    /// Of 1,000 experiments on a machine that drifts and stalls, those in which any of the first 100 pairs shows a change.
    fn alarms(factor: f64) -> usize {
        let mut dice = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let mut uniform = move || f64::from(dice.next_u32()) / f64::from(u32::MAX);
        let has_alarm = |_: &u32| {
            let (mut sums, mut speed) = (RunSums::default(), 1000.0);
            (1..=100).any(|pairs| {
                speed *= 0.95 + uniform() / 10.0;
                for (is_after, factor) in [(false, 1.0), (true, factor)] {
                    let stall = if uniform() < 0.02 { 1.6 } else { 1.0 };
                    let run = RunWeight {
                        weight: factor * speed * stall * (0.9 + uniform() / 5.0),
                        ..RunWeight::default()
                    };
                    sums.add(run, is_after);
                }
                let experiment = Experiment {
                    design: Design::InTurns,
                    runs: [pairs.into(); 2],
                    depends_on_machine: true,
                };
                let difference = (sums.sides[1].weight - sums.sides[0].weight) / f64::from(pairs);
                difference.abs() > experiment.noise(&sums, 0.02).radius(0)
            })
        };
        (0..1000).filter(has_alarm).count()
    }

    #[test]
    fn looking_after_every_pair_keeps_to_the_risk() {
        assert!(alarms(1.0) <= 20);
        assert!(alarms(1.1) >= 980);
    }
}

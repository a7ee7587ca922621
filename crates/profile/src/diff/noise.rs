//! Telling a change from the noise of sampling and from that of the machine.

/// The chance that two sets of recordings of one program show any change.
const FALSE_ALARMS: f64 = 0.04;
/// Functions below this part of the whole are many, so each must be this many deviations apart.
const NOTABLE_PART: f64 = 0.01;
const FOR_SMALL: f64 = 5.0;
/// No run of a function repeats more closely than to this part of itself.
const LEAST_SPREAD: f64 = 0.03;
/// The machine does not change what a program allocates.
const LEAST_SPREAD_OF_MEMORY: f64 = 0.002;
/// With fewer recordings on a side, they cannot show how much runs differ. A change of up to
/// `MAX_DRIFT` that all functions share is then put down to the machine.
const ENOUGH_RUNS: usize = 3;
const MAX_DRIFT: f64 = 1.1;
/// From this many functions on, most are taken to be unchanged, and to show how much runs differ.
const ENOUGH_FUNCTIONS: usize = 6;

/// A function's weight in one recording, and the variance that sampling gives it.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunWeight {
    pub weight: f64,
    pub variance: f64,
    /// Its allocations or calls.
    pub count: f64,
}

/// Those of each recording, before and after.
pub type RunWeights = [Vec<RunWeight>; 2];

unspool_capture::named_enum! {
    /// Whether a difference is more than noise.
    #[allow(missing_docs)]
    pub enum Verdict {
        Same = "same",
        Slower = "slower",
        Faster = "faster",
    }
}

/// One measure of one function.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// Its mean weight in a recording of each side.
    pub before: f64,
    /// See `before`.
    pub after: f64,
    /// Its mean [count](crate::Amount::count) on each side.
    pub counts: [f64; 2],
    /// The least difference that would count, beyond the drift.
    pub noise: f64,
    /// Whether it does.
    pub verdict: Verdict,
    /// Whether it is at least a hundredth of the whole on either side.
    pub is_notable: bool,
}

impl Change {
    /// What it has gained.
    pub fn difference(&self) -> f64 {
        self.after - self.before
    }

    /// That, in percent of what it was. For a new function it is infinite.
    pub fn percent(&self) -> f64 {
        match self.difference() {
            0.0 => 0.0,
            difference => 100.0 * difference / self.before,
        }
    }
}

fn mean(readings: &[RunWeight], of: fn(&RunWeight) -> f64) -> f64 {
    readings.iter().map(of).sum::<f64>() / readings.len().max(1) as f64
}

/// The variance of the mean of one side, whose runs differ by at least `spread` of themselves.
fn variance(readings: &[RunWeight], spread: f64) -> f64 {
    let (count, average) = (readings.len() as f64, mean(readings, |it| it.weight));
    let squares = readings.iter().map(|it| (it.weight - average).powi(2));
    // So few runs may well agree by chance.
    let between_runs = squares.sum::<f64>() / (count - 1.0).max(1.0) * (1.0 + 3.0 / count);
    let least = mean(readings, |it| it.variance).max((spread * average).powi(2));
    between_runs.max(least) / count
}

/// The value below which `part` of the weight lies.
fn quantile(mut weighed: Vec<(f64, f64)>, part: f64) -> Option<f64> {
    weighed.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut rest = part * weighed.iter().map(|it| it.1).sum::<f64>();
    weighed.into_iter().find_map(|(value, weight)| {
        rest -= weight;
        (rest <= 0.0).then_some(value)
    })
}

/// How many deviations a normal variable exceeds, in either direction, with this chance.
fn deviations(chance: f64) -> f64 {
    let mut steps = (0..1000).map(|it| f64::from(it) / 100.0);
    let is_rare = |it: &f64| libm::erfc(it / std::f64::consts::SQRT_2) <= chance;
    steps.find(is_rare).unwrap_or(10.0)
}

/// Judges each function's two series, its own and its total, and gives the drift.
pub fn judge(all: &[RunWeights], whole: [f64; 2], is_memory: bool) -> (Vec<Change>, f64) {
    let means = |series: &RunWeights| [0, 1].map(|side| mean(&series[side], |it| it.weight));
    let is_notable = |means: &[f64; 2]| {
        (0..2).any(|side| means[side] >= NOTABLE_PART * whole[side] && means[side] > 0.0)
    };
    // A function and a caller that does nothing else are one test.
    let mut tests = Vec::from_iter(all.iter().map(means).filter(is_notable));
    tests.sort_by(|a, b| a[0].total_cmp(&b[0]));
    tests.dedup_by(|a, b| (0..2).all(|side| (a[side] - b[side]).abs() <= 0.005 * b[side]));
    // A caller changes with its callee, so only what functions take themselves can show the machine.
    let own = all.iter().step_by(2).map(means).filter(is_notable);
    let own = own.filter(|it| it[0] * it[1] > 0.0);
    let ratios = Vec::from_iter(own.map(|it| ((it[1] / it[0]).ln(), it[0])));
    let has_few_runs = all
        .iter()
        .take(1)
        .flatten()
        .any(|it| it.len() < ENOUGH_RUNS);
    let (mut drift, mut spread) = (1.0, LEAST_SPREAD);
    if is_memory {
        spread = LEAST_SPREAD_OF_MEMORY;
    } else if has_few_runs {
        let [low, middle, high] =
            [0.25, 0.5, 0.75].map(|part| quantile(ratios.clone(), part).unwrap_or(0.0));
        let shared = 0.0_f64.clamp(low, high).exp();
        drift = shared.clamp(1.0 / MAX_DRIFT, MAX_DRIFT);
        let distances = Vec::from_iter(ratios.iter().map(|it| ((it.0 - middle).abs(), it.1)));
        // For two normal variables, the median distance is about the deviation of one.
        let median = quantile(distances, 0.5).filter(|_| ratios.len() >= ENOUGH_FUNCTIONS);
        spread = spread.max(median.unwrap_or(0.0)).min(MAX_DRIFT - 1.0);
    }
    let for_notable = deviations(FALSE_ALARMS / tests.len().max(1) as f64);
    let change = |series: &RunWeights| {
        let [before, after] = means(series);
        let is_notable = is_notable(&[before, after]);
        let deviation = (variance(&series[0], spread) + variance(&series[1], spread)).sqrt();
        let noise = deviation * if is_notable { for_notable } else { FOR_SMALL };
        let verdict = match () {
            // A machine that has drifted one way hides part of a change the other way.
            () if after > (before * drift + noise).max(before + noise / 2.0) => Verdict::Slower,
            () if after < (before * drift - noise).min(before - noise / 2.0) => Verdict::Faster,
            () => Verdict::Same,
        };
        Change {
            before,
            after,
            counts: [0, 1].map(|side| mean(&series[side], |it| it.count)),
            noise,
            verdict,
            is_notable,
        }
    };
    (all.iter().map(change).collect(), drift)
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    /// Each function runs in long stretches, so sampling adds next to nothing.
    fn verdicts(functions: &[[&[f64]; 2]]) -> Vec<Verdict> {
        let reading = |&weight: &f64| RunWeight {
            weight,
            variance: 1.0,
            count: 0.0,
        };
        let readings = |weights: &[f64]| weights.iter().map(reading).collect();
        let twice = |it: &[&[f64]; 2]| [it.map(readings), it.map(readings)];
        let all = Vec::from_iter(functions.iter().flat_map(twice));
        let whole = [0, 1].map(|side| functions.iter().map(|it| it[side][0]).sum());
        let (changes, _) = judge(&all, whole, false);
        changes.iter().step_by(2).map(|it| it.verdict).collect()
    }

    #[test]
    fn a_slower_machine_is_no_change_but_one_slower_function_is() {
        let after = |a, b| verdicts(&[[&[500.0], &[a]], [&[4500.0], &[b]]]);
        assert_eq!(after(560.0, 5000.0), [Same, Same]);
        assert_eq!(after(600.0, 4500.0), [Slower, Same]);
        assert_eq!(after(0.0, 9000.0), [Faster, Slower]);
    }

    #[test]
    fn several_runs_show_their_own_noise() {
        let steady: [&[f64]; 2] = [&[1000.0, 1010.0, 990.0], &[1090.0, 1100.0, 1080.0]];
        let erratic: [&[f64]; 2] = [&[1000.0, 1400.0, 700.0], &[1500.0, 1100.0, 1300.0]];
        assert_eq!(verdicts(&[steady, erratic]), [Slower, Same]);
    }
}

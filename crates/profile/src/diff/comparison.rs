//! The verdicts on all functions, and on the whole.

use std::cmp::Reverse;

use unspool_capture::Subject;

use super::noise::Experiment;
use super::sums::RunSums;
use super::{Change, Diff, Verdict};

/// The chance that a comparison of one program with itself shows any change is the sum of these: for the
/// whole, for functions themselves, and with what they call. Functions share theirs by their weights.
const RISKS: [f64; 3] = [0.002, 0.005, 0.003];

/// One function on both sides.
pub struct FunctionChange {
    /// Its number among the names.
    pub function: u32,
    /// What it takes itself.
    pub own: Change,
    /// With what it calls.
    pub total: Change,
}

/// What has changed.
pub struct Comparison {
    /// All that a recording has.
    pub whole: Change,
    /// The bound of "unchanged", as a part of a function.
    pub tolerance: f64,
    /// Those that have changed first, and then by how far they are apart.
    pub rows: Vec<FunctionChange>,
}

impl Comparison {
    /// Every measure.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        let of_functions = self.rows.iter().flat_map(|it| [&it.own, &it.total]);
        of_functions.chain([&self.whole])
    }

    /// How many of those have no verdict yet.
    pub fn open(&self) -> usize {
        let is_open = |it: &&Change| it.verdict() == Verdict::Unknown;
        self.changes().filter(is_open).count()
    }

    /// The rows in the order of the names.
    pub(crate) fn by_function(&self) -> Vec<&FunctionChange> {
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_by_key(|it| it.function);
        rows
    }
}

impl Diff {
    /// Sets the sides against each other.
    pub fn compare(&self, tolerance: f64) -> Comparison {
        let runs = self.counts.map(|it| it.max(1) as f64);
        let experiment = Experiment {
            design: self.design,
            runs,
            depends_on_machine: self.subject != Subject::Allocations,
        };
        let means = |it: &RunSums| [0, 1].map(|side| it.sides[side].weight / runs[side]);
        let whole = means(&self.whole);
        let change = |sums: &RunSums, risk| {
            let counts = [0, 1].map(|side| sums.sides[side].count / runs[side]);
            let noise = experiment.noise(sums, risk);
            Change::new((means(sums), counts), whole, noise, tolerance)
        };
        let size = |it: &RunSums| means(it).iter().sum::<f64>();
        let sizes = [0, 1].map(|at| self.sums.iter().map(|it| size(&it[at])).sum::<f64>());
        let row = |(function, sums): (u32, &[RunSums; 2])| {
            let risk = |at: usize| RISKS[1 + at] * size(&sums[at]) / sizes[at].max(1.0);
            let [own, total] = [0, 1].map(|at| change(&sums[at], risk(at)));
            FunctionChange {
                function,
                own,
                total,
            }
        };
        let mut rows = Vec::from_iter((0..).zip(&self.sums).map(row));
        rows.sort_by_cached_key(|it| {
            let (group, change) = match (it.own.has_changed(), it.total.has_changed()) {
                (true, _) => (0, it.own),
                (_, true) => (1, it.total),
                _ => (2, it.own),
            };
            // The bits of numbers that are not negative are in their order.
            let distance = Reverse(change.difference().abs().to_bits());
            (group, distance, &self.names[it.function as usize])
        });
        Comparison {
            whole: change(&self.whole, RISKS[0]),
            tolerance,
            rows,
        }
    }
}

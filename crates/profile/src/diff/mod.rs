//! Which functions take more or less in some recordings than in others.

mod definitions;
mod files;
mod noise;
mod picture;
mod variance;

use unspool_capture::Subject;
use unspool_symbolize::{FunctionKind, Numbered};

use crate::trie::{ROOT, Trie};
use crate::{Amount, CallTree, Profile, TooManyStacks};
use definitions::Definitions;
pub use noise::{Change, Verdict};
use noise::{RunWeight, RunWeights};
pub(crate) use picture::{SAME, colour};

/// What one recording says of each function, itself and in total.
struct RunSums {
    is_after: bool,
    whole: u64,
    readings: Vec<[RunWeight; 2]>,
}

/// A function, by what stays the same when its program is rebuilt or renamed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommonName {
    /// Only a language's function has what tells it from its namesakes.
    pub text: String,
    /// Its sort.
    pub kind: FunctionKind,
    /// For a language's function, the name of its source file.
    pub file: String,
}

#[derive(PartialEq, Eq, Hash)]
enum FunctionKey {
    Name(CommonName),
    /// Its number among the [`Definitions`].
    Defined(u32),
}

/// Recordings from before and after a change.
#[derive(Default)]
pub struct Diff {
    /// All functions of all of them.
    pub names: Vec<CommonName>,
    /// What each is known by.
    keys: Numbered<FunctionKey>,
    definitions: Definitions,
    /// What they are made of.
    pub subject: Subject,
    /// Whether each side's weights and counts are estimates.
    pub is_estimate: [bool; 2],
    runs: Vec<RunSums>,
    /// Their stacks as one tree, with each node's own amount on either side.
    pub(crate) stacks: Trie,
    pub(crate) amounts: Vec<[Amount; 2]>,
}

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
    /// The mean weight of a recording on each side.
    pub whole: [f64; 2],
    /// The factor by which all functions have changed alike, as far as that is put down to the machine.
    pub drift: f64,
    /// Those that have changed first, and then by how far they are apart.
    pub rows: Vec<FunctionChange>,
}

impl Diff {
    fn name(&mut self, profile: &Profile, number: u32, defined: Option<u32>) -> Option<u32> {
        let (function, library) = (profile.function(number), profile.library_name(number));
        // An offset changes with every build.
        let rest = function.name.strip_prefix(library);
        let text = match rest.is_some_and(|it| it.starts_with("+0x")) {
            true => format!("[unnamed in {library}]"),
            false => function.plain_name().into(),
        };
        let kind = Some(function.kind).filter(|&it| it != FunctionKind::Process)?;
        let file = if kind == FunctionKind::Language {
            library
        } else {
            ""
        }
        .into();
        let name = CommonName { text, kind, file };
        let key = defined.map_or_else(|| FunctionKey::Name(name.clone()), FunctionKey::Defined);
        let (at, is_new) = self.keys.insert_full(key);
        self.names.extend(is_new.then_some(name));
        Some(at as u32)
    }

    /// Takes in a recording. All must have the same unit.
    pub fn add(&mut self, profile: &Profile, is_after: bool) -> Result<(), TooManyStacks> {
        let defined = self.definitions.number(profile);
        let functions = 0..profile.names().functions.len() as u32;
        let names =
            Vec::from_iter(functions.map(|it| self.name(profile, it, defined.get(&it).copied())));
        let labels = self.definitions.labels();
        for (key, name) in self.keys.iter().zip(&mut self.names) {
            if let &FunctionKey::Defined(number) = key {
                name.text.clone_from(&labels[number as usize]);
            }
        }
        let (tree, places) =
            CallTree::with_places(profile, |frame| names[frame.function as usize])?;
        let mut readings = vec![[RunWeight::default(); 2]; self.names.len()];
        for (name, counts) in tree.flat() {
            readings[name as usize] = [counts.own, counts.total].map(|it| RunWeight {
                weight: it.weight as f64,
                variance: 0.0,
                count: it.count as f64,
            });
        }
        self.subject = profile.summary.subject();
        self.is_estimate[usize::from(is_after)] |= profile.summary.account.is_estimate();
        let stacks = variance::SampledStacks {
            profile,
            tree: &tree,
            places: &places,
        };
        stacks.add_variances(&mut readings);
        self.runs.push(RunSums {
            is_after,
            whole: profile.summary.total.weight,
            readings,
        });

        let mut moved = vec![ROOT; tree.nodes.len()];
        for (at, node) in tree.nodes.iter().enumerate().skip(1) {
            moved[at] = self.stacks.child(moved[node.parent as usize], node.key)?;
        }
        let nodes = self.stacks.nodes().len();
        self.amounts.resize(nodes, Default::default());
        for sample in &profile.samples {
            let node = moved[places[sample.stack as usize] as usize];
            self.amounts[node as usize][usize::from(is_after)] += sample.amount();
        }
        Ok(())
    }

    /// Multiplies the weights of the side before the change.
    pub fn scale_before(&mut self, factor: f64) {
        let scale = |weight: &mut u64| *weight = (*weight as f64 * factor) as u64;
        for [before, _] in &mut self.amounts {
            scale(&mut before.weight);
        }
        for run in self.runs.iter_mut().filter(|it| !it.is_after) {
            scale(&mut run.whole);
            for reading in run.readings.as_flattened_mut() {
                reading.weight *= factor;
                reading.variance *= factor * factor;
            }
        }
    }

    /// How many recordings each side has.
    pub fn counts(&self) -> [usize; 2] {
        [false, true].map(|side| self.runs.iter().filter(|it| it.is_after == side).count())
    }

    /// Sets the sides against each other.
    pub fn compare(&self) -> Comparison {
        let side = |is_after| self.runs.iter().filter(move |it| it.is_after == is_after);
        let whole = [false, true].map(|it| {
            side(it).map(|run| run.whole as f64).sum::<f64>() / side(it).count().max(1) as f64
        });
        let series = |at: usize| -> RunWeights {
            let reading = |run: &RunSums| run.readings.as_flattened().get(at).copied();
            [false, true].map(|it| side(it).map(|it| reading(it).unwrap_or_default()).collect())
        };
        let all = Vec::from_iter((0..2 * self.names.len()).map(series));
        let (changes, drift) = noise::judge(&all, whole, self.subject == Subject::Allocations);
        let row = |(function, &[own, total]): (u32, &[Change; 2])| FunctionChange {
            function,
            own,
            total,
        };
        let mut rows = Vec::from_iter((0..).zip(changes.as_chunks().0).map(row));
        let rank = |it: &FunctionChange| match (it.own.verdict, it.total.verdict) {
            (Verdict::Same, Verdict::Same) => (2, it.own.difference().abs()),
            (Verdict::Same, _) => (1, it.total.difference().abs()),
            _ => (0, it.own.difference().abs()),
        };
        // The bits of numbers that are not negative are in their order.
        rows.sort_by_key(|it| {
            let ((group, distance), name) = (rank(it), &self.names[it.function as usize]);
            (group, std::cmp::Reverse(distance.to_bits()), name)
        });
        Comparison { whole, drift, rows }
    }
}

//! Which functions take more or less in some recordings than in others.

mod definitions;
mod files;
mod noise;
mod picture;
mod variance;

use std::borrow::Cow;

use unspool_capture::Subject;
use unspool_symbolize::{Kind, Numbered};

use crate::trie::{ROOT, Trie};
use crate::{Amount, CallTree, Profile, TooManyStacks};
use definitions::Definitions;
pub use noise::{Change, Verdict};
use noise::{Reading, Readings};

/// What one recording says of each function, itself and in total.
struct Run {
    is_after: bool,
    whole: u64,
    readings: Vec<[Reading; 2]>,
}

/// A function, by what stays the same when its program is rebuilt or renamed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// Only a language's function has what tells it from its namesakes.
    pub text: String,
    /// Its sort.
    pub kind: Kind,
    /// For a language's function, the name of its source file.
    pub file: String,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Name(Name),
    /// Its number among the [`Definitions`].
    Defined(u32),
}

/// Recordings from before and after a change.
#[derive(Default)]
pub struct Diff {
    /// All functions of all of them.
    pub names: Vec<Name>,
    /// What each is known by.
    keys: Numbered<Key>,
    definitions: Definitions,
    /// What they are made of.
    pub subject: Subject,
    /// Whether each side's weights and counts are estimates.
    pub is_estimate: [bool; 2],
    runs: Vec<Run>,
    /// Their stacks as one tree, with each node's own amount on either side.
    pub(crate) stacks: Trie,
    pub(crate) amounts: Vec<[Amount; 2]>,
}

/// One function on both sides.
pub struct Row {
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
    pub rows: Vec<Row>,
}

impl Diff {
    fn name(&mut self, profile: &Profile, number: u32, defined: Option<u32>) -> Option<u32> {
        let (function, library) = (profile.function(number), profile.library_name(number));
        // An offset changes with every build.
        let text: Cow<'_, str> = match function
            .name
            .strip_prefix(library)
            .is_some_and(|it| it.starts_with("+0x"))
        {
            true => format!("[unnamed in {library}]").into(),
            false => function.name[..function.plain_len].into(),
        };
        let file = if function.kind == Kind::Language {
            library
        } else {
            ""
        };
        let name = Name {
            text: text.into(),
            kind: function.kind,
            file: file.into(),
        };
        (name.kind != Kind::Process).then_some(())?;
        let key = defined.map_or_else(|| Key::Name(name.clone()), Key::Defined);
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
            if let &Key::Defined(number) = key {
                name.text.clone_from(&labels[number as usize]);
            }
        }
        let (tree, places) =
            CallTree::with_places(profile, |frame| names[frame.function as usize])?;
        let mut readings = vec![[Reading::default(); 2]; self.names.len()];
        for (name, counts) in tree.flat() {
            readings[name as usize] = [counts.own, counts.total].map(|it| Reading {
                weight: it.weight as f64,
                variance: 0.0,
                count: it.count as f64,
            });
        }
        self.subject = profile.summary.subject();
        self.is_estimate[usize::from(is_after)] |= profile.summary.account.is_estimate();
        variance::add(profile, &tree, &places, &mut readings);
        self.runs.push(Run {
            is_after,
            whole: profile.summary.total.weight,
            readings,
        });

        let mut moved = vec![ROOT; tree.nodes.len()];
        for (at, node) in tree.nodes.iter().enumerate().skip(1) {
            moved[at] = self.stacks.child(moved[node.parent as usize], node.key)?;
        }
        self.amounts
            .resize(self.stacks.nodes().len(), Default::default());
        for sample in &profile.samples {
            self.amounts[moved[places[sample.stack as usize] as usize] as usize]
                [usize::from(is_after)] += sample.amount();
        }
        Ok(())
    }

    /// Multiplies the weights of the side before the change.
    pub fn scale_before(&mut self, factor: f64) {
        let scale = |weight: &mut u64| *weight = (*weight as f64 * factor) as u64;
        self.amounts
            .iter_mut()
            .for_each(|it| scale(&mut it[0].weight));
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
        let series = |at: usize| -> Readings {
            [false, true].map(|it| {
                side(it)
                    .map(|run| {
                        run.readings
                            .get(at / 2)
                            .map_or(Reading::default(), |it| it[at % 2])
                    })
                    .collect()
            })
        };
        let (changes, drift) = noise::judge(
            &Vec::from_iter((0..2 * self.names.len()).map(series)),
            whole,
            self.subject == Subject::Allocations,
        );
        let mut rows = Vec::from_iter((0..).zip(changes.as_chunks().0).map(
            |(function, &[own, total])| Row {
                function,
                own,
                total,
            },
        ));
        let rank = |it: &Row| match (it.own.verdict, it.total.verdict) {
            (Verdict::Same, Verdict::Same) => (2, it.own.difference()),
            (Verdict::Same, _) => (1, it.total.difference()),
            _ => (0, it.own.difference()),
        };
        rows.sort_by(|a, b| {
            rank(a)
                .0
                .cmp(&rank(b).0)
                .then(rank(b).1.abs().total_cmp(&rank(a).1.abs()))
        });
        Comparison { whole, drift, rows }
    }
}

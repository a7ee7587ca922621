//! Which functions take more or less in some recordings than in others.

mod change;
mod comparison;
mod definitions;
mod files;
mod noise;
mod picture;
mod sums;
mod variance;
mod words;

use unspool_capture::{Subject, Unit};
use unspool_symbolize::{FunctionKind, Numbered, Numbering, SourceFrame};

use crate::export::title::busiest_program;
use crate::trie::{ROOT, Trie};
use crate::{Amount, CallTree, Profile, TooManyStacks};
pub use change::{BOUNDING_PART, Change, MAX_MORE_RUNS, Verdict};
pub use comparison::{Comparison, FunctionChange};
use definitions::Definitions;
pub use noise::Design;
pub(crate) use picture::{SAME, colour};
use sums::{RunSums, RunWeight};

/// The kernel keeps so many bytes of a program's name.
const PROGRAM_NAME: usize = 15;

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

/// A function, the number of a path, and a line there.
pub(crate) type CommonLine = (u32, u32, u32);

/// Recordings from before and after a change.
#[derive(Default)]
pub struct Diff {
    /// All functions of all of them.
    pub names: Vec<CommonName>,
    /// What each is known by.
    keys: Numbered<FunctionKey>,
    definitions: Definitions,
    /// The file names of a program that is called otherwise after the change.
    renamed: Option<[String; 2]>,
    /// How they were made.
    pub design: Design,
    /// Whether an inlined function is one of its own, and does not count for the one that holds it.
    pub has_inlines: bool,
    /// What they are made of.
    pub subject: Subject,
    /// What their weights count.
    pub unit: Unit,
    /// Whether each side's weights and counts are estimates.
    pub is_estimate: [bool; 2],
    /// How many recordings each side has.
    pub counts: [usize; 2],
    whole: RunSums,
    /// Of each function, itself and in total.
    sums: Vec<[RunSums; 2]>,
    pub(crate) paths: Numbered<String>,
    pub(crate) lines: Numbered<CommonLine>,
    /// Their stacks as one tree of lines, with each node's own weight on either side.
    pub(crate) stacks: Trie,
    weights: Vec<[f64; 2]>,
    /// The last of each side, with the common number of each of its functions.
    pub(crate) latest: [Option<(Profile, Vec<Option<u32>>)>; 2],
}

/// The file name of the program that did the most in each, if the other has no such file.
fn renamed(sides: [&Profile; 2]) -> Option<[String; 2]> {
    let file_of = |program: &str, profile: &Profile| {
        let mut files =
            (0..profile.names().functions.len() as u32).map(|it| profile.library_name(it));
        let is_program =
            |it: &&str| *it == program || it[..it.floor_char_boundary(PROGRAM_NAME)] == *program;
        files.find(is_program).map(str::to_owned)
    };
    let [before, after] = [0, 1].map(|side| {
        let program = busiest_program(sides[side]);
        file_of(program, sides[side]).filter(|_| file_of(program, sides[1 - side]).is_none())
    });
    Some([before?, after?])
}

impl Diff {
    fn name(&mut self, profile: &Profile, number: u32, defined: Option<u32>) -> Option<u32> {
        let (function, library) = (profile.function(number), profile.library_name(number));
        // An offset changes with every build.
        let rest = function.name.strip_prefix(library);
        let is_unnamed = rest.is_some_and(|it| it.starts_with("+0x"));
        let renamed = self.renamed.as_ref().filter(|it| it[1] == library);
        let text = match is_unnamed {
            true => format!("[unnamed in {}]", renamed.map_or(library, |it| &it[0])),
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

    fn number_functions(&mut self, profile: &Profile) -> Vec<Option<u32>> {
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
        names
    }

    fn add_sums(&mut self, stacks: &variance::SampledStacks<'_>, is_after: bool) {
        let exact = |it: Amount| RunWeight {
            weight: it.weight as f64,
            variance: 0.0,
            count: it.count as f64,
        };
        let mut readings = vec![[RunWeight::default(); 2]; self.names.len()];
        for (name, counts) in stacks.tree.flat() {
            readings[name as usize] = [counts.own, counts.total].map(exact);
        }
        let mut whole = exact(stacks.profile.summary.total);
        stacks.add_variances(&mut readings, &mut whole);
        self.whole.add(whole, is_after);
        self.sums.resize(readings.len(), Default::default());
        for (sums, &reading) in (self.sums.iter_mut().flatten()).zip(readings.as_flattened()) {
            sums.add(reading, is_after);
        }
    }

    /// Takes in a recording. All must have the same unit. In turns, the one before the change comes first in each pair.
    pub fn add(&mut self, profile: Profile, is_after: bool) -> Result<(), TooManyStacks> {
        if let ([Some((before, _)), None], true) = (&self.latest, is_after) {
            self.renamed = renamed([before, &profile]);
        }
        let (names, side) = (self.number_functions(&profile), usize::from(is_after));
        let has_inlines = self.has_inlines;
        let function =
            |it: &SourceFrame| names[it.function as usize].filter(|_| has_inlines || !it.inlined);
        let (tree, places) = CallTree::with_places(&profile, function)?;
        let stacks = variance::SampledStacks {
            profile: &profile,
            tree: &tree,
            places: &places,
        };
        self.add_sums(&stacks, is_after);
        (self.subject, self.unit) = (profile.summary.subject(), profile.summary.unit());
        self.is_estimate[side] |= profile.summary.account.is_estimate();
        self.counts[side] += 1;

        let mut lines = rustc_hash::FxHashMap::default();
        let mut moved = vec![ROOT; profile.stacks.len()];
        for (at, node) in profile.stacks.iter().enumerate().skip(1) {
            moved[at] = moved[node.parent as usize];
            for frame in profile.frames(at as u32) {
                let line = lines.entry(frame).or_insert_with(|| {
                    let path = self.paths.number(profile.names().text(frame.file).into());
                    Some(self.lines.number((function(frame)?, path, frame.line)))
                });
                moved[at] = line.map_or(Ok(moved[at]), |it| self.stacks.child(moved[at], it))?;
            }
        }
        let nodes = self.stacks.nodes().len();
        self.weights.resize(nodes, Default::default());
        for sample in &profile.samples {
            self.weights[moved[sample.stack as usize] as usize][side] += sample.weight as f64;
        }
        self.latest[side] = Some((profile, names));
        Ok(())
    }

    /// Multiplies the weights of the side before the change.
    pub fn scale_before(&mut self, factor: f64) {
        self.weights.iter_mut().for_each(|it| it[0] *= factor);
        for sums in self.sums.iter_mut().flatten().chain([&mut self.whole]) {
            sums.scale_before(factor);
        }
    }

    /// Each node's own weight in a mean recording of either side.
    pub(crate) fn means(&self) -> impl Iterator<Item = [f64; 2]> {
        let runs = self.counts.map(|it| it.max(1) as f64);
        let mean = move |it: &[f64; 2]| [0, 1].map(|side| it[side] / runs[side]);
        self.weights.iter().map(mean)
    }
}

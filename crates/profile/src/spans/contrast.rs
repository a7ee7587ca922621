//! What slow calls did that typical ones did not.

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_capture::State;
use unspool_symbolize::{FunctionKind, SourceFrame};

use super::calls::{Call, Spans};
use crate::sample::{Gil, StackSample};
use crate::timelines::Timelines;
use crate::trie::{ROOT, Trie, TrieNode, path};
use crate::{Holders, Holding, Profile, TooManyStacks, Whereabouts};

/// The most calls on each side, and the most of their samples, that are compared.
const MAX_CALLS: usize = 20_000;
const MAX_SAMPLES: usize = 1 << 22;
/// Both sides go the same way as far as one callee has this much of each.
const COMMON: f64 = 0.8;
/// A cause is followed into a callee that has this much of it.
const DOMINANT: f64 = 0.7;
/// Causes with less of the difference are left out.
const LEAST_SHARE: f64 = 0.02;
/// A long chain keeps so many of its innermost functions.
const INNER_FUNCTIONS: usize = 3;

/// A state, and whether it is a wait for the GIL.
pub(super) const KINDS: [(State, bool); 4] = [
    (State::Running, false),
    (State::Runnable, false),
    (State::Blocked, false),
    (State::Blocked, true),
];
/// The mean nanoseconds in a typical call and in a slow one.
pub(super) type Means = [f64; 2];

/// Something on which slow calls spent more.
pub struct Cause {
    /// What they did.
    pub state: State,
    /// Whether that was to wait for CPython's global interpreter lock.
    pub is_for_gil: bool,
    /// Where.
    pub at: Whereabouts,
    /// The mean nanoseconds in a typical call and in a slow one.
    pub means: [u64; 2],
    /// In how many slow calls it was seen.
    pub calls: usize,
    /// What most of it was for, if it was a wait for another thread.
    pub holder: Option<Holding>,
}

/// The stacks of typical calls and of slow ones, by function, from the timed one inwards.
pub struct Contrast<'a> {
    pub(super) profile: &'a Profile,
    /// How many calls each side has.
    pub counts: [usize; 2],
    /// Their mean lengths.
    pub means: [u64; 2],
    pub(super) nodes: Vec<TrieNode>,
    /// Each node's own time, by [`KINDS`].
    pub(super) own: Vec<[Means; KINDS.len()]>,
    /// The samples of the slow calls, each with its call's number and its node.
    slow: Vec<(StackSample, usize, u32)>,
}

fn kind_of(sample: &StackSample) -> usize {
    let kind = (
        sample.state,
        sample.state == State::Blocked && sample.gil == Gil::Awaited,
    );
    KINDS.iter().position(|&it| it == kind).unwrap_or(0)
}

fn excess([typical, slow]: Means) -> f64 {
    slow - typical
}

fn sum(all: impl IntoIterator<Item = Means>) -> Means {
    all.into_iter()
        .fold([0.0; 2], |a, b| [a[0] + b[0], a[1] + b[1]])
}

impl Profile {
    /// Innermost first, up to the innermost frame of the function with this name. Of the kernel's frames only
    /// that of a fault is kept, since a system call has a name in the C library.
    fn frames_within(&self, stack: u32, name: &str) -> Vec<SourceFrame> {
        let mut frames = self.telling_frames(stack).0;
        let timed = frames
            .iter()
            .position(|it| self.is_timed_as(it.function, name));
        frames.truncate(timed.map_or(usize::MAX, |it| it + 1));
        let all = path(&self.stacks, stack).flat_map(|it| self.frames(it).iter().rev());
        let in_kernel =
            all.take_while(|it| self.function(it.function).kind == FunctionKind::Kernel);
        let fault = in_kernel
            .filter(|it| {
                ["page_fault", "do_mem_abort"]
                    .iter()
                    .any(|word| self.function(it.function).name.ends_with(word))
            })
            .last();
        fault
            .copied()
            .filter(|it| !frames.contains(it))
            .into_iter()
            .chain(frames)
            .collect()
    }
}

impl<'a> Contrast<'a> {
    pub(super) fn of(
        profile: &'a Profile,
        timelines: &Timelines<'a>,
        spans: &Spans,
        name: &str,
        sides: [&[Call]; 2],
    ) -> Result<Self, TooManyStacks> {
        let (mut trie, mut known) = (Trie::default(), FxHashMap::default());
        let mut this = Self {
            profile,
            counts: sides.map(<[_]>::len),
            means: [0; 2],
            nodes: Vec::new(),
            own: Vec::new(),
            slow: Vec::new(),
        };
        for (side, all) in sides.into_iter().enumerate() {
            let calls = all.iter().step_by(all.len().div_ceil(MAX_CALLS).max(1));
            let count = calls.len().max(1) as f64;
            this.means[side] =
                (calls.clone().map(|it| it.length as f64).sum::<f64>() / count) as u64;
            let of_call = |(number, call)| {
                spans
                    .stretches(call)
                    .flat_map(|it| timelines.during(it.0, it.1))
                    .map(move |it| (number, it))
            };
            for (number, sample) in calls.enumerate().flat_map(of_call).take(MAX_SAMPLES) {
                let node = match known.get(&sample.stack) {
                    Some(&node) => node,
                    None => profile
                        .frames_within(sample.stack, name)
                        .iter()
                        .try_rfold(ROOT, |parent, it| trie.child(parent, it.function))?,
                };
                known.insert(sample.stack, node);
                this.own.resize(trie.nodes().len(), Default::default());
                this.own[node as usize][kind_of(&sample)][side] += sample.weight as f64 / count;
                this.slow
                    .extend((side == 1).then_some((sample, number, node)));
            }
        }
        this.own.resize(trie.nodes().len(), Default::default());
        this.nodes = trie.into_nodes();
        Ok(this)
    }

    /// The mean nanoseconds of a slow call that no sample stands for.
    pub fn unseen(&self) -> u64 {
        self.means[1].saturating_sub(sum(self.own.iter().flatten().copied())[1] as u64)
    }

    /// The largest first. Each is a callee at which the two sides part, or the time of a function that they share.
    pub fn causes(&self, holders: Option<&Holders<'_>>, most: usize) -> Vec<Cause> {
        let (mut totals, mut children) = (self.own.clone(), vec![Vec::new(); self.nodes.len()]);
        for (at, node) in self.nodes.iter().enumerate().skip(1).rev() {
            let (parent, own) = (node.parent as usize, totals[at]);
            totals[parent]
                .iter_mut()
                .zip(own)
                .for_each(|(it, more)| *it = sum([*it, more]));
            children[parent].push(at);
        }
        // A node, the node that it was followed from, a kind, and whether callees count.
        let (mut found, mut shared) = (Vec::new(), Some(ROOT as usize));
        while let Some(node) = shared {
            let whole = sum(totals[node]);
            let has_most =
                |&it: &usize| (0..2).all(|side| sum(totals[it])[side] >= COMMON * whole[side]);
            shared = children[node]
                .iter()
                .copied()
                .find(has_most)
                .filter(|_| whole[0] > 0.0 || node == ROOT as usize);
            for (kind, _) in KINDS.iter().enumerate() {
                found.push((node, node, kind, false));
                for &child in children[node].iter().filter(|&&it| Some(it) != shared) {
                    let least = DOMINANT * excess(totals[child][kind]).max(1.0);
                    let deeper = |&it: &usize| {
                        children[it]
                            .iter()
                            .copied()
                            .find(|&it| excess(totals[it][kind]) >= least)
                    };
                    found.extend(
                        std::iter::successors(Some(child), deeper)
                            .last()
                            .map(|it| (it, child, kind, true)),
                    );
                }
            }
        }
        let means = |&(_, top, kind, has_callees): &(usize, usize, usize, bool)| {
            [&self.own, &totals][usize::from(has_callees)][top][kind]
        };
        found.retain(|it| {
            excess(means(it)) > LEAST_SHARE * self.means[1].saturating_sub(self.means[0]) as f64
        });
        found.sort_by(|a, b| excess(means(b)).total_cmp(&excess(means(a))));
        let cause = |it @ &(node, top, kind, has_callees): &(usize, usize, usize, bool)| {
            let is_below = |tip, node: usize| {
                tip == node as u32
                    || has_callees && path(&self.nodes, tip).any(|it| it == node as u32)
            };
            let samples = Vec::from_iter(
                self.slow
                    .iter()
                    .filter(|it| kind_of(&it.0) == kind && is_below(it.2, top)),
            );
            let heaviest = samples
                .iter()
                .filter(|it| is_below(it.2, node))
                .max_by_key(|it| it.0.weight);
            let waits = Vec::from_iter(samples.iter().map(|it| &it.0));
            let weight = waits
                .iter()
                .map(|it| it.weight)
                .fold(0, u64::saturating_add);
            Cause {
                state: KINDS[kind].0,
                is_for_gil: KINDS[kind].1,
                at: self.whereabouts([node, top], heaviest.map_or(ROOT, |it| it.0.stack)),
                means: means(it).map(|it| it as u64),
                calls: FxHashSet::from_iter(samples.iter().map(|it| it.1)).len(),
                holder: holders
                    .and_then(|it| it.explain_waits(self.profile, &waits).into_iter().next())
                    .filter(|it| it.weight > weight / 2),
            }
        };
        found.iter().take(most).map(cause).collect()
    }

    /// A cause's times are those of `top`, so that and its caller are named however far in `node` is.
    fn whereabouts(&self, [node, top]: [usize; 2], stack: u32) -> Whereabouts {
        let chain = || path(&self.nodes, node as u32);
        let below = chain().take_while(|&it| it as usize != top).count();
        let mut functions = Vec::from_iter(chain().map(|it| self.nodes[it as usize].key));
        functions.drain(INNER_FUNCTIONS.min(below)..below);
        functions.truncate(INNER_FUNCTIONS + 2);
        let line = self
            .profile
            .telling_frames(stack)
            .1
            .filter(|it| it.line > 0 && functions.contains(&it.function));
        Whereabouts { functions, line }
    }
}

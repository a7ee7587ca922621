//! Stacks merged by function, by line, or by whatever else the caller tells frames apart by.

use rustc_hash::FxHashMap;
use unspool_symbolize::SourceFrame;

use crate::trie::{ROOT, Trie, TrieNode};
use crate::{Amount, Counts, Profile, TooManyStacks};

/// A top-down tree of keys, with counts.
pub struct CallTree {
    pub(crate) nodes: Vec<TrieNode>,
    totals: Vec<Amount>,
    /// Each node's first child and next sibling, or the root for none.
    links: Vec<(u32, u32)>,
}

impl CallTree {
    /// Merges the frames that have the same key, and leaves out those that have none.
    pub fn new(
        profile: &Profile,
        key: impl FnMut(&SourceFrame) -> Option<u32>,
    ) -> Result<Self, TooManyStacks> {
        Ok(Self::with_places(profile, key)?.0)
    }

    /// The same, with the node that each of the profile's has become.
    pub(crate) fn with_places(
        profile: &Profile,
        mut key: impl FnMut(&SourceFrame) -> Option<u32>,
    ) -> Result<(Self, Vec<u32>), TooManyStacks> {
        Self::from_stacks(profile, |trie, parent, node| {
            let mut keys = profile.frames(node).iter().filter_map(&mut key);
            keys.try_fold(parent, |parent, key| trie.child(parent, key))
        })
    }

    /// `place` gives the new node for each of the profile's, which follows a new node.
    pub(crate) fn from_stacks(
        profile: &Profile,
        mut place: impl FnMut(&mut Trie, u32, u32) -> Result<u32, TooManyStacks>,
    ) -> Result<(Self, Vec<u32>), TooManyStacks> {
        let mut trie = Trie::default();
        let mut merged = vec![ROOT; profile.stacks.len()];
        for (at, stack) in profile.stacks.iter().enumerate().skip(1) {
            merged[at] = place(&mut trie, merged[stack.parent as usize], at as u32)?;
        }
        let nodes = trie.into_nodes();
        let mut own = vec![Amount::default(); nodes.len()];
        for sample in &profile.samples {
            own[merged[sample.stack as usize] as usize] += sample.amount();
        }
        Ok((Self::summing(nodes, own), merged))
    }

    /// From what each node has itself.
    pub(crate) fn summing(nodes: Vec<TrieNode>, mut totals: Vec<Amount>) -> Self {
        let mut links = vec![(ROOT, ROOT); nodes.len()];
        for (at, node) in nodes.iter().enumerate().skip(1).rev() {
            let parent = node.parent as usize;
            totals[parent] = totals[parent] + totals[at];
            links[at].1 = std::mem::replace(&mut links[parent].0, at as u32);
        }
        Self {
            nodes,
            totals,
            links,
        }
    }

    /// The tree whose keys are the numbers of functions.
    pub fn by_function(profile: &Profile) -> Result<Self, TooManyStacks> {
        Self::new(profile, |frame| Some(frame.function))
    }

    pub(crate) fn key(&self, node: u32) -> u32 {
        self.nodes[node as usize].key
    }

    pub(crate) fn children(&self, node: u32) -> impl Iterator<Item = u32> {
        let next = |&child: &u32| Some(self.links[child as usize].1);
        std::iter::successors(Some(self.links[node as usize].0), next)
            .take_while(|&child| child != ROOT)
    }

    pub(crate) fn total(&self, node: u32) -> Amount {
        self.totals[node as usize]
    }

    pub(crate) fn counts(&self, node: u32) -> Counts {
        let below: Amount = self.children(node).map(|child| self.total(child)).sum();
        Counts {
            own: self.total(node) - below,
            total: self.total(node),
        }
    }

    /// The counts of each key.
    pub fn flat(&self) -> FxHashMap<u32, Counts> {
        self.tally(|_, key| Some(key))
    }

    /// The counts of `callee` under each key that calls it.
    pub fn callers(&self, callee: u32) -> FxHashMap<u32, Counts> {
        self.tally(|parent, key| parent.filter(|_| key == callee))
    }

    /// The counts of each key that `caller` calls, when called from there.
    pub fn callees(&self, caller: u32) -> FxHashMap<u32, Counts> {
        self.tally(|parent, key| (parent == Some(caller)).then_some(key))
    }

    /// Adds each node's counts to the group that its parent's key and its own put it in.
    fn tally(&self, group: impl Fn(Option<u32>, u32) -> Option<u32>) -> FxHashMap<u32, Counts> {
        enum Visit {
            Enter(u32),
            Leave(u32),
        }
        let mut groups: FxHashMap<u32, (Counts, u32)> = FxHashMap::default();
        let mut steps: Vec<_> = self.children(ROOT).map(Visit::Enter).collect();
        while let Some(step) = steps.pop() {
            match step {
                Visit::Leave(group) => groups.entry(group).or_default().1 -= 1,
                Visit::Enter(node) => {
                    let TrieNode { parent, key } = self.nodes[node as usize];
                    if let Some(group) = group((parent != ROOT).then(|| self.key(parent)), key) {
                        let (counts, (sum, open)) =
                            (self.counts(node), groups.entry(group).or_default());
                        sum.own += counts.own;
                        if *open == 0 {
                            sum.total += counts.total;
                        }
                        *open += 1;
                        steps.push(Visit::Leave(group));
                    }
                    steps.extend(self.children(node).map(Visit::Enter));
                }
            }
        }
        FxHashMap::from_iter(groups.into_iter().map(|(group, it)| (group, it.0)))
    }
}

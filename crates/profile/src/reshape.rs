//! Changing which frames the stacks have, for every report and export alike.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_capture::Subject;
use unspool_symbolize::SourceFrame;

use crate::profile::CodeTable;
use crate::trie::{ROOT, Trie, TrieNode, path};
use crate::{Profile, TooManyStacks};

/// A trace has a stack for every depth, so spelling them out takes the square of its depth. They are
/// folded past `KEPT_DEPTH` if they have more than `MAX_DEEP_FRAMES` there.
const KEPT_DEPTH: usize = 1000;
const MAX_DEEP_FRAMES: usize = 10_000_000;
/// Nodes that a tree which is being built anew gives back to the system at a time.
const RELEASED_AT_ONCE: usize = 1 << 19;

/// A tree that is being built anew.
pub(crate) struct Rebuilt<'a> {
    pub trie: Trie,
    pub code: &'a mut CodeTable,
    /// The sites that have only some of another's frames.
    parts: FxHashMap<(u32, Range<u32>), u32>,
}

impl Rebuilt<'_> {
    /// Nothing for a program's label.
    pub fn frames(&self, node: u32) -> &[SourceFrame] {
        match self.trie.nodes()[node as usize] {
            TrieNode { parent: ROOT, .. } => &[],
            TrieNode { key, .. } => self.code.names.at(key),
        }
    }

    pub fn child(
        &mut self,
        parent: u32,
        site: u32,
        frames: Range<u32>,
    ) -> Result<u32, TooManyStacks> {
        let code = &mut *self.code;
        let key = match frames.len() {
            0 => return Ok(parent),
            len if len == code.names.at(site).len() => site,
            _ => *self.parts.entry((site, frames.clone())).or_insert_with(|| {
                code.sites.push(code.sites[site as usize]);
                code.names.add_part_of(site, frames)
            }),
        };
        self.trie.child(parent, key)
    }
}

impl Profile {
    /// The nodes of the sites whose frames pass a test.
    pub(crate) fn nodes_at(
        &self,
        passes: impl Fn(&[SourceFrame]) -> bool,
    ) -> impl Iterator<Item = (u32, TrieNode)> {
        let sites = 0..self.code.sites.len() as u32;
        let passing = Vec::from_iter(sites.map(|it| passes(self.names().at(it))));
        let nodes = (0..).zip(self.stacks.iter().copied());
        nodes.filter(move |(_, it)| it.parent != ROOT && passing[it.key as usize])
    }

    /// For each node, whether it is among these.
    pub(crate) fn marked(&self, nodes: impl IntoIterator<Item = u32>) -> Vec<bool> {
        let mut marks = vec![false; self.stacks.len()];
        nodes.into_iter().for_each(|it| marks[it as usize] = true);
        marks
    }

    /// `place` gives the new node for a site that follows a new node. It is asked only below the
    /// nodes that are `marked`, and must stay below those. The rest is copied, which is far quicker.
    pub(crate) fn reshape(
        &mut self,
        mut marked: Vec<bool>,
        mut place: impl FnMut(&mut Rebuilt<'_>, u32, u32) -> Result<u32, TooManyStacks>,
    ) -> Result<(), TooManyStacks> {
        if !marked.contains(&true) {
            return Ok(());
        }
        let mut new = Rebuilt {
            trie: Trie::default(),
            code: Arc::make_mut(&mut self.code),
            parts: FxHashMap::default(),
        };
        // The old tree is used up from its end, so that the two are never in memory at once.
        let (old, mut moved) = (&mut self.stacks, vec![ROOT]);
        old[1..].reverse();
        while old.len() > 1
            && let Some(TrieNode { parent, key }) = old.pop()
        {
            let (caller, is_below) = (moved[parent as usize], marked[parent as usize]);
            marked[moved.len()] |= is_below;
            moved.push(match is_below && parent != ROOT {
                true => place(&mut new, caller, key)?,
                false => new.trie.append(caller, key)?,
            });
            if old.len().is_multiple_of(RELEASED_AT_ONCE) {
                old.shrink_to_fit();
            }
        }
        self.stacks = new.trie.into_nodes();
        self.move_samples(moved);
        self.drop_unsampled();
        Ok(())
    }

    /// Gives each sample the node that its own has become.
    pub(crate) fn move_samples(&mut self, moved: Vec<u32>) {
        (self.samples.iter_mut()).for_each(|it| it.stack = moved[it.stack as usize]);
    }

    pub(crate) fn drop_unsampled(&mut self) {
        let mut is_sampled = self.marked(self.samples.iter().map(|it| it.stack));
        for (at, node) in self.stacks.iter().enumerate().rev() {
            is_sampled[node.parent as usize] |= is_sampled[at];
        }
        let (mut moved, mut kept) = (vec![ROOT; self.stacks.len()], 1);
        for at in (1..self.stacks.len()).filter(|&at| is_sampled[at]) {
            let TrieNode { parent, key } = self.stacks[at];
            let parent = moved[parent as usize];
            self.stacks[kept] = TrieNode { parent, key };
            moved[at] = kept as u32;
            kept += 1;
        }
        self.stacks.truncate(kept);
        self.move_samples(moved);
    }

    /// A function's call of a part of itself, such as `f.part.0`, is no call of the source.
    pub(crate) fn join_parts(&mut self) -> Result<(), TooManyStacks> {
        let is_own_part = |caller: &[SourceFrame], callee: &[SourceFrame]| {
            let pair = callee.first().filter(|it| it.is_part).zip(caller.last());
            pair.is_some_and(|(callee, caller)| {
                callee.function == caller.function && !caller.is_part
            })
        };
        let parts = self.nodes_at(|frames| frames.first().is_some_and(|it| it.is_part));
        let own = parts.filter(|&(at, it)| is_own_part(self.frames(it.parent), self.frames(at)));
        let marked = self.marked(own.map(|(_, it)| self.stacks[it.parent as usize].parent));
        self.reshape(marked, |new, mut caller, site| {
            if is_own_part(new.frames(caller), new.code.names.at(site)) {
                let TrieNode { parent, key } = new.trie.nodes()[caller as usize];
                caller = new.child(parent, key, 0..new.frames(caller).len() as u32 - 1)?;
            }
            new.trie.child(caller, site)
        })
    }

    /// Takes a stack back to the frame that a function already has, unless that would drop another
    /// function from it. So every call that is left was made, and no function's share changes.
    pub fn fold_recursion(&mut self) -> Result<(), TooManyStacks> {
        self.fold_past(0)
    }

    /// Makes a trace fit for a format that spells out each stack. Gives the depth past which its
    /// recursions are folded, if that was needed.
    pub fn fold_if_too_deep(&mut self) -> Result<Option<usize>, TooManyStacks> {
        if self.summary.subject() != Subject::Calls {
            return Ok(None);
        }
        let mut depths = vec![0_usize; self.stacks.len()];
        for (at, node) in self.stacks.iter().enumerate().skip(1) {
            depths[at] = depths[node.parent as usize] + 1;
        }
        let deep_frames: usize = depths.iter().map(|it| it.saturating_sub(KEPT_DEPTH)).sum();
        (deep_frames > MAX_DEEP_FRAMES)
            .then(|| self.fold_past(KEPT_DEPTH).map(|()| KEPT_DEPTH))
            .transpose()
    }

    fn fold_past(&mut self, kept_depth: usize) -> Result<(), TooManyStacks> {
        // Of each new node: its depth, and whether it must stay, as a function's outermost frame must.
        let mut facts = Vec::<(usize, bool)>::new();
        // Past a recursion, the same step comes again and again, and each searches the whole stack.
        let mut steps = FxHashMap::default();
        self.reshape(self.marked([ROOT]), |new, from, site| {
            if let Some(&known) = steps.get(&(from, site)) {
                return Ok(known);
            }
            let mut caller = from;
            for index in 0..new.code.names.at(site).len() as u32 {
                facts.resize(new.trie.nodes().len(), (0, false));
                let function = new.code.names.at(site)[index as usize].function;
                let (mut may_go_back, mut earlier) = (true, None);
                let is_deep = facts[caller as usize].0 >= kept_depth;
                for node in path(new.trie.nodes(), caller).take_while(|_| is_deep) {
                    if new.frames(node).iter().any(|it| it.function == function) {
                        earlier = Some(node);
                        break;
                    }
                    may_go_back &= !facts[node as usize].1;
                }
                let parent = earlier
                    .filter(|_| may_go_back)
                    .map_or(caller, |it| new.trie.nodes()[it as usize].parent);
                caller = new.child(parent, site, index..index + 1)?;
                let stays = earlier.is_none_or(|it| may_go_back && facts[it as usize].1);
                facts.resize(new.trie.nodes().len(), (0, false));
                facts[caller as usize] = (facts[parent as usize].0 + 1, stays);
            }
            steps.insert((from, site), caller);
            Ok(caller)
        })
    }
}

//! A tree's heavy branches as rows, from callers down or from callees up.

use std::cmp::Reverse;

use crate::trie::ROOT;
use crate::{Amount, CallTree, Counts};

/// One row of an outline. Its children follow it, the heaviest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutlineRow {
    /// The key in the tree.
    pub key: u32,
    /// From 0.
    pub depth: usize,
    /// Bottom-up, only the rows at depth 0 have samples of their own.
    pub counts: Counts,
    /// Whether it is the first of its parent's rows.
    pub is_first: bool,
    /// Whether it is the last of them.
    pub is_last: bool,
    /// Whether it has children that are left out for want of levels or rows.
    pub is_cut: bool,
}

/// What to leave out of an outline.
#[derive(Clone, Copy, Debug)]
pub struct Pruning {
    /// The least weight of a row.
    pub least: u64,
    /// The most levels.
    pub levels: usize,
    /// The most rows. The heaviest are kept.
    pub rows: usize,
}

/// Rows, depth first.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// Those that are kept.
    pub rows: Vec<OutlineRow>,
    /// How many are past the limit on rows.
    pub left_out: usize,
}

/// A row stands for some nodes, each with the samples that it brings.
type RowNodes = Vec<(u32, Counts)>;

impl CallTree {
    /// The outermost calls of a function, so that a recursive one counts once.
    fn calls_of(&self, key: u32) -> RowNodes {
        let (mut is_inside, mut calls) = (vec![false; self.nodes.len()], Vec::new());
        for (at, node) in (0..).zip(&self.nodes).skip(1) {
            let was_inside = is_inside[node.parent as usize];
            is_inside[at as usize] = was_inside || node.key == key;
            calls.extend((!was_inside && node.key == key).then(|| (at, self.counts(at))));
        }
        calls
    }

    /// Callers before their callees, from the roots or from one key.
    pub fn top_down(&self, from: Option<u32>, pruning: Pruning) -> Outline {
        let children = |node| self.children(node).map(|child| (child, self.counts(child)));
        let first = from.map_or_else(|| children(ROOT).collect(), |key| self.calls_of(key));
        self.outline(first, pruning, |group| {
            group.iter().flat_map(|it| children(it.0)).collect()
        })
    }

    /// Callees before their callers, from the innermost frames or from one key.
    ///
    /// The whole inverted tree can be far larger than this one, so only these rows are built.
    pub fn bottom_up(&self, from: Option<u32>, pruning: Pruning) -> Outline {
        let leaves = (1..self.nodes.len() as u32).map(|node| (node, self.counts(node).own));
        let leaves = leaves
            .filter(|(_, own)| own.samples > 0)
            .map(|(node, own)| (node, Counts { own, total: own }));
        let first = from.map_or_else(|| leaves.collect(), |key| self.calls_of(key));
        let mut outline = self.outline(first, pruning, |group| {
            let own = Amount::default();
            let callers = group.iter().map(|&(node, counts)| {
                (self.nodes[node as usize].parent, Counts { own, ..counts })
            });
            callers.filter(|it| it.0 != ROOT).collect()
        });
        if let Some((key, root)) = from.zip(outline.rows.first_mut()) {
            root.counts = self.flat()[&key];
        }
        outline
    }

    /// The nodes by key, the heaviest last.
    fn heavy_groups(&self, mut nodes: RowNodes, least: u64) -> Vec<(Counts, RowNodes)> {
        nodes.sort_unstable_by_key(|&(node, _)| Reverse(self.key(node)));
        let groups = nodes.chunk_by(|a, b| self.key(a.0) == self.key(b.0));
        let mut groups = Vec::from_iter(groups.filter_map(|same| {
            let counts @ Counts { total, .. } = same.iter().map(|it| it.1).sum();
            (total.samples > 0 && total.weight >= least).then(|| (counts, same.to_vec()))
        }));
        groups.sort_by_key(|(counts, _)| counts.total);
        groups
    }

    /// Walks depth first, without recursion: stacks can be thousands of frames deep.
    fn outline(
        &self,
        first: RowNodes,
        pruning: Pruning,
        next: impl Fn(&RowNodes) -> RowNodes,
    ) -> Outline {
        let first = self.heavy_groups(first, pruning.least).into_iter();
        let mut pending = Vec::from_iter(first.map(|it| (0, it)));
        let mut rows = Vec::new();
        while let Some((depth, (counts, group))) = pending.pop() {
            let children = self.heavy_groups(next(&group), pruning.least);
            let is_cut = depth + 1 >= pruning.levels && !children.is_empty();
            rows.push(OutlineRow {
                key: self.key(group[0].0),
                depth,
                counts,
                is_first: false,
                is_last: false,
                is_cut,
            });
            if !is_cut {
                pending.extend(children.into_iter().map(|it| (depth + 1, it)));
            }
        }
        let left_out = rows.len().saturating_sub(pruning.rows);
        let mut rows = keep_heaviest(rows, pruning.rows);
        mark_ends(&mut rows);
        Outline { rows, left_out }
    }
}

/// No row outweighs its parent, so those that are kept still make a tree.
fn keep_heaviest(mut rows: Vec<OutlineRow>, count: usize) -> Vec<OutlineRow> {
    let mut order: Vec<_> = (0..rows.len()).collect();
    order.sort_by_key(|&at| Reverse(rows[at].counts.total));
    let mut is_kept = vec![false; rows.len()];
    order.iter().take(count).for_each(|&at| is_kept[at] = true);
    let mut ancestors: Vec<usize> = Vec::new();
    for at in 0..rows.len() {
        ancestors.truncate(rows[at].depth);
        if let Some(&parent) = ancestors.last() {
            rows[parent].is_cut |= !is_kept[at];
        }
        ancestors.push(at);
    }
    let kept = rows.into_iter().zip(is_kept).filter(|it| it.1);
    kept.map(|it| it.0).collect()
}

fn mark_ends(rows: &mut [OutlineRow]) {
    // The latest row at each depth, under the present ancestors.
    let mut latest: Vec<usize> = Vec::new();
    for at in 0..rows.len() {
        let sibling = latest.get(rows[at].depth).copied();
        (rows[at].is_first, rows[at].is_last) = (sibling.is_none(), true);
        sibling.into_iter().for_each(|it| rows[it].is_last = false);
        latest.truncate(rows[at].depth);
        latest.push(at);
    }
}

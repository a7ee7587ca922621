//! A tree's heavy branches as rows, from the roots down or from the leaves up.

use std::cmp::Reverse;

use crate::trie::ROOT;
use crate::{Amount, CallTree, Counts};

/// One row of an outline. Its children follow it, the heaviest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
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
}

impl CallTree {
    /// Callers before their callees, `levels` deep, in rows that weigh `least` or more.
    pub fn top_down(&self, least: u64, levels: usize) -> Vec<Row> {
        outline(ROOT, least, levels, |node, _| {
            self.children(node)
                .map(|child| (self.key(child), self.counts(child), child))
                .collect()
        })
    }

    /// Innermost frames before their callers, `levels` deep, in rows that weigh `least` or more.
    ///
    /// The whole inverted tree can be far larger than this one, so only these rows are built.
    pub fn bottom_up(&self, least: u64, levels: usize) -> Vec<Row> {
        let leaves = (1..self.nodes.len() as u32).map(|node| (node, self.counts(node).own));
        let leaves: Vec<_> = leaves.filter(|&(_, own)| own.samples > 0).collect();
        // A row stands for some nodes, each with the samples that came up through it.
        outline(leaves, least, levels, |mut nodes, depth| {
            nodes.sort_unstable_by_key(|&(node, _)| self.key(node));
            let groups = nodes
                .chunk_by(|a, b| self.key(a.0) == self.key(b.0))
                .map(|same| {
                    let total = same.iter().map(|&(_, samples)| samples).sum();
                    let parents = same
                        .iter()
                        .map(|&(node, samples)| (self.nodes[node as usize].parent, samples));
                    let counts = Counts {
                        own: if depth == 0 { total } else { Amount::default() },
                        total,
                    };
                    (
                        self.key(same[0].0),
                        counts,
                        parents.filter(|&(node, _)| node != ROOT).collect(),
                    )
                });
            groups.collect()
        })
    }
}

/// Walks depth first, without recursion: stacks can be thousands of frames deep.
fn outline<T>(
    root: T,
    least: u64,
    levels: usize,
    expand: impl Fn(T, usize) -> Vec<(u32, Counts, T)>,
) -> Vec<Row> {
    let (mut rows, mut pending) = (Vec::new(), Vec::new());
    let mut next = Some((root, 0));
    while let Some((state, depth)) = next {
        let mut children = if depth < levels {
            expand(state, depth)
        } else {
            Vec::new()
        };
        children.retain(|(_, counts, _)| counts.total.samples > 0 && counts.total.weight >= least);
        children.sort_by_key(|(_, counts, _)| Reverse(counts.total));
        let count = children.len();
        pending.extend(
            children
                .into_iter()
                .enumerate()
                .rev()
                .map(|(at, (key, counts, state))| {
                    (
                        Row {
                            key,
                            depth,
                            counts,
                            is_first: at == 0,
                            is_last: at + 1 == count,
                        },
                        state,
                    )
                }),
        );
        next = pending.pop().map(|(row, state)| {
            rows.push(row);
            (state, row.depth + 1)
        });
    }
    rows
}

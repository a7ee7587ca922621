//! Stacks that share their outer frames, in eight bytes a distinct frame.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

/// The node above all stacks. Every other node comes after its parent.
pub const ROOT: u32 = 0;

/// The most nodes in a tree: about 10 GiB of memory, and tens of millions of samples.
const MAX_NODES: usize = 1 << 28;

/// Samples may have few distinct stacks, so room is made for no more than these at first.
const MAX_EXPECTED: usize = 1 << 20;

/// The capture's stacks do not fit in one tree.
#[derive(Debug, thiserror::Error)]
#[error("it has over {MAX_NODES} distinct frames; record for less time, or with a lower -F")]
pub struct TooManyStacks;

impl From<TooManyStacks> for std::io::Error {
    fn from(error: TooManyStacks) -> Self {
        Self::other(error)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct TrieNode {
    pub parent: u32,
    pub key: u32,
}

pub struct Trie {
    nodes: Vec<TrieNode>,
    /// Most nodes come right after their parent. Only the others are in here.
    index: HashTable<u32>,
}

impl Default for Trie {
    fn default() -> Self {
        Self {
            nodes: vec![TrieNode::default()],
            index: HashTable::new(),
        }
    }
}

impl Trie {
    /// One that has room for about so many stacks.
    pub fn for_stacks(count: usize) -> Self {
        let index = HashTable::with_capacity(count.min(MAX_EXPECTED));
        Self {
            index,
            ..Self::default()
        }
    }

    /// Adds a child that is known to be new, and that [`Self::child`] will not be asked for.
    pub fn append(&mut self, parent: u32, key: u32) -> Result<u32, TooManyStacks> {
        let new = self.nodes.len();
        self.nodes.push(TrieNode { parent, key });
        (new < MAX_NODES).then_some(new as u32).ok_or(TooManyStacks)
    }

    pub fn child(&mut self, parent: u32, key: u32) -> Result<u32, TooManyStacks> {
        let (node, nodes) = (TrieNode { parent, key }, &mut self.nodes);
        let (next, new) = (parent + 1, nodes.len() as u32);
        if nodes.get(next as usize) == Some(&node) {
            return Ok(next);
        }
        if nodes.len() >= MAX_NODES {
            return Err(TooManyStacks);
        }
        if next != new {
            let hash = |node: TrieNode| FxBuildHasher.hash_one(node);
            let entry = self.index.entry(
                hash(node),
                |&at| nodes[at as usize] == node,
                |&at| hash(nodes[at as usize]),
            );
            let known = *entry.or_insert(new).get();
            if known != new {
                return Ok(known);
            }
        }
        nodes.push(node);
        Ok(new)
    }

    pub fn nodes(&self) -> &[TrieNode] {
        &self.nodes
    }

    pub fn into_nodes(self) -> Vec<TrieNode> {
        self.nodes
    }
}

/// A node and its ancestors, without the root.
pub fn path(nodes: &[TrieNode], node: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(node), |&node| Some(nodes[node as usize].parent))
        .take_while(|&node| node != ROOT)
}

/// Gives each node a new key, and merges the siblings that then have the same. Returns the new tree, and
/// the node that each old one has become.
pub fn regroup(
    nodes: &[TrieNode],
    key: impl Fn(u32) -> u32,
) -> Result<(Vec<TrieNode>, Vec<u32>), TooManyStacks> {
    let (mut trie, mut moved) = (Trie::default(), vec![ROOT; nodes.len()]);
    for (at, node) in nodes.iter().enumerate().skip(1) {
        moved[at] = trie.child(moved[node.parent as usize], key(node.key))?;
    }
    Ok((trie.into_nodes(), moved))
}

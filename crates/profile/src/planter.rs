//! Putting stacks into a tree. That, and finding their sites, both mostly wait for memory, so it can
//! be done on a thread of its own.

use std::sync::mpsc::sync_channel;

use rustc_hash::FxHashMap;

use crate::TooManyStacks;
use crate::trie::{ROOT, Trie, TrieNode};

/// The stacks that are handed over at once, and the most such batches that wait.
const BATCH: usize = 2048;
const QUEUE: usize = 8;

/// A stack that has the first `kept` keys of its CPU's last, and then `added` others.
#[derive(Clone, Copy)]
pub struct Shoot {
    pub cpu: i16,
    pub kept: usize,
    pub added: usize,
}

#[derive(Default)]
pub struct Planter {
    pub trie: Trie,
    /// The nodes of each CPU's last stack.
    last: FxHashMap<i16, Vec<u32>>,
}

#[derive(Default)]
pub struct Batch {
    pub shoots: Vec<Shoot>,
    pub keys: Vec<u32>,
}

impl Planter {
    /// Gives the stack's node.
    pub fn add(&mut self, shoot: Shoot, keys: &[u32]) -> Result<u32, TooManyStacks> {
        let path = self.last.entry(shoot.cpu).or_default();
        path.truncate(shoot.kept);
        let mut node = path.last().copied().unwrap_or(ROOT);
        for &key in keys {
            node = self.trie.child(node, key)?;
            path.push(node);
        }
        Ok(node)
    }

    /// Gives the tree of about `count` stacks, and the node of each. `fill` adds the next to a
    /// batch, and is called until there is none.
    pub fn plant_all(
        count: usize,
        mut fill: impl FnMut(&mut Batch) -> Option<()>,
    ) -> Result<(Vec<TrieNode>, Vec<u32>), TooManyStacks> {
        let mut batches = std::iter::from_fn(|| {
            let mut batch = Batch::default();
            while batch.shoots.len() < BATCH && fill(&mut batch).is_some() {}
            (!batch.shoots.is_empty()).then_some(batch)
        });
        // A single batch is not worth a thread.
        if count <= BATCH {
            return grow(count, batches);
        }
        std::thread::scope(|scope| {
            let (sender, queue) = sync_channel(QUEUE);
            let thread = scope.spawn(move || grow(count, queue.into_iter()));
            // If the other side has gone, it has an error to give.
            let _ = batches.try_for_each(move |batch| sender.send(batch));
            (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

fn grow(
    count: usize,
    batches: impl Iterator<Item = Batch>,
) -> Result<(Vec<TrieNode>, Vec<u32>), TooManyStacks> {
    let (mut planter, mut tips) = (Planter::default(), Vec::new());
    planter.trie = Trie::for_stacks(count);
    for batch in batches {
        let mut keys = &batch.keys[..];
        for shoot in batch.shoots {
            tips.push(planter.add(shoot, &keys[..shoot.added])?);
            keys = &keys[shoot.added..];
        }
    }
    Ok((planter.trie.into_nodes(), tips))
}

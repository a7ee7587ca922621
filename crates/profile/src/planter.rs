//! Putting stacks into a tree on a thread of its own. That, and finding their sites, both mostly wait for memory.

use std::sync::mpsc::sync_channel;

use rustc_hash::FxHashMap;

use crate::TooManyStacks;
use crate::trie::{ROOT, Trie, TrieNode};

/// The stacks that are handed over at once, and the most such batches that wait.
const BATCH: usize = 2048;
const QUEUE: usize = 8;

#[derive(Default)]
struct Batch {
    /// A CPU, how many keys of its last stack stay, and how many follow them.
    stacks: Vec<(i16, usize, usize)>,
    keys: Vec<u32>,
}

pub struct Planter<'a> {
    batch: Batch,
    take: &'a mut dyn FnMut(Batch),
}

impl Planter<'_> {
    /// Gives the tree of all stacks that `fill` adds, and the node of each.
    pub fn with(
        fill: impl FnOnce(&mut Planter),
    ) -> Result<(Vec<TrieNode>, Vec<u32>), TooManyStacks> {
        std::thread::scope(|scope| {
            let mut grower = None;
            let mut take = |batch| {
                let (sender, _) = grower.get_or_insert_with(|| {
                    let (sender, batches) = sync_channel(QUEUE);
                    (sender, scope.spawn(move || grow(batches.into_iter())))
                });
                // If the other side has gone, it has an error to give.
                let _ = sender.send(batch);
            };
            let mut planter = Planter {
                batch: Batch::default(),
                take: &mut take,
            };
            fill(&mut planter);
            let last = planter.batch;
            // A single batch is not worth a thread.
            let Some((sender, thread)) = grower else {
                return grow([last].into_iter());
            };
            let _ = sender.send(last);
            drop(sender);
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Adds the stack that has the first `kept` keys of a CPU's last, and then `keys`.
    pub fn add(&mut self, cpu: i16, kept: usize, keys: impl Iterator<Item = u32>) {
        let before = self.batch.keys.len();
        self.batch.keys.extend(keys);
        self.batch
            .stacks
            .push((cpu, kept, self.batch.keys.len() - before));
        if self.batch.stacks.len() == BATCH {
            (self.take)(std::mem::take(&mut self.batch));
        }
    }
}

fn grow(batches: impl Iterator<Item = Batch>) -> Result<(Vec<TrieNode>, Vec<u32>), TooManyStacks> {
    let (mut trie, mut tips, mut last) = (
        Trie::default(),
        Vec::new(),
        FxHashMap::<i16, Vec<u32>>::default(),
    );
    for batch in batches {
        let mut keys = batch.keys.into_iter();
        for (cpu, kept, added) in batch.stacks {
            let path = last.entry(cpu).or_default();
            path.truncate(kept);
            let mut node = path.last().copied().unwrap_or(ROOT);
            for key in keys.by_ref().take(added) {
                node = trie.child(node, key)?;
                path.push(node);
            }
            tips.push(node);
        }
    }
    Ok((trie.into_nodes(), tips))
}

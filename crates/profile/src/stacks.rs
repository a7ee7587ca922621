//! A profile's distinct stacks, for whoever writes them in a format of their own.

use unspool_symbolize::SourceFrame;

use crate::trie::{ROOT, TrieNode, path};
use crate::{Amount, Profile};

/// The samples of one thread with one stack.
#[derive(Clone, Copy, Debug)]
pub struct DistinctStack {
    /// An index into the threads.
    pub thread: u32,
    /// The same for all with these locations.
    pub id: u32,
    /// What they weigh.
    pub amount: Amount,
}

/// A place in a stack.
#[derive(Clone, Copy, Debug)]
pub struct Location<'a> {
    /// The same wherever it occurs.
    pub id: u32,
    /// The path and the build id of its file.
    pub file: Option<(&'a str, &'a str)>,
    /// Its offset there; else 0.
    pub offset: u64,
    /// Outermost first.
    pub frames: &'a [SourceFrame],
}

impl Profile {
    /// Each thread's distinct stacks.
    pub fn distinct_stacks(&self) -> Vec<DistinctStack> {
        let all = self.samples.iter();
        let mut samples = Vec::from_iter(all.map(|it| ((it.thread, it.stack), it.amount())));
        samples.sort_unstable_by_key(|it| it.0);
        let stack = |same: &[((u32, u32), Amount)]| DistinctStack {
            thread: same[0].0.0,
            id: same[0].0.1,
            amount: same.iter().map(|it| it.1).sum(),
        };
        samples.chunk_by(|a, b| a.0 == b.0).map(stack).collect()
    }

    /// Innermost first. A stack that is cut off ends with a label that says why.
    pub fn locations(&self, stack: DistinctStack) -> impl Iterator<Item = Location<'_>> {
        path(&self.stacks, stack.id).filter_map(|node| {
            let (TrieNode { parent, key }, frames) =
                (self.stacks[node as usize], self.frames(node));
            if parent == ROOT {
                let reason = self.cut_off_reason(key)?;
                return Some(Location {
                    id: !key,
                    file: None,
                    offset: 0,
                    frames: std::slice::from_ref(reason),
                });
            }
            let site = self.code.sites[key as usize];
            let file = site.library.map(|it| &self.code.libraries[it as usize]);
            let file = file.map(|it| (&it.path[..], &it.build_id[..]));
            Some(Location {
                id: key,
                file,
                offset: file.map_or(0, |_| site.offset),
                frames,
            })
        })
    }
}

//! Who holds CPython's global interpreter lock, and who waits for it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::Profile;
use crate::sample::Gil;
use crate::trie::TrieNode;

/// One thread's nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct GilUse {
    /// An index into [`Profile::threads`].
    pub thread: u32,
    /// With the lock, also while it slept.
    pub held: u64,
    /// Waiting for it.
    pub awaited: u64,
}

impl Profile {
    /// It must come before a view has hidden the interpreter's frames.
    pub(crate) fn mark_waits_for_gil(&mut self) {
        let is_used = || self.samples.iter().any(|it| it.gil == Gil::Held);
        if !self.summary.account.is_wall() || !is_used() {
            return;
        }
        let owners = self.owners();
        let mut awaits = vec![false; self.stacks.len()];
        for (node, &TrieNode { parent, .. }) in (0..).zip(&self.stacks).skip(1) {
            let is_call = || {
                let caller = self.function(self.frames(parent).last()?.function);
                let callee = self.function(self.frames(node).first()?.function);
                Some(
                    owners
                        .get(&caller.library)?
                        .takes_gil(caller.plain_name(), callee.plain_name()),
                )
            };
            let is_frame = parent != crate::trie::ROOT;
            awaits[node as usize] = awaits[parent as usize] || is_frame && is_call() == Some(true);
        }
        let waits = self
            .samples
            .iter_mut()
            .filter(|it| it.is_wait() && awaits[it.stack as usize]);
        waits.for_each(|it| it.gil = Gil::Awaited);
    }

    /// The threads that have held it or waited for it, each under its last name, the longest holder first.
    pub fn gil(&self) -> Vec<GilUse> {
        let mut all = FxHashMap::<_, GilUse>::default();
        for sample in self.samples.iter().filter(|it| it.gil != Gil::None) {
            let thread = &self.threads[sample.thread as usize];
            let sum = all.entry((thread.process_id, thread.tid)).or_default();
            sum.thread = sum.thread.max(sample.thread);
            let time = if sample.gil == Gil::Held {
                &mut sum.held
            } else {
                &mut sum.awaited
            };
            *time = time.saturating_add(sample.weight);
        }
        let mut all = Vec::from_iter(all.into_values());
        all.sort_by_key(|it| (Reverse(it.held), it.thread));
        all
    }
}

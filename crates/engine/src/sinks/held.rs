//! Stacks that have been unwound before it is known what they stand for.

use rustc_hash::FxHashMap;
use unspool_capture::StackEnd;

use super::sampled::Sampled;

/// With more threads, all are forgotten.
const MAX_THREADS: usize = 1 << 13;

/// Each thread's last, with its key until it is taken.
#[derive(Default)]
pub(crate) struct HeldStacks(FxHashMap<i32, (Option<u64>, StackEnd, Vec<u64>)>);

impl HeldStacks {
    pub(super) fn hold(&mut self, key: u64, sample: &Sampled<'_>) {
        if self.0.len() >= MAX_THREADS {
            self.0.clear();
        }
        let held = self.0.entry(sample.tid).or_default();
        (held.0, held.1) = (Some(key), sample.end);
        held.2.clear();
        held.2.extend_from_slice(sample.stack);
    }

    /// Exchanges it for `frames`, whose room is used again.
    #[inline]
    pub fn take(&mut self, tid: i32, key: u64, frames: &mut Vec<u64>) -> Option<StackEnd> {
        let held = self.0.get_mut(&tid)?;
        held.0.take().filter(|&it| it == key)?;
        std::mem::swap(&mut held.2, frames);
        Some(held.1)
    }
}

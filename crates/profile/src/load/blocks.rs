//! Allocations as samples, each with the time at which its block ended.

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_capture::{Allocation, BlockTraits, Body, Capture, Stamp, Survivor, metadata_id};

use super::Loader;
use crate::TooManyStacks;
use crate::heap::peak_time;
use crate::planter::Planter;
use crate::sample::StackSample;
use crate::trie::TrieNode;

/// The fewest blocks that come between two rounds of adding up.
const ROUND: usize = if cfg!(test) { 16 } else { 1 << 18 };

/// The samples of one program's live blocks, by address.
pub(super) type LiveBlocks = FxHashMap<u64, usize>;
pub(super) type SeenSurvivor<'a> = (Stamp, Allocation<'a>, Survivor);

#[derive(Default)]
pub(super) struct BlockTree {
    planter: Planter,
    keys: Vec<u32>,
}

impl Loader<'_> {
    /// Gives the tree of stacks. If it `may_sum`, blocks that have ended and cannot be at the peak are
    /// added up by stack. That takes frames roughly in order of time, and gives nothing if they are not.
    ///
    /// What a child inherits stays its parent's, so the child's free of it means nothing.
    pub(super) fn add_blocks(
        &mut self,
        capture: &Capture,
        may_sum: bool,
    ) -> Result<Option<Vec<TrieNode>>, TooManyStacks> {
        let (mut tree, mut heaps) = (
            BlockTree::default(),
            FxHashMap::<i32, LiveBlocks>::default(),
        );
        // The sample of each thread's last free.
        let mut last_frees = FxHashMap::<i32, Option<usize>>::default();
        let mut survivors = FxHashMap::<i32, Vec<SeenSurvivor<'_>>>::default();
        // What was live before `settled` must not change any more.
        let (mut settled, mut next_round) = (0, if may_sum { ROUND } else { usize::MAX });
        for frame in capture.frames() {
            if self.samples.len() >= next_round {
                settled = self.samples[next_round - ROUND / 4].time.max(settled);
                let live = heaps.values_mut().flat_map(|it| it.values_mut());
                let in_use = live.chain(last_frees.values_mut().flatten()).collect();
                sum_up(&mut self.samples, settled, in_use);
                next_round = self.samples.len() + ROUND.max(self.samples.len() / 2);
            }
            let (pid, time) = (frame.stamp.pid, self.since_start(frame.stamp));
            let end = |sample: &mut StackSample, is_live| {
                (sample.until, sample.is_live) = (time.max(sample.time.saturating_add(1)), is_live);
                sample.is_brief = !is_live && sample.until - sample.time < BlockTraits::BRIEF;
            };
            let ended = match frame.body {
                Body::Allocation(it) if time < settled || may_sum && it.survivor.is_some() => {
                    return Ok(None);
                }
                Body::Allocation(it) => {
                    let heap = heaps.entry(pid).or_default();
                    if let Some(block) = it.survivor {
                        let of_process = survivors.entry(pid).or_default();
                        of_process.push((frame.stamp, it, block));
                    } else if it.undoes_free {
                        if let Some(at) = last_frees.remove(&it.tid).flatten() {
                            if self.samples[at].until < settled {
                                return Ok(None);
                            }
                            (self.samples[at].until, self.samples[at].is_live) = (u64::MAX, true);
                            self.samples[at].is_brief = false;
                            heap.insert(it.address, at);
                        }
                    } else if it.count == 0 {
                        let freed = heap.remove(&it.address);
                        freed.inspect(|&at| end(&mut self.samples[at], false));
                        last_frees.insert(it.tid, freed);
                    } else if let Some(at) = self.add_block(frame.stamp, &it, &mut tree)? {
                        if it.traits.is_sum {
                            // Nothing says when its blocks were live.
                            let sum = &mut self.samples[at];
                            (sum.until, sum.is_live, sum.is_brief) =
                                (sum.time, false, it.traits.is_brief);
                            continue;
                        }
                        // A block that is still at this address was freed unseen.
                        let before = heap.insert(it.address, at);
                        before.inspect(|&at| end(&mut self.samples[at], false));
                    }
                    continue;
                }
                Body::Exit => pid,
                Body::Metadata(it) if it.id == metadata_id::EXEC.as_bytes() => pid,
                // The exit of the last process with this id may have been lost.
                Body::Fork(child) if child != pid => child,
                _ => {
                    self.counters.add(&frame, self.start_time);
                    continue;
                }
            };
            let mut heap = heaps.remove(&ended).unwrap_or_default();
            if time < settled && !heap.is_empty() {
                return Ok(None);
            }
            let found = survivors.remove(&ended).unwrap_or_default();
            self.add_survivors(&found, &mut heap, &mut tree)?;
            for at in heap.into_values() {
                end(&mut self.samples[at], true);
            }
        }
        for (pid, found) in survivors {
            self.add_survivors(&found, heaps.entry(pid).or_default(), &mut tree)?;
        }
        // Survivors come last.
        if self.index.account.is_estimate() {
            self.samples.sort_by_key(|it| it.time);
        }
        Ok(Some(tree.planter.trie.into_nodes()))
    }

    /// Adds a live block, and gives the number of its sample.
    pub(super) fn add_block(
        &mut self,
        stamp: Stamp,
        it: &Allocation<'_>,
        BlockTree { planter, keys }: &mut BlockTree,
    ) -> Result<Option<usize>, TooManyStacks> {
        keys.clear();
        let Some((placed, shoot)) = self.place(stamp, it.tid, it.end, it.addresses, keys) else {
            return Ok(None);
        };
        self.samples.push(StackSample {
            stack: planter.add(shoot, keys)?,
            weight: it.size.max(0) as u64,
            count: it.count.try_into().unwrap_or(u32::MAX),
            until: u64::MAX,
            is_live: true,
            is_regrown: it.traits.is_regrown,
            ..placed
        });
        Ok(Some(self.samples.len() - 1))
    }
}

/// Adds up the blocks that ended by `settled` and were not live at the peak so far. Without them
/// no other time can have more bytes, so the peak stays. `in_use` are numbers of samples, which
/// are kept and brought up to date.
fn sum_up(blocks: &mut Vec<StackSample>, settled: u64, in_use: Vec<&mut usize>) {
    let peak = peak_time(blocks, settled);
    let ended = in_use.iter().filter(|it| blocks[***it].until <= settled);
    let needed = FxHashSet::from_iter(ended.map(|it| **it));
    let (mut sums, mut moved, mut len) = (FxHashMap::default(), Vec::new(), 0);
    for at in 0..blocks.len() {
        let mut block = blocks[at];
        moved.push(len as u32);
        let is_at_peak = (block.time..block.until).contains(&peak);
        if (block.is_sum || block.until <= settled) && !is_at_peak && !needed.contains(&at) {
            let key = (
                block.thread,
                block.stack,
                block.end,
                [block.is_live, block.is_brief, block.is_regrown],
            );
            let place = sums.entry(key).or_insert(len as u32);
            if let Some(sum) = blocks[..len].get_mut(*place as usize)
                && let Some(count) = sum.count.checked_add(block.count)
            {
                (sum.count, sum.time) = (count, sum.time.max(block.time));
                sum.weight = sum.weight.saturating_add(block.weight);
                continue;
            }
            (*place, block.until, block.is_sum) = (len as u32, 0, true);
        }
        blocks[len] = block;
        len += 1;
    }
    blocks.truncate(len);
    in_use.into_iter().for_each(|at| *at = moved[*at] as usize);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use unspool_capture::{Description, StackEnd, Writer};
    use unspool_symbolize::{Detail, NameOptions};

    use super::*;
    use crate::{Filter, HeapMeasure, Profile};

    /// Each step is a kind of frame, a slot of the heap, a size, and the time since the last step.
    fn capture(steps: &[(u8, u64, i64, i64)]) -> Capture {
        let (mut writer, mut description) =
            (Writer::new(Vec::new(), 0).unwrap(), Description::new());
        (
            description.settings.memory,
            description.settings.memory_interval,
        ) = (Some(true), Some(1));
        writer.description(Stamp::at(0), &description).unwrap();
        let mut stamp = Stamp::at(1000);
        for &(kind, slot, size, step) in steps {
            (stamp.time, stamp.pid) = (stamp.time + step, 1 + slot as i32 % 2);
            let (tid, stack) = (stamp.pid, [1 + size as u64 % 3]);
            match kind {
                0 => writer.exit(stamp),
                1 => writer.undone_free(stamp, tid, slot),
                2..40 => writer.allocation(stamp, tid, slot, 0, &[]),
                _ => {
                    writer.counted_allocation(stamp, tid, slot, (size, 1), StackEnd::Whole, &stack)
                }
            }
            .unwrap();
        }
        Capture::from_bytes(writer.into_inner()).unwrap()
    }

    fn load(capture: &Capture, memory: HeapMeasure, only_sums: bool) -> Profile {
        let (mut filter, mut options) = (Filter::default(), NameOptions::default());
        (filter.memory, filter.only_sums, options.detail) =
            (Some(memory), only_sums, Detail::Quick);
        Profile::load(capture, &filter, &options).unwrap()
    }

    #[test]
    fn short_lived_blocks_take_no_room() {
        let steps = [(99, 0, 8, 1), (2, 0, 0, 1)].repeat(1000);
        let profile = load(&capture(&steps), HeapMeasure::Allocated, true);
        let total = profile.summary.total;
        assert_eq!((total.samples, total.weight), (1000, 8000));
        assert!(profile.samples.len() < 2 * ROUND);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn adding_blocks_up_changes_no_sum(steps in prop::collection::vec(
            (0..80_u8, 0..12_u64, 1..50_i64, prop_oneof![200 => 0..3_i64, 1 => -40..0_i64]),
            0..400,
        )) {
            let capture = capture(&steps);
            for memory in HeapMeasure::ALL {
                let [single, summed] = [false, true].map(|only_sums| {
                    let profile = load(&capture, memory, only_sums);
                    let stacks = Vec::from_iter(profile.distinct_stacks().iter().map(|it| (it.id, it.amount)));
                    (format!("{:?}", profile.summary), profile.by_thread(), stacks)
                });
                prop_assert_eq!(single, summed);
            }
        }
    }
}

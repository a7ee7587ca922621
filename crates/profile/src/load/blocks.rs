//! Allocations as samples, each with the time at which its block ended.

use rustc_hash::FxHashMap;
use unspool_capture::{Body, Capture, metadata_id};

use super::Loader;
use super::survivors::SeenSurvivor;
use crate::planter::Planter;
use crate::profile::StackSample;

impl Loader<'_> {
    /// What a child inherits stays its parent's, so the child's free of it means nothing.
    pub(super) fn add_blocks(&mut self, capture: &Capture, planter: &mut Planter) {
        // The samples of the live blocks, by pid and address; and of each thread's last free.
        let mut heaps = FxHashMap::<i32, FxHashMap<u64, usize>>::default();
        let mut last_frees = FxHashMap::<i32, Option<usize>>::default();
        let mut survivors = FxHashMap::<i32, Vec<SeenSurvivor<'_>>>::default();
        for frame in capture.frames() {
            let (pid, time) = (frame.stamp.pid, self.since_start(frame.stamp));
            let end = |sample: &mut StackSample, is_live| {
                (sample.until, sample.is_live) = (time.max(sample.time.saturating_add(1)), is_live);
            };
            let ended = match frame.body {
                Body::Allocation(it) => {
                    let heap = heaps.entry(pid).or_default();
                    if let Some(block) = it.survivor {
                        let of_process = survivors.entry(pid).or_default();
                        of_process.push((frame.stamp, it, block));
                    } else if it.undoes_free {
                        if let Some(at) = last_frees.remove(&it.tid).flatten() {
                            (self.samples[at].until, self.samples[at].is_live) = (u64::MAX, true);
                            heap.insert(it.address, at);
                        }
                    } else if it.count == 0 {
                        let freed = heap.remove(&it.address);
                        freed.inspect(|&at| end(&mut self.samples[at], false));
                        last_frees.insert(it.tid, freed);
                    } else if let Some(placed) =
                        self.place(frame.stamp, it.tid, it.end, it.addresses, planter)
                    {
                        // A block that is still at this address was freed unseen.
                        let before = heap.insert(it.address, self.samples.len());
                        before.inspect(|&at| end(&mut self.samples[at], false));
                        self.samples.push(StackSample {
                            weight: it.size.max(0) as u64,
                            count: it.count.try_into().unwrap_or(u32::MAX),
                            until: u64::MAX,
                            is_live: true,
                            ..placed
                        });
                    }
                    continue;
                }
                Body::Exit => pid,
                Body::Metadata(it) if it.id == metadata_id::EXEC.as_bytes() => pid,
                // The exit of the last process with this id may have been lost.
                Body::Fork(child) if child != pid => child,
                _ => continue,
            };
            let mut heap = heaps.remove(&ended).unwrap_or_default();
            let found = survivors.remove(&ended).unwrap_or_default();
            self.add_survivors(&found, &mut heap, planter);
            for at in heap.into_values() {
                end(&mut self.samples[at], true);
            }
        }
        for (pid, found) in survivors {
            self.add_survivors(&found, heaps.entry(pid).or_default(), planter);
        }
    }
}

//! One process's blocks, from their allocation until their end is known.
//!
//! Most are soon freed, so a block is written only once it has lived for a while, and the others are added up by stack.
//! If frees can go unseen, each that is seen ends as many more of its stack's blocks as it stands for.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_capture::{BlockTraits, StackEnd};

use crate::event::{Block, Plain};
use crate::time::SECOND;

const YOUTH: u64 = SECOND / 10;
/// So many of the blocks that die young are still written one by one, and so are all of this size, for a true peak.
const FIRST_SINGLES: u64 = 10_000;
const LARGE: u64 = 1 << 20;
const MAX_BLOCKS: usize = 1 << 22;
/// With more stacks, those that have no live block are forgotten.
const MAX_ORIGINS: usize = 1 << 14;
/// No block is here.
const ADDRESS_OF_SUMS: u64 = 1;

/// Takes an event, with its thread and its time.
pub(super) type Out<'a> = dyn FnMut(i32, u64, Plain<'_>) + 'a;

/// A stack, and what has become of its blocks.
pub(super) struct Origin {
    frames: Rc<[u64]>,
    end: StackEnd,
    /// Whether it comes from within an allocator, so that its blocks are counted further out.
    pub is_nested: bool,
    fate: RefCell<Fate>,
}

#[derive(Default)]
struct Fate {
    /// The bytes and the count of the blocks that have died young: of the regrown, the brief, and the rest.
    sums: [[f64; 2]; 3],
    tid: i32,
    /// The births and the labels of those that the capture has for live.
    written: BTreeSet<(u64, u64)>,
    /// How many were freed unseen: by estimate, at least, and as far as the capture has been told.
    estimated: f64,
    proven: u64,
    told: u64,
}

impl Fate {
    /// Counts a free that stands for so many unseen ones, or else the proof of one. Gives how many blocks are to be ended.
    fn owed_after(&mut self, unseen: Option<f64>, is_summed: bool) -> u64 {
        match unseen {
            Some(unseen) => self.estimated += unseen,
            None => (self.proven, self.told) = (self.proven + 1, self.told + u64::from(is_summed)),
        }
        self.proven
            .max(self.estimated as u64)
            .saturating_sub(self.told)
    }
}

#[derive(Clone)]
pub(super) struct Live {
    pub origin: Rc<Origin>,
    pub tid: i32,
    pub born: u64,
    pub size: u64,
    /// How many blocks it stands for.
    pub weight: f64,
    pub is_resized: bool,
    pub is_regrown: bool,
}

impl Live {
    /// Counts so many blocks like this one, which are never written as live.
    fn add_up(&self, count: f64, is_brief: bool) {
        let fate = &mut *self.origin.fate.borrow_mut();
        let kind = if self.is_regrown {
            0
        } else {
            1 + usize::from(!is_brief)
        };
        let sum = &mut fate.sums[kind];
        (*sum, fate.tid) = (
            [sum[0] + self.size as f64 * count, sum[1] + count],
            self.tid,
        );
    }

    /// Has it stand for no more live blocks than these. The others count as gone.
    pub fn limit_to(&mut self, most: f64) {
        self.add_up((self.weight - most).max(0.0), false);
        self.weight = self.weight.min(most);
    }
}

struct Entry {
    live: Live,
    /// Its address in the capture. Once frees go unseen, that may have a block that has gone at the true one.
    label: u64,
    is_written: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    blocks: BTreeMap<u64, Entry>,
    /// The addresses and the births of those that may not have been written.
    young: VecDeque<(u64, u64)>,
    origins: FxHashMap<Rc<[u64]>, Rc<Origin>>,
    /// How often frees have gone unseen.
    gaps: u64,
    singles: u64,
    summed_at: u64,
    /// Whether no block is to be added to a sum.
    pub is_exhaustive: bool,
    /// Those for which there was no room.
    pub missed: u64,
}

impl Origin {
    fn write(
        &self,
        out: &mut Out<'_>,
        (tid, time): (i32, u64),
        address: u64,
        [bytes, count]: [f64; 2],
        traits: BlockTraits,
    ) {
        let (bytes, count) = (bytes.round() as i64 as u64, (count.round() as u64).max(1));
        out(
            tid,
            time,
            Plain::Allocation(
                Block {
                    address,
                    bytes,
                    count,
                    traits,
                },
                self.end,
                &self.frames,
            ),
        );
    }

    fn write_sums(&self, out: &mut Out<'_>, time: u64) {
        let fate = &mut *self.fate.borrow_mut();
        for (kind, sum) in std::mem::take(&mut fate.sums)
            .into_iter()
            .enumerate()
            .filter(|it| it.1[1] > 0.0)
        {
            let mut traits = BlockTraits::default();
            (traits.is_sum, traits.is_regrown, traits.is_brief) = (true, kind == 0, kind == 1);
            self.write(out, (fate.tid, time), ADDRESS_OF_SUMS, sum, traits);
            out(fate.tid, time, Plain::Free(ADDRESS_OF_SUMS));
        }
    }
}

impl Entry {
    fn write(&mut self, out: &mut Out<'_>) {
        let (live, mut traits) = (&self.live, BlockTraits::default());
        if !std::mem::replace(&mut self.is_written, true) {
            traits.is_regrown = live.is_regrown;
            live.origin.write(
                out,
                (live.tid, live.born),
                self.label,
                [live.size as f64 * live.weight, live.weight],
                traits,
            );
            live.origin
                .fate
                .borrow_mut()
                .written
                .insert((live.born, self.label));
        }
    }

    /// Ends it in the capture or, if that has been done by a guess, the oldest of its stack.
    fn retire(&self, out: &mut Out<'_>, (tid, time): (i32, u64)) -> bool {
        let written = &mut self.live.origin.fate.borrow_mut().written;
        let taken = written
            .take(&(self.live.born, self.label))
            .or_else(|| written.pop_first());
        taken
            .map(|(_, label)| out(tid, time, Plain::Free(label)))
            .is_some()
    }
}

impl Ledger {
    pub fn origin(
        &mut self,
        frames: &[u64],
        end: StackEnd,
        is_nested: impl FnOnce() -> bool,
    ) -> Rc<Origin> {
        self.origins.get(frames).cloned().unwrap_or_else(|| {
            let (frames, is_nested, fate) =
                (Rc::<[u64]>::from(frames), is_nested(), RefCell::default());
            Rc::clone(
                self.origins
                    .entry(Rc::clone(&frames))
                    .or_insert(Rc::new(Origin {
                        frames,
                        end,
                        is_nested,
                        fate,
                    })),
            )
        })
    }

    /// Frees may have gone unseen.
    pub fn note_gap(&mut self) {
        self.gaps += 1;
    }

    fn label(&self, address: u64) -> u64 {
        address ^ (self.gaps % (1 << 15)) << 48
    }

    /// The address of the last block that reaches into a range.
    pub fn last_within(&self, range: Range<u64>) -> Option<u64> {
        let (&address, entry) = self.blocks.range(..range.end).next_back()?;
        (address.saturating_add(entry.live.size.max(1)) > range.start).then_some(address)
    }

    /// `live` is None for a block that does not count. It still shows that those in its place have gone.
    pub fn allocate(
        &mut self,
        out: &mut Out<'_>,
        at: (i32, u64),
        (address, size): (u64, u64),
        live: Option<Live>,
    ) {
        while let Some(old) = self.last_within(address..address.saturating_add(size.max(1))) {
            self.end(out, at, old, None);
        }
        match live {
            Some(_) if self.blocks.len() >= MAX_BLOCKS => self.missed += 1,
            Some(live) => {
                let mut entry = Entry {
                    label: self.label(address),
                    live,
                    is_written: false,
                };
                match self.is_exhaustive {
                    true => entry.write(out),
                    false => self.young.push_back((address, entry.live.born)),
                }
                self.blocks.insert(address, entry);
            }
            None => {}
        }
    }

    /// So many frees go `unseen` for this one. Gives the block, if it is known.
    pub fn free(
        &mut self,
        out: &mut Out<'_>,
        at: (i32, u64),
        address: u64,
        unseen: f64,
    ) -> Option<Live> {
        self.end(out, at, address, Some(unseen))
    }

    fn end(
        &mut self,
        out: &mut Out<'_>,
        at: (i32, u64),
        address: u64,
        unseen: Option<f64>,
    ) -> Option<Live> {
        let mut entry = self.blocks.remove(&address)?;
        let (has_met_gap, live) = (entry.label != self.label(address), &entry.live);
        let is_single = live.weight == 1.0 && (self.singles < FIRST_SINGLES || live.size >= LARGE);
        let is_summed = !entry.is_written && !is_single;
        if is_summed {
            live.add_up(
                live.weight,
                at.1.saturating_sub(live.born) < BlockTraits::BRIEF,
            );
        } else {
            self.singles += u64::from(!entry.is_written);
            entry.write(out);
            if !has_met_gap || unseen.is_some() {
                entry.retire(out, at);
            }
        }
        if has_met_gap {
            let owed = entry
                .live
                .origin
                .fate
                .borrow_mut()
                .owed_after(unseen, is_summed);
            let ended = (0..owed).take_while(|_| entry.retire(out, at)).count();
            entry.live.origin.fate.borrow_mut().told += ended as u64;
        }
        Some(entry.live)
    }

    /// Writes what is no longer young and from before `limit`, and the sums once a second.
    pub fn settle(&mut self, out: &mut Out<'_>, now: u64, limit: u64) {
        self.write_born_before(out, now.saturating_sub(YOUTH).min(limit));
        if now.saturating_sub(self.summed_at) >= SECOND {
            self.write_sums(out, now);
        }
    }

    fn write_born_before(&mut self, out: &mut Out<'_>, time: u64) {
        while let Some(&(address, born)) = self.young.front().filter(|it| it.1 < time) {
            self.young.pop_front();
            self.blocks
                .get_mut(&address)
                .filter(|it| it.live.born == born)
                .into_iter()
                .for_each(|it| it.write(out));
        }
    }

    fn write_sums(&mut self, out: &mut Out<'_>, now: u64) {
        self.summed_at = now;
        self.origins.values().for_each(|it| it.write_sums(out, now));
        if self.origins.len() > MAX_ORIGINS {
            self.origins.retain(|_, it| Rc::strong_count(it) > 1);
        }
    }

    /// Writes all that is left, since its program or the recording ends.
    pub fn finish(&mut self, out: &mut Out<'_>, time: u64) {
        self.write_born_before(out, u64::MAX);
        self.write_sums(out, time.saturating_sub(1));
        self.blocks.clear();
        self.origins.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Step = dyn Fn(&mut Ledger, &mut Out<'_>);

    /// The bytes that the capture has allocated, and live, after 100 old blocks of 8 bytes that each stand for 10.
    fn sums_after(then: impl FnOnce(&mut Ledger, &mut Out<'_>)) -> (u64, u64) {
        let (mut ledger, mut all, mut live) = (Ledger::default(), 0, FxHashMap::default());
        let out = &mut |_, _, plain: Plain<'_>| match plain {
            Plain::Allocation(block, ..) => {
                (all, _) = (all + block.bytes, live.insert(block.address, block.bytes))
            }
            Plain::Free(address) => assert!(live.remove(&address).is_some()),
            _ => unreachable!(),
        };
        let origin = ledger.origin(&[7], StackEnd::Whole, || false);
        for born in 1..=100 {
            let live = Live {
                origin: origin.clone(),
                tid: 1,
                born,
                size: 8,
                weight: 10.0,
                is_resized: false,
                is_regrown: false,
            };
            ledger.allocate(out, (1, born), (16 * born, 8), Some(live));
        }
        then(&mut ledger, out);
        ledger.finish(out, SECOND);
        (all, live.values().sum())
    }

    #[test]
    fn frees_that_were_not_seen_are_estimated_and_not_counted_twice() {
        let free = |ledger: &mut Ledger, out: &mut Out<'_>| {
            (1..=3).for_each(|it| drop(ledger.free(out, (1, 200), 16 * it, 9.0)))
        };
        let reuse = |ledger: &mut Ledger, out: &mut Out<'_>| {
            ledger.allocate(out, (1, 300), (16 * 11, 16 * 20), None)
        };
        let after_gap = |steps: &[&Step]| {
            sums_after(|ledger, out| {
                ledger.settle(out, SECOND, u64::MAX);
                ledger.note_gap();
                steps.iter().for_each(|it| it(ledger, out));
            })
        };
        assert_eq!(sums_after(free), (8000, 97 * 80));
        assert_eq!(after_gap(&[&free]), (8000, 70 * 80));
        assert_eq!(after_gap(&[&reuse]), (8000, 80 * 80));
        assert_eq!(after_gap(&[&free, &reuse]), (8000, 70 * 80));
    }
}

//! The cache of compiled rules, of a fixed size.
//!
//! It has two parts. Rules by a process's own addresses spare a search of its mappings for every
//! frame. Rules by a file's own addresses are shared by every process that maps it.

use std::hint::black_box;
use std::ops::Range;

use unspool_sys::huge_page::{self, HugePage};
use unspool_sys::runtime::prefetch;

use crate::rule::Rule;
use crate::trail::Trails;

/// A process's keys hold an address below this bit, and say whose address it is above it.
const ADDRESS_BITS: u32 = 48;
const SETS: usize = huge_page::SIZE / size_of::<Set>();
/// The first sets are for processes, and the rest for files.
const PROCESS_SETS: usize = 1 << 13;

/// With this many new rules between two sleeps, stacks are varied enough to use most sets.
const VARIED: u32 = 64;

/// Samples land on ever new instructions, but one rule holds for most of a function's body. So a
/// file's rule is kept for as much of a block of code as it holds for.
const BLOCK_BITS: u32 = 7;
const BLOCK_SIZE: u64 = 1 << BLOCK_BITS;
/// The many short rows of a prologue would push the body's out of their block's set.
const SHORTEST_STRETCH: u64 = 12;
/// How many blocks on each side of an address are filled in along with its own.
const NEIGHBOURS: u64 = 3;

/// A file's keys hold an address in 32 bits, and the file's serial above it. That of a stretch has
/// its first address there, and then where in the block its last one is.
const SERIAL_BITS: u32 = 31 - BLOCK_BITS;
const LAST_SHIFT: u32 = 32 + SERIAL_BITS;
const IS_STRETCH: u64 = 1 << 63;

/// Names one state of one process's mappings in a [`Walker`](crate::Walker)'s cache.
///
/// Replace it with the default whenever a mapping is removed or changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpaceKey {
    era: u32,
    number: u16,
}

/// Two entries, the newer first. The key 0 marks an empty one.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Set([(u64, Rule); 2]);

impl Set {
    #[inline(always)]
    fn get(&self, key: u64) -> Option<Rule> {
        let [(first_key, first), (second_key, second)] = self.0;
        let rule = std::hint::select_unpredictable(first_key == key, first, second);
        (first_key == key || second_key == key).then_some(rule)
    }

    /// The rule of a stretch that holds the address of a file's `key`.
    #[inline(always)]
    fn get_stretch(&self, key: u64) -> Option<Rule> {
        let holds = |stretch: u64| {
            let first = stretch & ((1 << LAST_SHIFT) - 1);
            let last = first & !(BLOCK_SIZE - 1) | stretch >> LAST_SHIFT & (BLOCK_SIZE - 1);
            (stretch & IS_STRETCH != 0) & (first <= key) & (key <= last)
        };
        self.0
            .iter()
            .find(|(stretch, _)| holds(*stretch))
            .map(|&(_, rule)| rule)
    }

    fn insert(&mut self, key: u64, rule: Rule) {
        self.0 = [(key, rule), self.0[0]];
    }
}

#[inline(always)]
fn hash(key: u64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
fn process_set(key: u64) -> usize {
    (hash(key) >> (64 - PROCESS_SETS.ilog2())) as usize
}

#[inline(always)]
fn file_set(key: u64) -> usize {
    PROCESS_SETS + (((hash(key) >> 32) * (SETS - PROCESS_SETS - 8) as u64) >> 32) as usize
}

/// Eight neighbouring blocks have neighbouring sets, since they are filled in together.
#[inline(always)]
fn block_set(key: u64) -> usize {
    file_set(key / BLOCK_SIZE / 8) + (key / BLOCK_SIZE % 8) as usize
}

fn file_key(serial: u32, address: u64) -> Option<u64> {
    (address >> 32 == 0 && serial >> SERIAL_BITS == 0).then_some(u64::from(serial) << 32 | address)
}

pub(crate) struct Cache {
    sets: HugePage<Set, SETS>,
    pub trails: Trails,
    /// Counts how often all processes' keys were made void.
    era: u32,
    last_number: u16,
    /// How many rules were kept for processes since [`Self::warm_up`].
    lately_kept: u32,
}

impl Cache {
    pub fn new() -> Self {
        Self {
            sets: HugePage::filled(Set::default()),
            trails: Trails::new(),
            era: 1,
            last_number: 0,
            lately_kept: 0,
        }
    }

    /// Reading the processes' sets in order takes as long as a hundred scattered misses.
    pub fn warm_up(&mut self) {
        if std::mem::take(&mut self.lately_kept) >= VARIED {
            let lines = self.sets[..PROCESS_SETS].iter().step_by(2);
            black_box(lines.fold(0, |sum, set| sum ^ set.0[0].0));
        }
    }

    fn begin_era(&mut self) {
        self.sets[..PROCESS_SETS].fill(Set::default());
        self.trails.forget();
        self.era = self.era.wrapping_add(1).max(1);
        self.last_number = 0;
    }

    /// The bits that mark a process's addresses. A void key is given a new number.
    #[inline]
    pub fn tag(&mut self, key: &mut SpaceKey) -> u64 {
        if key.era != self.era {
            if self.last_number == u16::MAX {
                self.begin_era();
            }
            self.last_number += 1;
            (key.era, key.number) = (self.era, self.last_number);
        }
        u64::from(key.number) << ADDRESS_BITS
    }

    #[inline(always)]
    pub fn of_process(&self, tag: u64, address: u64) -> Option<Rule> {
        let key = (address >> ADDRESS_BITS == 0).then_some(tag | address)?;
        self.sets[process_set(key)].get(key)
    }

    /// As [`Self::of_process`], and meanwhile fetches what [`Self::of_file`] would need next.
    #[inline(always)]
    pub fn of_process_or_prepare(&self, tag: u64, address: u64) -> Option<Rule> {
        let (serial, bias) = self.trails.next.likely_file;
        self.prefetch_of_file(serial, address.wrapping_sub(bias));
        self.of_process(tag, address)
    }

    pub fn keep_for_process(&mut self, tag: u64, address: u64, rule: Rule) {
        if address >> ADDRESS_BITS == 0 {
            self.sets[process_set(tag | address)].insert(tag | address, rule);
            self.lately_kept = self.lately_kept.saturating_add(1);
        }
    }

    #[inline]
    pub fn of_file(&self, serial: u32, address: u64) -> Option<Rule> {
        let key = file_key(serial, address)?;
        // Both are read before either is looked at, so that their cache misses overlap.
        let exact = self.sets[file_set(key)].get(key);
        self.sets[block_set(key)].get_stretch(key).or(exact)
    }

    #[inline]
    pub fn prefetch_of_file(&self, serial: u32, address: u64) {
        if let Some(key) = file_key(serial, address) {
            prefetch(&self.sets[file_set(key)]);
            prefetch(&self.sets[block_set(key)]);
        }
    }

    /// `holds` are the addresses that have the same rule, as far as that is known.
    pub fn keep_for_file(&mut self, serial: u32, address: u64, holds: Range<u64>, rule: Rule) {
        let Some(key) = file_key(serial, address) else {
            return;
        };
        if !holds.contains(&address) || holds.end - holds.start < SHORTEST_STRETCH {
            return self.sets[file_set(key)].insert(key, rule);
        }
        let own = address / BLOCK_SIZE;
        let first_block = (holds.start / BLOCK_SIZE).max(own.saturating_sub(NEIGHBOURS));
        for block in first_block..=((holds.end - 1) / BLOCK_SIZE).min(own + NEIGHBOURS) {
            let first = holds.start.max(block * BLOCK_SIZE);
            let last = (holds.end - 1 - block * BLOCK_SIZE).min(BLOCK_SIZE - 1);
            if let Some(key) = file_key(serial, first) {
                let set = &mut self.sets[block_set(key)];
                if set.get_stretch(key).is_none() {
                    set.insert(IS_STRETCH | last << LAST_SHIFT | key, rule);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::RuleKind;

    #[test]
    fn a_rule_is_found_only_where_it_holds() {
        let rule = Rule::new(RuleKind::FromSp, 24);
        let top = 1 << 32;
        for holds in [
            1000..1001,
            1000..1020,
            1024..1152,
            1001..1300,
            0..50,
            top - 40..top + 40,
        ] {
            let mut cache = Cache::new();
            cache.keep_for_file(7, holds.start, holds.clone(), rule);
            for address in holds.start.saturating_sub(600)..holds.end + 600 {
                let expected = (holds.contains(&address) && address < top).then_some(rule);
                assert_eq!(
                    cache.of_file(7, address),
                    expected,
                    "{address} of {holds:?}"
                );
                assert_eq!(cache.of_file(8, address), None);
            }
        }
    }
}

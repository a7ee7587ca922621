//! The cache of compiled rules, of a fixed size.
//!
//! It has two parts. Rules by a process's own addresses spare a search of its mappings for every
//! frame. Rules by a file's own addresses are shared by every process that maps it.

use std::hint::black_box;
use std::ops::Range;

use unspool_sys::huge_page::{self, HugePage};

use crate::rule::Rule;

/// A process's keys hold an address below this bit, and say whose address it is above it.
const ADDRESS_BITS: u32 = 48;
const SETS: usize = huge_page::SIZE / size_of::<Set>();
/// The first sets are for processes, and the rest for files.
const PROCESS_SETS: usize = 1 << 13;

/// With this many new rules between two sleeps, stacks are varied enough to use most sets.
const VARIED: u32 = 64;

/// Samples land on ever new instructions, but one rule holds for most of a function's body. So a
/// file's rule is kept for whole blocks of code where it can be.
const BLOCK_SIZE: u64 = 64;
/// How many blocks on each side of an address are filled in along with its own.
const NEIGHBOURS: u64 = 4;
const IS_BLOCK: u64 = 1 << 63;

/// Names one state of one process's mappings in a [`Walker`](crate::Walker)'s cache.
///
/// Replace it with the default whenever a mapping is removed or changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpaceKey {
    era: u32,
    number: u16,
    /// How many bytes of stack the process's last walk covered.
    pub(crate) reach: u16,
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
    // Eight neighbouring blocks have neighbouring sets, since they are filled in together.
    let (group, member) = match key & IS_BLOCK {
        0 => (key, 0),
        _ => (key / BLOCK_SIZE / 8, key / BLOCK_SIZE % 8),
    };
    let first = ((hash(group) >> 32) * (SETS - PROCESS_SETS - 8) as u64) >> 32;
    PROCESS_SETS + (first + member) as usize
}

fn file_key(serial: u32, address: u64) -> Option<u64> {
    (address >> 32 == 0 && serial >> 31 == 0).then_some(u64::from(serial) << 32 | address)
}

pub(crate) struct Cache {
    sets: HugePage<Set, SETS>,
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

    pub fn forget_processes(&mut self) {
        self.sets[..PROCESS_SETS].fill(Set::default());
        self.era = self.era.wrapping_add(1).max(1);
        self.last_number = 0;
    }

    /// The bits that mark a process's addresses. A void key is given a new number.
    #[inline]
    pub fn tag(&mut self, key: &mut SpaceKey) -> u64 {
        if key.era != self.era {
            if self.last_number == u16::MAX {
                self.forget_processes();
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
        let [by_block, exact] =
            [IS_BLOCK | key & !(BLOCK_SIZE - 1), key].map(|key| self.sets[file_set(key)].get(key));
        by_block.or(exact)
    }

    /// `holds` are the addresses that have the same rule, as far as that is known.
    pub fn keep_for_file(&mut self, serial: u32, address: u64, holds: Range<u64>, rule: Rule) {
        let Some(key) = file_key(serial, address) else {
            return;
        };
        let own = address / BLOCK_SIZE;
        let whole = holds.start.div_ceil(BLOCK_SIZE)..holds.end / BLOCK_SIZE;
        if !whole.contains(&own) {
            return self.sets[file_set(key)].insert(key, rule);
        }
        let near =
            whole.start.max(own.saturating_sub(NEIGHBOURS))..whole.end.min(own + NEIGHBOURS + 1);
        for key in near.filter_map(|block| Some(IS_BLOCK | file_key(serial, block * BLOCK_SIZE)?)) {
            let set = &mut self.sets[file_set(key)];
            if set.get(key).is_none() {
                set.insert(key, rule);
            }
        }
    }
}

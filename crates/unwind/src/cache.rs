//! Caches of compiled rules, of a fixed size.

use std::ops::Range;

use crate::rule::Rule;

/// Keys hold an address below this bit, and say whose address it is above it.
const ADDRESS_BITS: u32 = 48;

/// Names one state of one process's mappings in a [`Walker`](crate::Walker)'s cache.
///
/// Replace it with the default whenever a mapping is removed or changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpaceKey {
    era: u32,
    number: u16,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Set([(u64, Rule); 2]);

/// A two-way cache with `1 << BITS` sets. The key 0 marks an empty entry.
struct Cache<const BITS: u32>(Box<[Set]>);

impl<const BITS: u32> Cache<BITS> {
    pub fn new() -> Self {
        Self(vec![Set::default(); 1 << BITS].into_boxed_slice())
    }

    #[inline(always)]
    fn index(key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)) as usize
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<Rule> {
        let [(first_key, first), (second_key, second)] = self.0.get(Self::index(key))?.0;
        let rule = std::hint::select_unpredictable(first_key == key, first, second);
        (first_key == key || second_key == key).then_some(rule)
    }

    pub fn insert(&mut self, key: u64, rule: Rule) {
        let set = &mut self.0[Self::index(key)].0;
        *set = [(key, rule), set[0]];
    }
}

/// Rules by a process's own addresses, which spares a search of its mappings for every frame.
pub(crate) struct ProcessCache {
    rules: Cache<13>,
    /// Counts how often all keys were made void.
    era: u32,
    last_number: u16,
}

impl ProcessCache {
    pub fn new() -> Self {
        Self {
            rules: Cache::new(),
            era: 1,
            last_number: 0,
        }
    }

    pub fn clear(&mut self) {
        self.rules.0.fill(Set::default());
        self.era = self.era.wrapping_add(1).max(1);
        self.last_number = 0;
    }

    /// The bits that mark a process's addresses. A void key is given a new number.
    #[inline]
    pub fn tag(&mut self, key: &mut SpaceKey) -> u64 {
        if key.era != self.era {
            if self.last_number == u16::MAX {
                self.clear();
            }
            self.last_number += 1;
            *key = SpaceKey {
                era: self.era,
                number: self.last_number,
            };
        }
        u64::from(key.number) << ADDRESS_BITS
    }

    #[inline(always)]
    pub fn get(&self, tag: u64, address: u64) -> Option<Rule> {
        if address >> ADDRESS_BITS == 0 {
            self.rules.get(tag | address)
        } else {
            None
        }
    }

    pub fn insert(&mut self, tag: u64, address: u64, rule: Rule) {
        if address >> ADDRESS_BITS == 0 {
            self.rules.insert(tag | address, rule);
        }
    }
}

/// Rules by a file's own addresses, which every process that maps it shares.
///
/// Samples land on ever new instructions, but one rule holds for most of a function's body. So a
/// rule is kept for whole blocks of code where it can be.
pub(crate) struct FileCache(Cache<15>);

impl FileCache {
    const BLOCK_SIZE: u64 = 64;
    /// How many blocks on each side of an address are filled in along with its own.
    const NEIGHBOURS: u64 = 4;
    const IS_BLOCK: u64 = 1 << 63;

    pub fn new() -> Self {
        Self(Cache::new())
    }

    fn key(serial: u32, address: u64) -> Option<u64> {
        (address >> 32 == 0 && serial >> 31 == 0).then_some(u64::from(serial) << 32 | address)
    }

    #[inline]
    pub fn get(&self, serial: u32, address: u64) -> Option<Rule> {
        let key = Self::key(serial, address)?;
        self.0
            .get(Self::IS_BLOCK | key & !(Self::BLOCK_SIZE - 1))
            .or_else(|| self.0.get(key))
    }

    /// `holds` are the addresses that have the same rule, as far as that is known.
    pub fn insert(&mut self, serial: u32, address: u64, holds: Range<u64>, rule: Rule) {
        let Some(key) = Self::key(serial, address) else {
            return;
        };
        let own = address / Self::BLOCK_SIZE;
        let whole = holds.start.div_ceil(Self::BLOCK_SIZE)..holds.end / Self::BLOCK_SIZE;
        if !whole.contains(&own) {
            return self.0.insert(key, rule);
        }
        for block in whole.start.max(own.saturating_sub(Self::NEIGHBOURS))
            ..whole.end.min(own + Self::NEIGHBOURS + 1)
        {
            if let Some(key) =
                Self::key(serial, block * Self::BLOCK_SIZE).map(|key| Self::IS_BLOCK | key)
                && self.0.get(key).is_none()
            {
                self.0.insert(key, rule);
            }
        }
    }
}

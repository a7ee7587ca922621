//! Caches of compiled rules, of a fixed size.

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
pub(crate) struct Cache<const BITS: u32>(Box<[Set]>);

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

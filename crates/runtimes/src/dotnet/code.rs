//! From an address to the method whose code is there, be it compiled at run time or ahead of it.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::layout::ClrLayout;
use crate::bytes::number;
use crate::memory::{Memory, linked};

/// The most sections that share one stretch of addresses.
const MAX_FRAGMENTS: usize = 64;
/// The longest method, and the most funclets of one.
const MAX_CODE: u64 = 4 << 20;
const MAX_FUNCLETS: u64 = 4096;
/// The most buckets that are tried for one key.
const MAX_PROBES: usize = 64;

/// Of a section's flags.
const IS_COLLECTIBLE: u64 = 1;
const IS_HEAP: u64 = 2;
const IS_OF_STUBS: u64 = 4;
/// The header of a stub is a number up to this.
const LAST_STUB: u64 = 15;
/// A function is its start, its end and its unwind information, each as four bytes from a base.
const FUNCTION_SIZE: u64 = 12;

/// The code of a method's body, or of one of its funclets.
pub struct Code {
    pub addresses: Range<u64>,
    pub unwind_info: u64,
    /// The addresses of its method's descriptor and of the method's first instruction.
    pub method: u64,
    pub start: u64,
    /// That of its map to IL, or 0.
    pub debug_info: u64,
    pub is_collectible: bool,
}

#[derive(Clone, Copy)]
pub struct CodeMap<'a> {
    pub memory: &'a dyn FileExt,
    pub layout: &'a ClrLayout,
}

/// In a table with a nibble for each 32 bytes, the last start at or before `offset`. A nibble is one more than the start's
/// word of four bytes, or 0. From 10 on, eight nibbles that lie within one method hold its start instead.
fn start_before(offset: u64, eight: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    for index in (offset.saturating_sub(MAX_CODE) / 256..=offset / 256).rev() {
        let nibbles = eight(index)?;
        if let low @ 9.. = nibbles & 15 {
            return Some((nibbles & !15) + 4 * (low - 9));
        }
        let mut starts = (0..8).rev().filter_map(|place| {
            let word = (nibbles >> (28 - 4 * place) & 15).checked_sub(1)?;
            Some(256 * index + 32 * place + 4 * word)
        });
        if let found @ Some(_) = starts.find(|&it| it <= offset) {
            return found;
        }
    }
    None
}

impl CodeMap<'_> {
    /// The map has five levels, and the low bit of each pointer is a flag.
    fn section(&self, address: u64) -> Option<u64> {
        let follow = |at: u64, offset| self.memory.word(at, offset).map(|it| it & !1);
        let level = |table, shift: u64| follow(table, 8 * (address >> shift & 255));
        let first = [49, 41, 33, 25, 17]
            .into_iter()
            .try_fold(self.layout.code_map, level);
        linked(first, MAX_FRAGMENTS, |it| follow(it, 0)).find_map(|fragment| {
            let [_, start, end, section] = self.memory.words(fragment)?;
            (start..end).contains(&address).then_some(section)
        })
    }

    fn function(&self, table: u64, index: u64) -> Option<[u64; 3]> {
        let bytes = self.memory.bytes(
            table.checked_add(index * FUNCTION_SIZE)?,
            FUNCTION_SIZE as usize,
        )?;
        Some([0, 4, 8].map(|it| number(&bytes, it, 4).unwrap_or(0)))
    }

    /// The index of the function that holds an address, its addresses and its unwind information.
    fn search(
        &self,
        (table, count): (u64, u64),
        base: u64,
        address: u64,
    ) -> Option<(u64, Range<u64>, u64)> {
        let (mut among, offset) = (0..count, address.checked_sub(base)?);
        while !among.is_empty() {
            let middle = among.start.midpoint(among.end);
            match self.function(table, middle)? {
                [start, ..] if offset < start => among.end = middle,
                [_, end, _] if offset >= end => among.start = middle + 1,
                [start, end, info] => {
                    return Some((
                        middle,
                        base + start..base.checked_add(end)?,
                        base.checked_add(info)?,
                    ));
                }
            }
        }
        None
    }

    fn compiled(&self, section: u64, address: u64) -> Option<Code> {
        let (memory, layout) = (self.memory, self.layout);
        let heap = memory.word(section, layout.heap)?;
        let (base, table) = (
            memory.word(heap, layout.heap_base)?,
            memory.word(heap, layout.starts)?,
        );
        let start = base.checked_add(start_before(address.checked_sub(base)?, |it| {
            memory.number(table, 4 * it, 4)
        })?)?;
        let header = memory
            .word(start.checked_sub(8)?, 0)
            .filter(|&it| it > LAST_STUB)?;
        let count = memory.number(header, layout.function_count, 4)?;
        let functions = header.checked_add(layout.function_count + 4)?;
        let base = start.checked_sub(self.function(functions, 0)?[0])?;
        let (_, addresses, unwind_info) = self.search((functions, count), base, address)?;
        Some(Code {
            addresses,
            unwind_info,
            method: memory.word(header, layout.method)?,
            start,
            debug_info: memory.word(header, 0)?,
            is_collectible: false,
        })
    }

    /// The method that the runtime has prepared with this entry. The first bucket has the number of the others,
    /// each of which has four keys and four halved values.
    fn method_at(&self, buckets: u64, entry: u64) -> Option<u64> {
        const HAS_OVERFLOWED: u64 = 1 << 63;
        let count = self.memory.number(buckets, 0, 4)?;
        let step = 1
            + (((entry >> 5) as u32).wrapping_add(1))
                .checked_rem((count as u32).checked_sub(1)?)?;
        let seeds =
            std::iter::successors(Some((entry >> 2) as u32), |it| Some(it.wrapping_add(step)));
        for seed in seeds.take(MAX_PROBES) {
            let bucket: [u64; 8] = self
                .memory
                .words(buckets.checked_add(64 * (1 + u64::from(seed) % count))?)?;
            if let Some(slot) = bucket[..4].iter().position(|&it| it == entry) {
                return Some(bucket[4 + slot] << 1);
            }
            (bucket[4] & HAS_OVERFLOWED != 0).then_some(())?;
        }
        None
    }

    fn precompiled(&self, section: u64, address: u64) -> Option<Code> {
        let (memory, layout) = (self.memory, self.layout);
        let (base, module) = (
            memory.word(section, 0)?,
            memory.word(section, layout.precompiled)?,
        );
        let info = memory.word(memory.word(module, layout.ready_to_run)?, layout.composite)?;
        let (functions, buckets) = (
            memory.word(info, layout.functions)?,
            memory.word(info, layout.buckets)?,
        );
        let count = memory.number(info, layout.precompiled_count, 4)?;
        let (index, addresses, unwind_info) = self.search((functions, count), base, address)?;
        // Funclets follow their method.
        let starts = (index.saturating_sub(MAX_FUNCLETS)..=index).rev();
        let mut starts = starts.map_while(|it| base.checked_add(self.function(functions, it)?[0]));
        let (start, method) = starts.find_map(|it| Some((it, self.method_at(buckets, it)?)))?;
        Some(Code {
            addresses,
            unwind_info,
            method,
            start,
            debug_info: 0,
            is_collectible: false,
        })
    }

    pub fn find(&self, address: u64) -> Option<Code> {
        let section = self.section(address)?;
        let flags = self
            .memory
            .number(section, 16, 4)
            .filter(|it| it & IS_OF_STUBS == 0)?;
        let code = match flags & IS_HEAP {
            0 => self.precompiled(section, address),
            _ => self.compiled(section, address),
        };
        Some(Code {
            is_collectible: flags & IS_COLLECTIBLE != 0,
            ..code?
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]
        #[test]
        fn the_last_start_is_found(gaps in prop::collection::vec(8..400_u64, 1..20), offset in 0..30_000_u64) {
            let starts = Vec::from_iter(gaps.iter().scan(0, |at, gap| Some(std::mem::replace(at, *at + 4 * gap))));
            let nibble = |start: &u64| (start % 32 / 4 + 1) << (28 - start % 256 / 32 * 4);
            let eight = |index| Some(starts.iter().filter(|&it| it / 256 == index).map(nibble).sum());
            prop_assert_eq!(super::start_before(offset, eight), starts.iter().copied().rfind(|&it| it <= offset));
        }
    }
}

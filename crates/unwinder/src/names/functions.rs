//! The sampled functions of one file.

use std::cell::Cell;
use std::fs::File;

use object::ReadCache;
use unspool_capture::bundle::NamedFunction;
use unspool_symtab::{SymbolTable, demangle};
use unspool_unwind::Image;

use super::GRANULE;
use crate::files::Version;

/// The most code of one file that is given names.
const MAX_CODE_SIZE: u64 = 4 << 30;

/// One bit for each granule of a file's code.
#[derive(Default)]
pub(crate) struct HitMap {
    first_offset: u64,
    bits: Vec<Cell<u64>>,
}

impl HitMap {
    pub fn covering(image: &Image) -> Self {
        let code = || image.segments().iter().filter(|segment| segment.executable);
        let first_offset = code().map(|segment| segment.offset).min().unwrap_or(0);
        let end = code()
            .map(|segment| segment.offset.saturating_add(segment.size))
            .max()
            .unwrap_or(0);
        let words = (end - first_offset)
            .min(MAX_CODE_SIZE)
            .div_ceil(GRANULE * 64);
        Self {
            first_offset,
            bits: vec![Cell::new(0); words as usize],
        }
    }

    #[inline]
    pub fn set(&self, offset: u64) {
        let granule = offset.wrapping_sub(self.first_offset) / GRANULE;
        if let Some(word) = self.bits.get((granule / 64) as usize) {
            word.set(word.get() | 1 << (granule % 64));
        }
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.bits[..])
    }

    /// The file offsets of the granules that were hit, in order.
    fn offsets(&self) -> impl Iterator<Item = u64> {
        let words = (0u64..).zip(&self.bits).filter(|(_, word)| word.get() != 0);
        let granules = words.flat_map(|(index, word)| {
            (0..64)
                .filter(|bit| word.get() >> bit & 1 != 0)
                .map(move |bit| index * 64 + bit)
        });
        granules.map(|granule| self.first_offset.saturating_add(granule * GRANULE))
    }
}

/// A worker's job: reads a file's symbols, unless it has changed.
pub(crate) fn read_symbols(file: &File, version: Version) -> Option<SymbolTable> {
    let table = SymbolTable::parse(&ReadCache::new(file)).ok()?;
    (Version::of(file)?.0 == version).then_some(table)
}

/// A worker's job: the functions that were hit, in order.
pub(crate) fn name_hits(
    hits: &HitMap,
    symbols: impl FnOnce() -> Option<SymbolTable>,
) -> Vec<NamedFunction> {
    let mut functions = Vec::<NamedFunction>::new();
    let Some(table) = hits.offsets().next().and_then(|_| symbols()) else {
        return functions;
    };
    let mut named_until = 0;
    for offset in hits.offsets() {
        let unnamed = offset.max(named_until)..offset.saturating_add(GRANULE);
        if unnamed.is_empty() {
            continue;
        }
        for function in table.overlapping(unnamed) {
            named_until = function.offset + function.len;
            let name = function
                .name
                .map(|name| demangle(name).into_owned())
                .unwrap_or_default();
            functions.push(NamedFunction::new(function.offset, function.len, name));
        }
    }
    functions
}

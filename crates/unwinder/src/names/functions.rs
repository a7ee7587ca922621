//! The sampled functions of one file.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;

use unspool_capture::bundle::NamedFunction;
use unspool_symtab::{Focus, Names, demangle};
use unspool_unwind::Image;

use super::GRANULE;
use crate::fetch::Ticket;
use crate::files::{Opened, Version};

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
    fn spans(&self) -> Vec<Range<u64>> {
        let mut spans = Vec::<Range<u64>>::new();
        for (index, word) in (0u64..).zip(&self.bits) {
            let mut rest = word.get();
            while rest != 0 {
                let granule = index * 64 + u64::from(rest.trailing_zeros());
                let start = self.first_offset.saturating_add(granule * GRANULE);
                let end = start.saturating_add(GRANULE);
                match spans.last_mut() {
                    Some(last) if last.end == start => last.end = end,
                    _ => spans.push(start..end),
                }
                rest &= rest - 1;
            }
        }
        spans
    }
}

/// A worker's job: reads a file's names, unless it has changed.
pub(crate) fn read_names(
    file: &File,
    version: Version,
    focus: Option<&Focus<'_>>,
) -> Option<Names> {
    let names = Names::read(file, focus).ok()?;
    (Version::of(file)?.0 == version).then_some(names)
}

/// A worker's job: the functions that were hit, in order.
pub(crate) fn name_hits(
    hits: &HitMap,
    opened: Opened,
    early: Option<Ticket<Option<Names>>>,
) -> Vec<NamedFunction> {
    let (spans, mut functions) = (hits.spans(), Vec::new());
    let table = || {
        let (focus, unwind_ranges) = (Focus::new(&spans), opened.image?.functions_around(&spans));
        let early = early.and_then(Ticket::wait).flatten();
        let names = early.or_else(|| read_names(&opened.file, opened.version, Some(&focus)))?;
        Some(names.into_table(&focus, &unwind_ranges))
    };
    let Some(table) = (!spans.is_empty()).then(table).flatten() else {
        return functions;
    };
    let mut named_until = 0;
    for span in spans {
        let unnamed = span.start.max(named_until)..span.end;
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

//! Which parts of a file's code were sampled.

use std::cell::Cell;
use std::ops::Range;

use unspool_unwind::Image;

/// Code is noted in pieces of this many bytes. A piece brings all the functions in it along.
pub(crate) const GRANULE: u64 = 32;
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
        let code = || image.segments.iter().filter(|segment| segment.executable);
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

    /// Takes [`Self::spans`], and starts over.
    pub fn take_spans(&self) -> Vec<Range<u64>> {
        let spans = self.spans();
        // Pages that were never touched should stay so.
        self.bits
            .iter()
            .filter(|it| it.get() != 0)
            .for_each(|it| it.set(0));
        spans
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.bits[..])
    }

    /// The file offsets of the granules that were hit, in order.
    pub fn spans(&self) -> Vec<Range<u64>> {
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

//! Leaving out the functions that no sample touched, of which a compiler has tens of thousands.

use std::ops::Range;

/// The parts of a file for which a table must be right.
#[derive(Clone, Copy, Debug)]
pub struct Focus<'a> {
    /// File offsets, in order and without overlap.
    pub spans: &'a [Range<u64>],
    /// The addresses of the functions in the unwind information that touch a span, and of their
    /// neighbours where they leave a part of it out.
    pub unwind_ranges: &'a [Range<u64>],
}

impl Focus<'_> {
    /// Keeps the items that touch a span, and the first and the last between two spans. Those end
    /// a symbol that has no size, which would otherwise reach over them.
    pub(crate) fn sift<T: Copy>(&self, items: impl Iterator<Item = (Range<u64>, T)>) -> Vec<T> {
        let mut kept = Vec::new();
        let mut gaps = vec![None; self.spans.len() + 1];
        for (offsets, item) in items {
            let next = self.spans.partition_point(|it| it.end <= offsets.start);
            if (self.spans.get(next)).is_some_and(|span| span.start < offsets.end) {
                kept.push(item);
                continue;
            }
            let placed = (offsets.start, item);
            let [first, last] = gaps[next].get_or_insert([placed; 2]);
            if offsets.start < first.0 {
                *first = placed;
            } else if offsets.start > last.0 {
                *last = placed;
            }
        }
        for [first, last] in gaps.into_iter().flatten() {
            kept.push(first.1);
            kept.extend((last.0 != first.0).then_some(last.1));
        }
        kept
    }
}

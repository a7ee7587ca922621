//! Leaving out the functions that no sample touched, of which a compiler has tens of thousands.

use std::ops::Range;

/// The parts of a file for which a table must be right.
#[derive(Debug)]
pub struct Focus<'a> {
    spans: &'a [Range<u64>],
    /// For each stretch of `1 << shift` offsets, how many spans end before it. Symbols come in no
    /// order, and bisecting all the spans for each would take longer than reading them.
    passed: Vec<u32>,
    shift: u32,
}

impl<'a> Focus<'a> {
    /// `spans` are file offsets, in order and without overlap.
    pub fn new(spans: &'a [Range<u64>]) -> Self {
        let end = spans.last().map_or(0, |span| span.end);
        let shift = (end / spans.len().max(1) as u64).max(1).ilog2();
        let mut count = 0;
        let passed = (0..=end >> shift).map(|stretch| {
            let rest = spans[count..].iter();
            count += rest.take_while(|it| it.end <= stretch << shift).count();
            count as u32
        });
        Self {
            passed: passed.collect(),
            spans,
            shift,
        }
    }

    /// The number of the first span that ends after `offset`.
    fn next_span(&self, offset: u64) -> usize {
        let passed = |stretch: u64| {
            let count = self.passed.get(usize::try_from(stretch).ok()?)?;
            Some(*count as usize)
        };
        let stretch = offset >> self.shift;
        let [first, last] =
            [stretch, stretch.saturating_add(1)].map(|it| passed(it).unwrap_or(self.spans.len()));
        first + self.spans[first..last].partition_point(|span| span.end <= offset)
    }

    /// Of numbered ranges of file offsets, those that touch a span, and between two spans the one
    /// that starts first, starts last and ends last. These keep a symbol that has no size from
    /// reaching further than it would among them all.
    pub(crate) fn sift(&self, ranges: impl Iterator<Item = (u32, Range<u64>)>) -> Vec<u32> {
        let mut kept = Vec::new();
        let mut gaps = vec![[u64::MAX, 0, 0]; self.spans.len() + 1];
        for (number, offsets) in ranges {
            let next = self.next_span(offsets.start);
            if (self.spans.get(next)).is_some_and(|span| span.start < offsets.end) {
                kept.push(number);
            } else {
                let gap_start = self.spans[..next].last().map_or(0, |span| span.end);
                let [start, end] = [offsets.start, offsets.end].map(|offset| {
                    let distance = offset.saturating_sub(gap_start);
                    distance.min(u32::MAX.into()) << 32 | u64::from(number)
                });
                let [first, last, furthest] = gaps[next];
                gaps[next] = [first.min(start), last.max(start), furthest.max(end)];
            }
        }
        for keys in gaps.into_iter().filter(|[first, last, _]| first <= last) {
            let [first, last, furthest] = keys.map(|key| key as u32);
            kept.push(first);
            kept.extend((last != first).then_some(last));
            kept.extend((furthest != first && furthest != last).then_some(furthest));
        }
        kept
    }
}

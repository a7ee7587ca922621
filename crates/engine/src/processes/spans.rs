//! Things that lie side by side in an address space. A process may have 100,000.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;

pub(crate) trait Span {
    fn range(&self) -> Range<u64>;
}

impl Span for Range<u64> {
    fn range(&self) -> Range<u64> {
        self.clone()
    }
}

/// Spans that do not overlap, by their ends.
#[derive(Clone, Debug)]
pub(crate) struct Spans<T>(BTreeMap<u64, T>);

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Span> Spans<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In order of address.
    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }

    /// Those that overlap `range`.
    #[inline]
    pub fn within(&self, range: &Range<u64>) -> impl Iterator<Item = &T> + Clone + use<'_, T> {
        let (later, end) = (self.0.range((Excluded(range.start), Unbounded)), range.end);
        later
            .map(|(_, it)| it)
            .take_while(move |it| it.range().start < end)
    }

    pub fn touches(&self, range: &Range<u64>) -> bool {
        self.within(range).next().is_some()
    }

    #[inline]
    pub fn at(&self, address: u64) -> Option<&T> {
        self.within(&(address..address.checked_add(1)?)).next()
    }

    /// Adds one where there is none.
    pub fn insert(&mut self, new: T) {
        self.0.insert(new.range().end, new);
    }

    /// Removes one that overlaps `range`.
    pub fn take_one(&mut self, range: &Range<u64>) -> Option<T> {
        let end = self.within(range).next()?.range().end;
        self.0.remove(&end)
    }
}

impl Spans<Range<u64>> {
    /// Adds a range, and joins it with those that it overlaps.
    pub fn cover(&mut self, mut new: Range<u64>) {
        while let Some(old) = self.take_one(&new) {
            new = new.start.min(old.start)..new.end.max(old.end);
        }
        self.insert(new);
    }
}

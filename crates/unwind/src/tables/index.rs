//! Which entry of a table of CFI an address falls after.

/// A cache line holds this many entries.
const ENTRIES_PER_BUCKET: usize = 8;

/// Each entry's first address, as a distance from some origin, and its offset in the table.
#[derive(Default)]
pub(super) struct FdeIndex {
    entries: Vec<(i32, u32)>,
    /// For each span of `1 << shift` addresses, how many entries start before it. Bisecting all
    /// the entries of a compiler would miss the processor's cache a dozen times.
    buckets: Vec<u32>,
    shift: u32,
}

impl FdeIndex {
    /// If the entries are not in order, some are never found.
    pub fn new(entries: Vec<(i32, u32)>) -> Self {
        let (Some(&(first, _)), Some(&(last, _))) = (entries.first(), entries.last()) else {
            return Self::default();
        };
        let span = u64::from(last.abs_diff(first));
        let count = entries.len().div_ceil(ENTRIES_PER_BUCKET) as u64;
        let shift = (span / count).max(1).ilog2() + 1;
        let mut before = 0;
        let buckets = (0..=span >> shift).map(|bucket| {
            let start = i64::from(first) + (bucket << shift) as i64;
            let rest = entries[before..].iter();
            before += rest.take_while(|it| i64::from(it.0) < start).count();
            before as u32
        });
        Self {
            buckets: buckets.collect(),
            entries,
            shift,
        }
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.entries[..]) + size_of_val(&self.buckets[..])
    }

    /// The last entry that starts at or before `distance`.
    pub fn at_or_before(&self, distance: i64) -> Option<(i32, u32)> {
        let count = self.count_up_to(distance)?;
        self.entries[..count].last().copied()
    }

    /// That entry, if there is one, and all after it.
    pub fn onward_from(&self, distance: i64) -> &[(i32, u32)] {
        &self.entries[self.count_up_to(distance).unwrap_or(0).saturating_sub(1)..]
    }

    #[inline]
    fn count_up_to(&self, distance: i64) -> Option<usize> {
        let first = self.entries.first()?.0.into();
        let bucket = usize::try_from(distance.saturating_sub(first) >> self.shift).ok()?;
        let bound = |bucket| {
            self.buckets
                .get(bucket)
                .map_or(self.entries.len(), |&it| it as usize)
        };
        let (start, end) = (bound(bucket), bound(bucket + 1));
        let within = self.entries[start..end].partition_point(|it| i64::from(it.0) <= distance);
        Some(start + within)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_plain_search_finds() {
        let starts = (0..200).map(|n: i32| n * n * n - 1000).chain([i32::MAX]);
        let entries: Vec<_> = starts.zip(0..).collect();
        for entries in [&entries[..0], &entries[..1], &entries[..200], &entries[..]] {
            let index = FdeIndex::new(entries.into());
            let near = entries
                .iter()
                .flat_map(|it| [-1, 0, 1].map(|by| i64::from(it.0) + by));
            for distance in near.chain([i64::MIN, i64::MAX]) {
                let plain = entries.iter().rfind(|it| i64::from(it.0) <= distance);
                assert_eq!(index.at_or_before(distance), plain.copied(), "{distance}");
            }
        }
    }

    #[test]
    fn entries_out_of_order_are_safe_to_search() {
        let index = FdeIndex::new(vec![(i32::MAX, 0), (5, 1), (90, 2), (i32::MIN, 3)]);
        assert_eq!(index.at_or_before(6), None);
        assert!(index.at_or_before(i64::MAX).is_some());
    }
}

//! What one process had mapped, over time.

use std::ops::Range;

/// The most ranges that are tried for one address. Only ranges that overlap come near it.
const MAX_OVERLAPS: usize = 4096;

#[derive(Clone, Debug)]
pub struct Mapping {
    pub time: i64,
    pub addresses: Range<u64>,
    pub offset: u64,
    /// An index into the modules; none for anonymous memory.
    pub module: Option<u32>,
}

/// The mappings that have had one and the same range.
struct AddressRange {
    addresses: Range<u64>,
    /// The highest end of this span and those before it.
    reach: u64,
    mappings: Range<usize>,
}

#[derive(Default)]
pub struct AddressSpace {
    /// By range, then by time.
    mappings: Vec<Mapping>,
    spans: Vec<AddressRange>,
    times: Vec<i64>,
}

impl AddressSpace {
    pub fn new(mut mappings: Vec<Mapping>) -> Self {
        mappings.sort_by_key(|it| (it.addresses.start, it.addresses.end, it.time));
        let (mut spans, mut first, mut reach) = (Vec::new(), 0, 0);
        for same in mappings.chunk_by(|a, b| a.addresses == b.addresses) {
            let addresses = same[0].addresses.clone();
            reach = addresses.end.max(reach);
            spans.push(AddressRange {
                addresses,
                reach,
                mappings: first..first + same.len(),
            });
            first += same.len();
        }
        let mut times: Vec<_> = mappings.iter().map(|mapping| mapping.time).collect();
        times.sort_unstable();
        Self {
            mappings,
            spans,
            times,
        }
    }

    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// A number that is the same at two times only if nothing was mapped between them.
    pub fn epoch(&self, time: i64) -> usize {
        self.times.partition_point(|&mapped| mapped <= time)
    }

    /// For each range that holds `address`, its mappings by time.
    fn covering(&self, address: u64) -> impl Iterator<Item = &[Mapping]> {
        let below = &self.spans[..self
            .spans
            .partition_point(|it| it.addresses.start <= address)];
        (below.iter().rev().take(MAX_OVERLAPS))
            .take_while(move |span| span.reach > address)
            .filter(move |span| span.addresses.end > address)
            .map(|span| &self.mappings[span.mappings.clone()])
    }

    /// The latest mapping of `address` that was made by `time`.
    pub fn at(&self, address: u64, time: i64) -> Option<&Mapping> {
        self.covering(address)
            .filter_map(|same| same[..same.partition_point(|it| it.time <= time)].last())
            .max_by_key(|mapping| mapping.time)
    }

    /// The first mapping of `address` at any time.
    pub fn first(&self, address: u64) -> Option<&Mapping> {
        self.covering(address)
            .map(|same| &same[0])
            .min_by_key(|mapping| mapping.time)
    }

    /// Whether `address` has been in more than one file.
    pub fn was_reused(&self, address: u64) -> bool {
        let mut files = self
            .covering(address)
            .flatten()
            .take(MAX_OVERLAPS)
            .filter_map(|it| it.module);
        files
            .next()
            .is_some_and(|first| files.any(|other| other != first))
    }
}

//! What one process had mapped, over time.

use std::ops::Range;

use crate::{gap, last_of};

/// The most ranges that are tried for one address. Only ranges that overlap come near it.
const MAX_OVERLAPS: usize = 4096;

#[derive(Clone, Debug)]
pub struct TimedMapping {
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
pub struct MappingHistory {
    /// By range, then by time.
    mappings: Vec<TimedMapping>,
    spans: Vec<AddressRange>,
    times: Vec<i64>,
    /// Where any mapping starts or ends.
    edges: Vec<u64>,
}

impl MappingHistory {
    pub fn new(mut mappings: Vec<TimedMapping>) -> Self {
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
        let edges = spans
            .iter()
            .map(|it| [it.addresses.start, it.addresses.end]);
        let mut edges = Vec::from_iter(edges.flatten());
        edges.sort_unstable();
        Self {
            mappings,
            spans,
            times,
            edges,
        }
    }

    /// The file of each mapping, if it has one.
    pub fn modules(&self) -> impl Iterator<Item = Option<u32>> {
        self.mappings.iter().map(|it| it.module)
    }

    /// A number that is the same at two times only if nothing was mapped between them.
    pub fn epoch(&self, time: i64) -> usize {
        self.times.partition_point(|&mapped| mapped <= time)
    }

    /// Times and addresses for all of which [`Self::at`] gives the same.
    pub fn unchanged_around(&self, address: u64, time: i64) -> (Range<i64>, Range<u64>) {
        let times = gap(&self.times, time, i64::MIN..i64::MAX);
        (times, gap(&self.edges, address, 0..u64::MAX))
    }

    /// For each range that holds `address`, its mappings by time.
    fn covering(&self, address: u64) -> impl Iterator<Item = &[TimedMapping]> {
        let spans = &self.spans;
        let below = &spans[..spans.partition_point(|it| it.addresses.start <= address)];
        (below.iter().rev().take(MAX_OVERLAPS))
            .take_while(move |span| span.reach > address)
            .filter(move |span| span.addresses.end > address)
            .map(|span| &self.mappings[span.mappings.clone()])
    }

    /// The latest mapping of `address` that was made by `time`.
    pub fn at(&self, address: u64, time: i64) -> Option<&TimedMapping> {
        self.covering(address)
            .filter_map(|same| last_of(same, |it| it.time <= time))
            .max_by_key(|mapping| mapping.time)
    }

    /// The first mapping of `address` at any time.
    pub fn first(&self, address: u64) -> Option<&TimedMapping> {
        let firsts = self.covering(address).map(|same| &same[0]);
        firsts.min_by_key(|mapping| mapping.time)
    }

    /// Whether `address` has been in more than one file.
    pub fn was_reused(&self, address: u64) -> bool {
        let mappings = self.covering(address).flatten().take(MAX_OVERLAPS);
        let mut files = mappings.filter_map(|it| it.module);
        let first = files.next();
        files.any(|other| Some(other) != first)
    }
}

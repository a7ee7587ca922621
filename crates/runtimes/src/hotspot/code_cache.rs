//! Finding the blob of generated code that holds an address.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::structs::{Layout, Memory, number};

/// The interpreter takes 100 KiB, and the largest methods a few hundred.
const MAX_BLOB: u64 = 8 << 20;
/// The most bytes of blobs that are kept, and the most methods' blobs that are watched.
const MAX_KEPT: usize = 32 << 20;
const MAX_WATCHED: usize = 1 << 18;
const MAX_HEAPS: u64 = 8;
/// In the map of segments.
const FREE: u64 = 0xff;

/// A copy of one.
pub struct Blob {
    pub start: u64,
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Blob {
    pub fn word(&self, offset: u64) -> Option<u64> {
        number(&self.bytes, offset, 8)
    }

    pub fn int(&self, offset: u64) -> Option<i64> {
        number(&self.bytes, offset, 4).map(|it| (it as i32).into())
    }

    /// The offset in the blob of the address that is in this member.
    pub fn place(&self, member: u64) -> Option<usize> {
        let offset = self.word(member)?.checked_sub(self.start)?;
        (offset <= self.bytes.len() as u64).then_some(offset as usize)
    }

    pub fn is_method(&self) -> bool {
        self.name.ends_with("nmethod")
    }

    /// Whether the instruction before an offset can be a call.
    pub fn follows_call(&self, offset: usize) -> bool {
        let before = |distance| {
            self.bytes
                .get(offset.wrapping_sub(distance)..)
                .unwrap_or_default()
        };
        let is_indirect =
            |distance| matches!(before(distance), [0xff, form, ..] if form >> 3 & 7 == 2);
        before(5).starts_with(&[0xe8]) || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
    }
}

/// The first place of some instructions.
pub fn find(code: &[u8], wanted: &[u8]) -> Option<usize> {
    code.windows(wanted.len()).position(|it| it == wanted)
}

struct Heap {
    addresses: Range<u64>,
    segments: u64,
    shift: u32,
}

#[derive(Default)]
pub struct CodeCache {
    heaps: Vec<Heap>,
    blobs: BTreeMap<u64, Blob>,
    kept: usize,
    /// The number of the compilation that each method's blob had.
    watched: FxHashMap<u64, u64>,
}

impl CodeCache {
    fn read_heaps(&mut self, memory: Memory<'_>, layout: &Layout) -> Option<()> {
        let list = memory.word(layout.heaps, 0)?;
        let data = memory.word(list, layout.list_data)?;
        let heap = |index| {
            let heap = memory.word(data, 8 * index)?;
            let bound = |member| memory.word(heap, layout.heap_memory + member);
            Some(Heap {
                addresses: bound(layout.space_low)?..bound(layout.space_high)?.min(1 << 48),
                segments: memory.word(heap, layout.heap_segments + layout.space_low)?,
                shift: memory.number(heap, layout.heap_shift, 4)?.min(16) as u32,
            })
        };
        let count = memory.number(list, layout.list_length, 4)?.min(MAX_HEAPS);
        self.heaps = (0..count).map(heap).collect::<Option<_>>()?;
        Some(())
    }

    fn read(&mut self, memory: Memory<'_>, layout: &Layout, address: u64) -> Option<Blob> {
        let holds = |heap: &&Heap| heap.addresses.contains(&address);
        if !self.holds(address) {
            self.read_heaps(memory, layout)?;
        }
        let heap = self.heaps.iter().find(holds)?;
        // Each segment's byte leads back towards the first of its block.
        let mut segment = (address - heap.addresses.start) >> heap.shift;
        let lowest = segment.saturating_sub(MAX_BLOB >> heap.shift);
        while let step @ 1.. = memory
            .number(heap.segments, segment, 1)
            .filter(|&it| it != FREE)?
        {
            segment = segment.checked_sub(step).filter(|&it| it >= lowest)?;
        }
        let block = heap.addresses.start + (segment << heap.shift);
        memory
            .number(block, layout.block_used, 1)
            .filter(|&it| it != 0)?;
        let start = block + layout.block_size;
        let size = memory
            .number(start, layout.blob_size, 4)
            .filter(|&it| it <= MAX_BLOB)?;
        let bytes = memory.bytes(start, size as usize)?;
        let name = memory.name(number(&bytes, layout.blob_name, 8)?)?;
        Some(Blob { start, name, bytes })
    }

    /// Whether an address is in one of the heaps that have been met.
    pub fn holds(&self, address: u64) -> bool {
        self.heaps.iter().any(|it| it.addresses.contains(&address))
    }

    fn kept_at(&self, address: u64) -> Option<&Blob> {
        let (start, blob) = self.blobs.range(..=address).next_back()?;
        (address - start < blob.bytes.len() as u64).then_some(blob)
    }

    pub fn blob_at(&mut self, memory: Memory<'_>, layout: &Layout, address: u64) -> Option<&Blob> {
        if self.kept_at(address).is_none() {
            let blob = self.read(memory, layout, address)?;
            if blob.is_method() {
                (self.watched.len() < MAX_WATCHED).then_some(())?;
                self.watched.entry(blob.start).or_insert(number(
                    &blob.bytes,
                    layout.compile_id,
                    4,
                )?);
            }
            self.kept += blob.bytes.len();
            if self.kept > MAX_KEPT {
                (self.blobs, self.kept) = (BTreeMap::new(), blob.bytes.len());
            }
            self.blobs.insert(blob.start, blob);
        }
        self.kept_at(address)
    }

    /// Forgets the methods' blobs that are no longer in use, well before other code can take their
    /// places, and returns up to `most` of them.
    pub fn sweep(&mut self, memory: Memory<'_>, layout: &Layout, most: usize) -> Vec<u64> {
        let is_gone = |&start: &u64, compilation: &mut u64| {
            let header = memory
                .bytes(start, layout.nmethod_size.min(1024) as usize)
                .unwrap_or_default();
            let is_in_use = number(&header, layout.state, 1) == Some(0);
            !is_in_use || number(&header, layout.compile_id, 4) != Some(*compilation)
        };
        let gone: Vec<_> = self
            .watched
            .extract_if(is_gone)
            .take(most)
            .map(|it| it.0)
            .collect();
        for start in &gone {
            self.kept -= self.blobs.remove(start).map_or(0, |it| it.bytes.len());
        }
        gone
    }
}

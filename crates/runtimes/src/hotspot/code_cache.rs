//! Finding the blob of generated code that holds an address.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::structs::{Layout, Memory, number};
use super::talk::{Method, Stamp};

/// The interpreter takes 100 KiB, and the largest methods a few hundred.
const MAX_BLOB: u64 = 8 << 20;
/// The most bytes of blobs that are kept, and the most methods' blobs that are watched.
const MAX_KEPT: usize = 32 << 20;
const MAX_WATCHED: usize = 1 << 18;
const MAX_HEAPS: u64 = 8;
/// In the map of segments.
const FREE: u64 = 0xff;
/// Compiled code in a later state than this has lost its methods. The state before the first is -1.
const NOT_ENTRANT: i8 = 2;

/// A copy of one.
pub struct Blob {
    pub start: u64,
    pub name: String,
    pub bytes: Vec<u8>,
    /// Those of its methods that have been read, which was while it kept them from being freed.
    pub methods: FxHashMap<u64, Method>,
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

    pub fn stamp(&self, layout: &Layout) -> Stamp {
        let compilation = self.int(layout.compile_id).filter(|_| self.is_method());
        Stamp {
            start: self.start,
            compilation: compilation.unwrap_or(0) as u32,
        }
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

/// Whether compiled code is still in its place, and keeps its methods from being freed.
pub fn is_alive(memory: Memory<'_>, layout: &Layout, stamp: Stamp) -> bool {
    let length = (layout.block_size + layout.nmethod_size).min(1024);
    let block = memory.bytes(stamp.start.wrapping_sub(layout.block_size), length as usize);
    let block = block.unwrap_or_default();
    let member = |place, size| number(&block, layout.block_size + place, size);
    number(&block, layout.block_used, 1).is_some_and(|it| it != 0)
        && member(layout.state, 1).is_some_and(|it| it as i8 <= NOT_ENTRANT)
        && member(layout.compile_id, 4) == Some(stamp.compilation.into())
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
    /// They are kept when the JVM has freed them, for the samples that are yet to be read.
    blobs: FxHashMap<Stamp, Blob>,
    /// The last that was met at each place.
    latest: BTreeMap<u64, Stamp>,
    kept: usize,
    /// The methods' blobs that were asked about without a note.
    watched: FxHashSet<Stamp>,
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

    /// The start of the blob that holds an address now.
    fn locate(&mut self, memory: Memory<'_>, layout: &Layout, address: u64) -> Option<u64> {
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
        Some(block + layout.block_size)
    }

    /// Whether an address is in one of the heaps that have been met.
    pub fn holds(&self, address: u64) -> bool {
        self.heaps.iter().any(|it| it.addresses.contains(&address))
    }

    /// Makes sure that the blob which holds an address now is kept.
    fn fetch(&mut self, memory: Memory<'_>, layout: &Layout, address: u64) -> Option<Stamp> {
        let start = self.locate(memory, layout, address)?;
        let name = memory.name(memory.word(start, layout.blob_name)?)?;
        let size = memory.number(start, layout.blob_size, 4)?;
        (size <= MAX_BLOB).then_some(())?;
        let copy = |length: u64| {
            Some(Blob {
                start,
                name: name.clone(),
                bytes: memory.bytes(start, length as usize)?,
                methods: FxHashMap::default(),
            })
        };
        let stamp = copy(size.min(layout.nmethod_size))?.stamp(layout);
        let is_same = |it: &Blob| it.name == name && it.bytes.len() as u64 == size;
        if !self.blobs.get(&stamp).is_some_and(is_same) {
            let blob = copy(size).filter(|it| it.stamp(layout) == stamp)?;
            self.kept += blob.bytes.len();
            if self.kept > MAX_KEPT {
                (self.blobs, self.latest) = Default::default();
                self.kept = blob.bytes.len();
            }
            self.blobs.insert(stamp, blob);
        }
        self.latest.insert(start, stamp);
        Some(stamp)
    }

    /// The blob that held an address when it had this stamp, or that holds it now. That of a process
    /// which is gone is the last that was met.
    pub fn blob_at(
        &mut self,
        memory: Memory<'_>,
        layout: &Layout,
        address: u64,
        noted: Option<Stamp>,
    ) -> Option<&mut Blob> {
        let stamp = match noted.filter(|it| self.blobs.contains_key(it)) {
            Some(stamp) => stamp,
            None if is_gone(memory, layout) => *self.latest.range(..=address).next_back()?.1,
            None => self.fetch(memory, layout, address)?,
        };
        let blob = self.blobs.get_mut(&stamp)?;
        (address.checked_sub(blob.start)? < blob.bytes.len() as u64).then_some(())?;
        match noted {
            // A stub has no compilation.
            Some(noted) if blob.is_method() => (noted == stamp).then_some(())?,
            Some(noted) => (noted.start == stamp.start).then_some(())?,
            None if blob.is_method() => {
                (self.watched.len() < MAX_WATCHED).then(|| self.watched.insert(stamp))?;
            }
            None => {}
        }
        Some(blob)
    }

    /// Stops watching the blobs that are gone, and returns the starts of up to `most` of them.
    pub fn sweep(&mut self, memory: Memory<'_>, layout: &Layout, most: usize) -> Vec<u64> {
        let gone = self.watched.extract_if(|it| !is_alive(memory, layout, *it));
        gone.take(most).map(|it| it.start).collect()
    }
}

pub fn is_gone(memory: Memory<'_>, layout: &Layout) -> bool {
    memory.word(layout.heaps, 0).is_none()
}

//! Finding the blob of generated code that holds an address.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::isa::ISA;
use super::structs::Vm;
use super::talk::{BlobId, Method};
use crate::bytes::number;
use crate::memory::Memory;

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
    /// What a method of a later version has outside the code cache: its immutable data, and its metadata.
    pub outside: Option<[Vec<u8>; 2]>,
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

    /// The offset of a part that one version gives by its address, and another by its offset.
    pub fn part(&self, address: Option<u64>, offset: Option<u64>) -> Option<usize> {
        match address {
            Some(member) => self.place(member),
            None => self.int(offset?)?.try_into().ok(),
        }
    }

    fn read_outside(&self, vm: Vm<'_>) -> Option<[Vec<u8>; 2]> {
        let read = |start: Option<u64>, size: Option<u64>, skipped: i64| {
            let size = u64::try_from(self.int(size?)? - skipped)
                .ok()
                .filter(|&it| it <= MAX_BLOB)?;
            vm.bytes(
                self.word(start?)?.checked_add_signed(skipped)?,
                size as usize,
            )
        };
        let relocations = self.int(vm.relocation_size?)?;
        Some([
            read(vm.immutable_data, vm.immutable_size, 0)?,
            read(vm.mutable_data, vm.mutable_size, relocations)?,
        ])
    }

    pub fn is_method(&self) -> bool {
        self.name.ends_with("nmethod")
    }

    pub fn stamp(&self, vm: Vm<'_>) -> BlobId {
        let compilation = self.int(vm.compile_id).filter(|_| self.is_method());
        BlobId {
            start: self.start,
            compilation: compilation.unwrap_or(0) as u32,
        }
    }

    /// Whether the instruction before an offset can be a call.
    pub fn follows_call(&self, offset: usize) -> bool {
        self.bytes.get(..offset).is_some_and(ISA.ends_with_call)
    }
}

/// Whether compiled code is still in its place, and keeps its methods from being freed.
pub fn is_alive(vm: Vm<'_>, stamp: BlobId) -> bool {
    // In a later state than this it has lost its methods. The state before the first is -1.
    let not_entrant = if vm.major == 8 { 1 } else { 2 };
    let length = (vm.block_size + vm.nmethod_size).min(1024);
    let block = vm.bytes(stamp.start.wrapping_sub(vm.block_size), length as usize);
    let block = block.unwrap_or_default();
    let member = |place, size| number(&block, vm.block_size + place, size);
    number(&block, vm.block_used, 1).is_some_and(|it| it != 0)
        && member(vm.state, 1).is_some_and(|it| it as i8 <= not_entrant)
        && member(vm.compile_id, 4) == Some(stamp.compilation.into())
}

struct CodeHeap {
    addresses: Range<u64>,
    segments: u64,
    shift: u32,
}

#[derive(Default)]
pub struct CodeCache {
    heaps: Vec<CodeHeap>,
    /// They are kept when the JVM has freed them, for the samples that are yet to be read.
    blobs: FxHashMap<BlobId, Blob>,
    /// The last that was met at each place.
    latest: BTreeMap<u64, BlobId>,
    kept: usize,
    /// The methods' blobs that were asked about without a note.
    watched: FxHashSet<BlobId>,
}

impl CodeCache {
    fn read_heaps(&mut self, vm: Vm<'_>) -> Option<()> {
        let (data, count) = match vm.only_heap {
            Some(place) => (place, 1),
            None => {
                let list = vm.word(vm.heaps?, 0)?;
                (
                    vm.word(list, vm.list_data)?,
                    vm.number(list, vm.list_length, 4)?,
                )
            }
        };
        let heap = |index| {
            let heap = vm.word(data, 8 * index)?;
            let bound = |member| vm.word(heap, vm.heap_memory + member);
            Some(CodeHeap {
                addresses: bound(vm.space_low)?..bound(vm.space_high)?.min(1 << 48),
                segments: vm.word(heap, vm.heap_segments + vm.space_low)?,
                shift: vm.number(heap, vm.heap_shift, 4)?.min(16) as u32,
            })
        };
        self.heaps = (0..count.min(MAX_HEAPS)).map(heap).collect::<Option<_>>()?;
        Some(())
    }

    /// The addresses of all generated code.
    pub fn bounds(&mut self, vm: Vm<'_>) -> Option<Range<u64>> {
        self.read_heaps(vm)?;
        let all = || self.heaps.iter().map(|it| &it.addresses);
        Some(all().map(|it| it.start).min()?..all().map(|it| it.end).max()?)
    }

    /// The start of the blob that holds an address now.
    fn locate(&mut self, vm: Vm<'_>, address: u64) -> Option<u64> {
        let holds = |heap: &&CodeHeap| heap.addresses.contains(&address);
        if !self.holds(address) {
            self.read_heaps(vm)?;
        }
        let heap = self.heaps.iter().find(holds)?;
        // Each segment's byte leads back towards the first of its block.
        let mut segment = (address - heap.addresses.start) >> heap.shift;
        let lowest = segment.saturating_sub(MAX_BLOB >> heap.shift);
        let step_at = |at| vm.number(heap.segments, at, 1).filter(|&it| it != FREE);
        while let step @ 1.. = step_at(segment)? {
            segment = segment.checked_sub(step).filter(|&it| it >= lowest)?;
        }
        let block = heap.addresses.start + (segment << heap.shift);
        (vm.number(block, vm.block_used, 1)? != 0).then_some(block + vm.block_size)
    }

    /// Whether an address is in one of the heaps that have been met.
    pub fn holds(&self, address: u64) -> bool {
        self.heaps.iter().any(|it| it.addresses.contains(&address))
    }

    /// Makes sure that the blob which holds an address now is kept.
    fn fetch(&mut self, vm: Vm<'_>, address: u64) -> Option<BlobId> {
        let start = self.locate(vm, address)?;
        let name = vm.name(vm.word(start, vm.blob_name)?)?;
        let size = vm.number(start, vm.blob_size, 4)?;
        (size <= MAX_BLOB).then_some(())?;
        let copy = |length: u64| {
            Some(Blob {
                start,
                name: name.clone(),
                bytes: vm.bytes(start, length as usize)?,
                outside: None,
                methods: FxHashMap::default(),
            })
        };
        let stamp = copy(size.min(vm.nmethod_size))?.stamp(vm);
        let is_same = |it: &Blob| it.name == name && it.bytes.len() as u64 == size;
        if !self.blobs.get(&stamp).is_some_and(is_same) {
            let mut blob = copy(size).filter(|it| it.stamp(vm) == stamp)?;
            if blob.is_method() && vm.immutable_data.is_some() {
                blob.outside = blob.read_outside(vm).filter(|_| is_alive(vm, stamp));
            }
            self.kept +=
                blob.bytes.len() + blob.outside.iter().flatten().map(Vec::len).sum::<usize>();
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
        vm: Vm<'_>,
        address: u64,
        noted: Option<BlobId>,
    ) -> Option<&mut Blob> {
        let stamp = match noted.filter(|it| self.blobs.contains_key(it)) {
            Some(stamp) => stamp,
            None if vm.is_gone() => *self.latest.range(..=address).next_back()?.1,
            None => self.fetch(vm, address)?,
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
    pub fn sweep(&mut self, vm: Vm<'_>, most: usize) -> Vec<u64> {
        let gone = self.watched.extract_if(|it| !is_alive(vm, *it));
        gone.take(most).map(|it| it.start).collect()
    }
}

//! The ring through which the kernel hands over perf records.

use std::io;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

use crate::perf::bindings::perf_event_mmap_page;
use crate::runtime::page_size;

/// Where the first page keeps the position up to which the kernel has written.
pub const HEAD_OFFSET: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL_OFFSET: usize = offset_of!(perf_event_mmap_page, data_tail);

/// A mapped ring. Positions count bytes since the ring was made, and never wrap.
#[derive(Debug)]
pub struct PerfRing {
    map: MmapRaw,
    data_offset: usize,
    size: usize,
    head: u64,
    tail: u64,
}

impl PerfRing {
    /// Maps a control page and `size` bytes of data, a power of two of whole pages.
    pub fn map(event: BorrowedFd<'_>, size: usize) -> io::Result<Self> {
        let data_offset = page_size();
        if !size.is_power_of_two() || size < data_offset {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let map = MmapOptions::new().len(data_offset + size).map_raw(&event)?;
        let mut ring = Self {
            map,
            data_offset,
            size,
            head: 0,
            tail: 0,
        };
        ring.tail = ring.control(TAIL_OFFSET).load(Ordering::Relaxed);
        ring.head = ring.tail;
        Ok(ring)
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both offsets are aligned and lie in the first page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// The capacity in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The position of the oldest byte that has not been released.
    pub fn tail(&self) -> u64 {
        self.tail
    }

    /// Makes newly written bytes readable, and returns the position of their end.
    pub fn refresh(&mut self) -> u64 {
        let head = self.control(HEAD_OFFSET).load(Ordering::Acquire);
        self.head = head.clamp(self.head, self.tail.saturating_add(self.size as u64));
        self.head
    }

    /// The `len` bytes at `position`, in two parts if they wrap. `None` unless all are readable.
    #[inline]
    pub fn read(&self, position: u64, len: usize) -> Option<(&[u8], &[u8])> {
        if position < self.tail || position.checked_add(len as u64)? > self.head {
            return None;
        }
        let start = position as usize & (self.size - 1);
        let first = len.min(self.size - start);
        // SAFETY: `head - tail <= size`, so both parts lie in the data area. The kernel writes
        // nothing between tail and head, and the tail moves only through `&mut self`. Whoever
        // else holds the event can map it and change these bytes; any value is a valid `u8`,
        // and that is one reason why the reader runs without privilege.
        unsafe {
            let data = self.map.as_ptr().add(self.data_offset);
            Some((
                std::slice::from_raw_parts(data.add(start), first),
                std::slice::from_raw_parts(data, len - first),
            ))
        }
    }

    /// Gives everything before `position` back to the kernel.
    pub fn release(&mut self, position: u64) {
        self.tail = position.clamp(self.tail, self.head);
        self.control(TAIL_OFFSET)
            .store(self.tail, Ordering::Release);
    }
}

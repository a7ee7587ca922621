//! A ring that the kernel did not fill.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering;

use nix::sys::memfd::{MFdFlags, memfd_create};
use unspool_sys::bpf::Shared;
use unspool_sys::ring::{HEAD_OFFSET, PerfRing};
use unspool_sys::runtime::page_size;

use crate::process::wait_until;

pub(crate) fn memory_file() -> File {
    memfd_create("ring_dump", MFdFlags::MFD_CLOEXEC)
        .unwrap()
        .into()
}

pub(crate) fn file_holding(bytes: &[u8]) -> File {
    let file = memory_file();
    file.write_all_at(bytes, 0).unwrap();
    file
}

/// A ring with at least `spare` bytes free, in which `bytes` wrap around the end after `before_wrap` of them.
pub(crate) fn ring_holding(bytes: &[u8], spare: usize, before_wrap: usize) -> PerfRing {
    let size = (bytes.len() + spare).max(page_size()).next_power_of_two();
    let (first, second) = bytes.split_at(before_wrap.min(bytes.len()) & !7);
    let (file, page, tail) = (
        memory_file(),
        page_size() as u64,
        (size - first.len()) as u64,
    );
    file.set_len(page + size as u64).unwrap();
    file.write_all_at(first, page + tail).unwrap();
    file.write_all_at(second, page).unwrap();
    let positions = [tail + bytes.len() as u64, tail].map(u64::to_ne_bytes);
    file.write_all_at(positions.as_flattened(), HEAD_OFFSET as u64)
        .unwrap();
    let mut ring = PerfRing::map(file.as_fd(), size).unwrap();
    // The kernel's rings have all their pages mapped from the start.
    ring.refresh();
    for offset in (0..bytes.len() as u64).step_by(page as usize) {
        std::hint::black_box(ring.read(tail + offset, 1).map(|(byte, _)| byte[0]));
    }
    ring
}

/// The id of the event whose samples carry payloads, in made-up rings.
pub const BPF_OUTPUT: u64 = u64::MAX;

/// The kernel's side of a ring that is being read.
pub(crate) struct RingWriter {
    file: File,
    control: Shared,
    head: u64,
}

impl RingWriter {
    /// Only the pages that are written take memory.
    const SIZE: u64 = 64 << 20;

    pub fn new() -> (Self, PerfRing) {
        let file = memory_file();
        file.set_len(page_size() as u64 + Self::SIZE).unwrap();
        let ring = PerfRing::map(file.as_fd(), Self::SIZE as usize).unwrap();
        let control = Shared::map(file.as_fd(), page_size() / 8).unwrap();
        let head = 0;
        (
            Self {
                file,
                control,
                head,
            },
            ring,
        )
    }

    /// Waits for room, and so loses nothing.
    pub fn write(&mut self, record: &[u8]) {
        let (page, at) = (page_size() as u64, self.head % Self::SIZE);
        self.head += record.len() as u64;
        let [head, tail] = [0, 1].map(|it| &self.control.words()[HEAD_OFFSET / 8 + it]);
        wait_until("room in the ring", || {
            self.head - tail.load(Ordering::Acquire) <= Self::SIZE
        });
        let (first, second) = record.split_at(record.len().min((Self::SIZE - at) as usize));
        self.file.write_all_at(first, page + at).unwrap();
        self.file.write_all_at(second, page).unwrap();
        head.store(self.head, Ordering::Release);
    }
}

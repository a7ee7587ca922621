//! One mapping of a process: asking about it without the text of all, and where its file begins.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

/// The kernel's `struct procmap_query`. Its answer has the same fields as a line of `maps`.
#[derive(Debug, Default)]
#[repr(C)]
#[allow(missing_docs, reason = "they are named as in `maps`")]
pub struct Vma {
    size: u64,
    query_flags: u64,
    query_address: u64,
    pub start: u64,
    pub end: u64,
    flags: u64,
    page_size: u64,
    pub offset: u64,
    pub inode: u64,
    pub major: u32,
    pub minor: u32,
    /// The sizes and addresses of buffers for the name and the build id. Zeros ask for neither.
    buffers: [u64; 3],
}

/// The executable mapping of a file that covers `address`, given the process's open `maps`. It
/// fails before Linux 6.11.
pub fn executable_at(maps: BorrowedFd<'_>, address: u64) -> io::Result<Vma> {
    const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<Vma>(b'f' as u32, 17);
    const EXECUTABLE: u64 = 0x04;
    const FILE_BACKED: u64 = 0x20;
    let mut query = Vma {
        size: size_of::<Vma>() as u64,
        query_flags: EXECUTABLE | FILE_BACKED,
        query_address: address,
        ..Vma::default()
    };
    // SAFETY: the request's number holds the size of `query`, which names no other buffer.
    Errno::result(unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &raw mut query) })?;
    Ok(query)
}

/// Where in a larger file a library may begin whose code is mapped from `offset`, nearest first.
/// It is mapped page by page, so it begins on one.
pub fn embedded_starts(offset: u64) -> impl Iterator<Item = u64> {
    const SMALLEST_PAGE: u64 = 4 << 10;
    /// The most that may lie before a library's code. Chromium has 45 MiB there.
    const MAX_LEAD: u64 = 256 << 20;
    let (first, last) = (offset.saturating_sub(MAX_LEAD).max(1), offset);
    (first.div_ceil(SMALLEST_PAGE)..=last / SMALLEST_PAGE)
        .rev()
        .map(|page| page * SMALLEST_PAGE)
}

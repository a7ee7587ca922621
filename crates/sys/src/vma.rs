//! Asking about one mapping of a process, without the text of all of them.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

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
    offset: u64,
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
    match unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &raw mut query) } {
        0 => Ok(query),
        _ => Err(io::Error::last_os_error()),
    }
}

//! What the kernel tells of a user namespace.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

// From linux/nsfs.h.
const GET_PARENT: u32 = 0xb702;
const GET_OWNER_UID: u32 = 0xb704;

/// The namespace in which it was made, unless that is outside this process's own.
pub fn parent(namespace: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // SAFETY: the request takes no argument.
    let fd = Errno::result(unsafe { libc::ioctl(namespace.as_raw_fd(), GET_PARENT as _, 0) })?;
    // SAFETY: the kernel has just given us this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The user who made it.
pub fn owner(namespace: BorrowedFd<'_>) -> io::Result<u32> {
    let mut uid: libc::uid_t = 0;
    // SAFETY: the request writes one `uid_t`.
    Errno::result(unsafe { libc::ioctl(namespace.as_raw_fd(), GET_OWNER_UID as _, &raw mut uid) })?;
    Ok(uid)
}

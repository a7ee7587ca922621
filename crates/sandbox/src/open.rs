//! Opening a file that something untrusted has named.
//!
//! It is first located with `O_PATH`, which neither opens a device nor waits on a FIFO, and is
//! opened for reading only once it has proved to be regular.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use nix::fcntl::{self, OFlag};
use nix::sys::stat::{Mode, SFlag, fstat};
use nix::sys::statfs::{self, fstatfs};
use unspool_sys::vma::embedded_starts;

/// The link to what a descriptor of ours names.
pub fn link_to(fd: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Opens a located file for reading, if it is regular and not empty.
pub fn regular(located: impl AsFd) -> io::Result<File> {
    let stat = fstat(&located)?;
    // The size also rules out files of the kernel's on which a read waits or takes data away.
    let is_plain = stat.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFREG.bits() && stat.st_size > 0;
    let kind = fstatfs(&located)?.filesystem_type();
    if !is_plain || [statfs::PROC_SUPER_MAGIC, statfs::SYSFS_MAGIC].contains(&kind) {
        return Err(io::Error::other("empty, or not a regular file"));
    }
    // Without `O_NONBLOCK` the holder of a lease could make this wait.
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    Ok(fcntl::open(&link_to(&located), flags, Mode::empty())?.into())
}

/// Opens an ELF file, or an archive with one that begins on a page at or before `offset`. Any other
/// regular file is [`io::ErrorKind::InvalidData`]. So is a core dump, which holds memory.
pub fn holder_of_elf(located: impl AsFd, offset: u64) -> io::Result<File> {
    let file = regular(located)?;
    let begins_elf = |at: u64| {
        let mut start = [0; 18];
        let is_core = |start: &[u8]| matches!(start, [.., 4, 0] | [.., 0, 4]);
        file.read_exact_at(&mut start, at)
            .map(|()| start.starts_with(b"\x7fELF") && !is_core(&start))
    };
    // A file with no name is a compiler's buffer, of which there can be many.
    let is_archive = || {
        file.metadata().is_ok_and(|it| it.nlink() > 0)
            && embedded_starts(offset).any(|at| begins_elf(at).unwrap_or(false))
    };
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0)?;
    match magic == *b"\x7fELF" {
        true if begins_elf(0)? => Ok(file),
        false if is_archive() => Ok(file),
        _ => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "not an ELF program",
        )),
    }
}

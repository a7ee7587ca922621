//! The file that a capture is unpacked into, since it is walked several times and may not fit in memory.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statvfs::fstatvfs;

/// `/tmp` comes last, since it is often in memory.
const FOLDERS: [&str; 2] = ["/var/tmp", "/tmp"];
/// A folder with less is passed over.
const MIN_ROOM: u64 = 128 << 20;
/// Where no folder will do.
const ROOM_IN_MEMORY: u64 = 8 << 30;

/// An empty file with no name, and how much it may take: half of what is free on its disk.
pub fn create() -> io::Result<(File, u64)> {
    let chosen = std::env::var_os("TMPDIR").filter(|it| !it.is_empty());
    let folders = chosen.into_iter().chain(FOLDERS.map(Into::into));
    for file in folders.map(PathBuf::from).flat_map(tempfile::tempfile_in) {
        let half = fstatvfs(&file)
            .map(|it| (it.blocks_available() / 2).saturating_mul(it.fragment_size()));
        if let Ok(room @ MIN_ROOM..) = half {
            return Ok((file, room));
        }
    }
    let file = memfd_create("capture", MFdFlags::MFD_CLOEXEC)?;
    Ok((file.into(), ROOM_IN_MEMORY))
}

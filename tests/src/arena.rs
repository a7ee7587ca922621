//! The memory that a preloaded library shares with the engine.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use unspool_sys::preload::layout::{ARENA_WORDS, AT_VERSION, LAYOUT_VERSION, SMALL_ARENA_WORDS};

/// The name of its memfd, which the library checks.
pub(crate) const ARENA_NAME: &str = "arena";

pub(crate) fn empty_arena(is_small: bool) -> File {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create(ARENA_NAME, flags).unwrap());
    let words = match is_small {
        true => SMALL_ARENA_WORDS,
        false => ARENA_WORDS,
    };
    file.set_len(8 * words as u64).unwrap();
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK)).unwrap();
    file.write_all_at(&LAYOUT_VERSION.to_ne_bytes(), 8 * AT_VERSION as u64)
        .unwrap();
    file
}

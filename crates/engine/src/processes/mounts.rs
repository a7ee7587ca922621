//! Reading `mountinfo`, which is most of what a new process costs, only when it can have changed.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::Mutex;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustc_hash::FxBuildHasher;

/// Far more than a machine with thousands of containers has.
const MAX_SIZE: u64 = 4 << 20;

/// A process's mounts.
pub(crate) struct MountView {
    pub mountinfo: Vec<u8>,
    pub hash: u64,
}

impl MountView {
    pub fn new(mountinfo: Vec<u8>) -> Self {
        Self {
            hash: FxBuildHasher.hash_one(&mountinfo),
            mountinfo,
        }
    }
}

/// The last `mountinfo` that was read whole. The open file tells of changes, but keeps its mount
/// namespace alive, so [`Self::forget`] must be called every now and then.
///
/// Only a job may use it, since closing that file can unmount a stalled file system.
#[derive(Default)]
pub(crate) struct LastMounts(Mutex<Option<(File, Vec<u8>)>>);

fn is_unchanged(file: &File) -> bool {
    let mut changes = [PollFd::new(file.as_fd(), PollFlags::POLLPRI)];
    poll(&mut changes, PollTimeout::ZERO) == Ok(0)
}

impl LastMounts {
    fn replace(&self, new: Option<(File, Vec<u8>)>) -> Option<(File, Vec<u8>)> {
        std::mem::replace(&mut *self.0.lock().ok()?, new)
    }

    /// The text of a process's `mountinfo`.
    pub fn read(&self, file: File) -> io::Result<Vec<u8>> {
        let (mut text, mut reader) = (Vec::with_capacity(4096), (&file).take(MAX_SIZE));
        if let Some((last, known)) = self.replace(None) {
            // A mount's id belongs to one namespace, and its path depends on the process's root.
            let mut lines = known.split_inclusive(|&byte| byte == b'\n');
            let first = lines.next().unwrap_or_default();
            text.resize(first.len(), 0);
            let count = reader.read(&mut text)?;
            text.truncate(count);
            if count > 0 && text == first && is_unchanged(&last) {
                self.replace(Some((last, known.clone())));
                return Ok(known);
            }
        }
        reader.read_to_end(&mut text)?;
        self.replace(Some((file, text.clone())));
        Ok(text)
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_ok_and(|last| last.is_none())
    }

    pub fn forget(&self) {
        self.replace(None);
    }
}

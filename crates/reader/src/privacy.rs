//! Who may read the source files that a page quotes.

use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

/// What is known of the source files that have been opened.
#[derive(Clone, Default)]
pub struct Privacy {
    /// The first that not everyone may read.
    pub private: Option<PathBuf>,
    /// Whether one of those is closed to the user who ran `sudo`.
    is_closed_to_sudoer: bool,
}

fn sudoer() -> Option<u32> {
    let uid = std::env::var("SUDO_UID").ok()?.parse().ok();
    uid.filter(|_| nix::unistd::geteuid().is_root())
}

/// Whether a file has a right, such as 4 for reading, for everyone; or for `user` as its owner.
fn grants(file: &Metadata, right: u32, user: Option<u32>) -> bool {
    let bits = match Some(file.uid()) == user {
        true => right << 6,
        false => right << 3 | right,
    };
    file.mode() & bits == bits
}

/// A file in a closed folder is as private as a closed file.
fn is_open(file: &File, real_path: &Path, user: Option<u32>) -> bool {
    let mut folders = real_path.ancestors().skip(1);
    file.metadata().is_ok_and(|it| grants(&it, 4, user))
        && folders.all(|folder| folder.metadata().is_ok_and(|it| grants(&it, 1, user)))
}

impl Privacy {
    pub fn add(&mut self, file: &File, real_path: &Path) {
        if !is_open(file, real_path, None) {
            self.private.get_or_insert_with(|| real_path.into());
            self.is_closed_to_sudoer |= !is_open(file, real_path, sudoer());
        }
    }

    /// Gives a new private page to the user who ran `sudo`, if its source is theirs. Their browser
    /// could not open root's.
    pub fn hand_over(&self, page: &File) {
        if self.private.is_some() && !self.is_closed_to_sudoer {
            let _ = fchown(page, sudoer(), None);
        }
    }
}

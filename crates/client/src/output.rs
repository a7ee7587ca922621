//! The capture file.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::draft::Successor;
use crate::{Error, ErrorKind};

/// A capture can hold kernel addresses and other users' command lines.
const MODE: u32 = 0o600;

/// Lets only its owner read a regular file, as far as its file system has such rights.
pub fn keep_private(file: &File) -> io::Result<()> {
    let found = file.metadata()?;
    let is_open = found.is_file() && found.mode() & 0o077 != 0;
    let is_anothers = found.uid() != nix::unistd::geteuid().as_raw();
    if is_open && file.set_permissions(Permissions::from_mode(MODE)).is_err() && is_anothers {
        return Err(io::Error::other(
            "it is another user's, and others can read it",
        ));
    }
    Ok(())
}

/// A file that is known to be writable. One that has contents keeps them until the capture is whole.
#[derive(Debug)]
pub(crate) struct Output {
    path: PathBuf,
    file: File,
    /// Not so for a pipe or a device, which can only be appended to.
    is_regular: bool,
    /// The names of the file, if it is to replace another.
    successor: Option<Successor>,
    is_new: bool,
    is_ready: bool,
    written: u64,
    has_failed: bool,
}

impl Output {
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let is_regular = fs::metadata(&path).map_or(true, |found| found.is_file());
        let is_new = fs::symlink_metadata(&path).is_err();
        let mut options = File::options();
        options.read(is_regular).write(true).create(true).mode(MODE);
        let open = || {
            let file = options.open(&path)?;
            // Whoever names a descriptor holds that very file.
            let is_held =
                path.starts_with("/dev") && path.is_symlink() || path.starts_with("/proc");
            if is_held || !is_regular || file.metadata()?.len() == 0 {
                return Ok((file, None));
            }
            let (file, successor) = Successor::of(&path.canonicalize()?, MODE)?;
            io::Result::Ok((file, Some(successor)))
        };
        let (file, successor) = open().map_err(|cause| {
            Error::new(ErrorKind::Output, format!("cannot write {path:?}: {cause}"))
        })?;
        let mut output = Self::opened(path, file);
        (output.successor, output.is_new, output.is_ready) = (successor, is_new, false);
        Ok(output)
    }

    /// One that has been opened, emptied and [made private](keep_private) already.
    pub fn opened(path: PathBuf, file: File) -> Self {
        let is_regular = file.metadata().is_ok_and(|it| it.is_file());
        Self {
            path,
            file,
            is_regular,
            successor: None,
            is_new: false,
            is_ready: true,
            written: 0,
            has_failed: false,
        }
    }

    /// Adds whole frames: all of them, or none.
    pub fn append(&mut self, frames: &[u8]) -> Result<(), Error> {
        if frames.is_empty() || self.has_failed {
            return Ok(());
        }
        if !std::mem::replace(&mut self.is_ready, true) {
            keep_private(&self.file)
                .and_then(|()| self.cut_to_written())
                .map_err(|cause| self.failed(cause))?;
        }
        if let Err(cause) = self.file.write_all(frames) {
            self.has_failed = true;
            // The reader copes with half a frame too.
            let _ = self.cut_to_written();
            return Err(self.failed(cause));
        }
        self.written += frames.len() as u64;
        Ok(())
    }

    fn cut_to_written(&self) -> io::Result<()> {
        match self.is_regular {
            true => self.file.set_len(self.written),
            false => Ok(()),
        }
    }

    /// Fills in the header's end time, whose lack marks a capture that could not be written.
    pub fn finish(&mut self) -> Result<(), Error> {
        if !self.is_regular || self.written == 0 || self.has_failed {
            return Ok(());
        }
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from);
        let now = now.unwrap_or_default().as_nanos() as i64;
        unspool_capture::set_end_time(&mut self.file, now).map_err(|cause| self.failed(cause))
    }

    /// Has a whole capture replace the earlier file.
    pub fn commit(&mut self) -> Result<(), Error> {
        let whole = self.successor.take_if(|_| !self.has_failed);
        let removed = || Successor::of_nameless(&self.file, &self.path).filter(|_| self.is_new);
        let committed = whole.or_else(removed).map_or(Ok(()), |it| it.commit(None));
        committed.map_err(|cause| self.failed(cause))
    }

    fn failed(&self, cause: impl std::fmt::Display) -> Error {
        let message = format!("cannot write {:?}: {cause}", self.path);
        Error::new(ErrorKind::Output, message)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.is_new && self.written == 0 {
            let _ = fs::remove_file(&self.path);
        }
        if let Some(successor) = self.successor.take().filter(|_| self.written > 0) {
            successor.set_aside();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_changes_until_the_capture_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        drop(Output::open(path.clone()).unwrap());
        assert!(!path.exists());

        fs::write(&path, "an earlier capture").unwrap();
        drop(Output::open(path.clone()).unwrap());
        assert_eq!(fs::read(&path).unwrap(), b"an earlier capture");

        let begin = |bytes: &[u8]| {
            let mut output = Output::open(path.clone()).unwrap();
            output.append(bytes).map(|()| output).unwrap()
        };
        drop(begin(b"half"));
        assert_eq!(fs::read(&path).unwrap(), b"an earlier capture");
        assert_eq!(fs::read(folder.path().join("out.part")).unwrap(), b"half");

        begin(b"new").commit().unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(path.metadata().unwrap().mode() & 0o777, MODE);
    }
}

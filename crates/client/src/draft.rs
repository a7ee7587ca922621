//! A file to write, such that nothing which was there is lost.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind::NotFound};
use std::os::fd::RawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::successor::is_unfinished;
pub use crate::successor::{Successor, is_capture, temporary};

/// A capture can hold kernel addresses and other users' command lines.
pub const PRIVATE: u32 = 0o600;

/// What is written.
#[derive(Clone, Copy, Debug)]
pub enum Contents {
    Capture,
    /// With the most rights that its file has, and what tells an earlier one.
    Export(u32, fn(&File) -> bool),
}

impl Contents {
    /// Whether a file is empty, or one of this kind.
    fn fits(self, file: &File) -> bool {
        match self {
            _ if file.metadata().is_ok_and(|it| it.len() == 0) => true,
            Self::Capture => is_capture(file),
            Self::Export(_, is_export) => is_export(file),
        }
    }
}

/// An output that has been checked. Until it is [committed](Self::commit), what was there stays.
/// A capture that is dropped before that is [set aside](Self::set_aside).
#[derive(Debug)]
pub struct Draft {
    /// As the user gave it.
    pub path: PathBuf,
    pub file: File,
    contents: Contents,
    /// None if the file is in its place.
    pub successor: Option<Successor>,
}

/// The descriptor that a name such as `/dev/stdout` stands for.
pub fn descriptor_named(path: &Path) -> Option<RawFd> {
    let streams = ["/dev/stdin", "/dev/stdout", "/dev/stderr"];
    let stream = (0..).zip(streams).find(|it| path == Path::new(it.1));
    let folders = ["/dev/fd", "/proc/self/fd"];
    let number = folders.iter().find_map(|it| path.strip_prefix(it).ok());
    (stream.map(|it| it.0)).or_else(|| number?.to_str()?.parse().ok())
}

/// Whoever names a descriptor holds that very file.
fn is_held(path: &Path) -> bool {
    descriptor_named(path).is_some() || path.starts_with("/proc")
}

/// Opens the file to write to, which is a successor unless it has to be written in place.
fn open(path: &Path, contents: Contents, is_forced: bool) -> io::Result<(File, Option<Successor>)> {
    let refuse = |why: &str| Err(io::Error::other(why));
    let (mut mode, what) = match (contents, descriptor_named(path)) {
        (Contents::Capture, _) => (PRIVATE, "a capture"),
        (_, Some(number)) => return Ok((unspool_sys::fd::take_inherited(number)?.into(), None)),
        (Contents::Export(mode, _), _) => (mode, "one of Unspool's exports"),
    };
    let mut options = File::options();
    options.write(true).create(true).mode(mode);
    let mut in_place = |reads| Ok((options.read(reads).open(path)?, None));
    let target = match path.metadata() {
        Ok(found) if found.is_dir() => return refuse("it is a folder"),
        Ok(found) if !found.is_file() => return in_place(false),
        Ok(found) => {
            let old = File::options().read(true).write(true).open(path)?;
            let real = fs::read_link(unspool_sandbox::open::link_to(&old))?;
            let is_foreign = |file: &File| !is_forced && !contents.fits(file);
            if is_foreign(&old) {
                let remedy = "choose another name, or give --force";
                return refuse(&format!("it exists, and is not {what}; {remedy}"));
            }
            // Whoever made an empty file may hold it open too.
            if found.len() == 0 || is_held(path) {
                return in_place(true);
            }
            let backup = real.with_added_extension("old");
            if let Contents::Export(..) = contents {
                mode &= found.mode();
            } else if backup.exists() && (!backup.is_file() || is_foreign(&File::open(&backup)?)) {
                return refuse(&format!(
                    "it would be kept as {backup:?}, which is not a capture; move that, or give --force"
                ));
            }
            real
        }
        Err(cause) if cause.kind() != NotFound => return Err(cause),
        Err(_) if path.is_symlink() => return in_place(true),
        Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            return refuse("its folder does not exist");
        }
        Err(_) => path.into(),
    };
    Successor::of(&target, mode).map(|(file, successor)| (file, Some(successor)))
}

impl Draft {
    /// Unless it is forced, it refuses to replace a file of another kind.
    pub fn new(path: &Path, contents: Contents, is_forced: bool) -> Result<Self, Error> {
        let (file, successor) = open(path, contents, is_forced).map_err(Error::writing(path))?;
        Ok(Self {
            path: path.into(),
            file,
            contents,
            successor,
        })
    }

    /// Makes a file that is written in place ready for that. What is to be private becomes so, as
    /// far as its file system has such rights.
    pub fn empty(&self) -> Result<(), Error> {
        let (file, failed) = (&self.file, Error::writing(&self.path));
        let found = file.metadata().map_err(&failed)?;
        let (is_private, is_shared) = match self.contents {
            Contents::Capture => (true, false),
            // Others write to the same descriptor, before and after.
            Contents::Export(mode, _) => (mode == PRIVATE, descriptor_named(&self.path).is_some()),
        };
        let must_close = is_private && found.is_file() && found.mode() & 0o077 != 0;
        let close = || file.set_permissions(Permissions::from_mode(PRIVATE));
        if must_close && close().is_err() && found.uid() != nix::unistd::geteuid().as_raw() {
            let cause = io::Error::other("it is another user's, and others can read it");
            return Err(failed(cause));
        }
        match found.is_file() && !is_shared {
            true => file.set_len(0).map_err(failed),
            false => Ok(()),
        }
    }

    /// Whether a commit would replace a file.
    pub fn would_replace(&self) -> bool {
        self.successor.iter().any(|it| it.target.exists())
    }

    /// Gives the file its name. What was there becomes
    /// `FILE.old` if `keeps_older`, unless that would cost a whole capture or a file of another kind.
    pub fn commit(&mut self, keeps_older: bool) -> Result<(), Error> {
        let (replaces, path) = (self.would_replace(), &self.path);
        let removed = || Successor::of_nameless(&self.file, path).filter(|_| !is_held(path));
        let Some(successor) = self.successor.take().or_else(removed) else {
            return Ok(());
        };
        let backup = successor.target.with_added_extension("old");
        let is_free = match self.contents {
            _ if backup.symlink_metadata().is_err() => true,
            Contents::Capture => !is_unfinished(&successor.target),
            export => backup.is_file() && File::open(&backup).is_ok_and(|it| export.fits(&it)),
        };
        let backup = (replaces && keeps_older && is_free).then_some(&*backup);
        // A network file system tells of a full disk only now, and a crash could leave neither file.
        if replaces && backup.is_none() {
            self.file.sync_data().map_err(Error::writing(path))?;
        }
        successor.commit(backup).map_err(Error::writing(path))
    }

    /// Keeps a capture that is not whole. If that is beside a file that it was to replace, it says so.
    pub fn set_aside(&mut self) -> Option<String> {
        let replaces = self.would_replace();
        let part = self.successor.take()?.set_aside();
        let kept = replaces.then(|| format!("{:?} is as it was", self.path))?;
        self.path = part.clone().unwrap_or_default();
        let rest = part.map(|it| format!(", and what had arrived is in {it:?}"));
        Some(kept + &rest.unwrap_or_default())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Contents::Capture = self.contents {
            self.set_aside();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn nothing_changes_until_the_capture_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let begin = |bytes: &[u8]| {
            let mut draft = Draft::new(&path, Contents::Capture, true).unwrap();
            draft.file.write_all(bytes).map(|()| draft).unwrap()
        };
        drop(begin(b""));
        assert!(!path.exists());

        fs::write(&path, "an earlier capture").unwrap();
        for bytes in ["", "half"] {
            drop(begin(bytes.as_bytes()));
            assert_eq!(fs::read(&path).unwrap(), b"an earlier capture");
        }
        assert_eq!(fs::read(folder.path().join("out.part")).unwrap(), b"half");

        begin(b"new").commit(false).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(path.metadata().unwrap().mode() & 0o777, PRIVATE);
    }
}

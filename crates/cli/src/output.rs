//! A file to write, such that nothing which was there is lost.

use std::fs::{self, File};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use unspool_client::draft::{Successor, is_capture, is_unfinished};
use unspool_profile::Format;

use crate::rescuer::Rescuer;

/// What is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It is private, and the one before it is kept.
    Capture,
    Export,
    /// One that quotes what not everyone may read.
    PrivateExport,
}

impl Kind {
    /// Whether a file is empty, or one of this kind.
    fn fits(self, file: &File) -> bool {
        file.metadata().is_ok_and(|it| it.len() == 0)
            || match self {
                Self::Capture => is_capture(file),
                _ => Format::is_export(file),
            }
    }

    /// The most rights that its file has.
    fn mode(self) -> u32 {
        if self == Self::Export { 0o666 } else { 0o600 }
    }
}

/// An output that has been checked. Until it is [committed](Self::commit), what was there stays.
pub struct Draft {
    /// As the user gave it.
    pub path: PathBuf,
    pub file: File,
    kind: Kind,
    /// None if the file is in its place.
    successor: Option<Successor>,
    /// Whether others write to the same descriptor, before and after.
    is_shared: bool,
}

/// The descriptor that a name such as `/dev/stdout` stands for.
pub fn descriptor_named(path: &Path) -> Option<RawFd> {
    let streams = ["/dev/stdin", "/dev/stdout", "/dev/stderr"];
    let stream = (0..).zip(streams).find(|it| path == Path::new(it.1));
    let folders = ["/dev/fd", "/proc/self/fd"];
    let number = folders.iter().find_map(|it| path.strip_prefix(it).ok());
    (stream.map(|it| it.0)).or_else(|| number?.to_str()?.parse().ok())
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}")
}

fn older(path: &Path) -> PathBuf {
    path.with_added_extension("old")
}

impl Draft {
    /// Unless it is forced, it refuses to replace a file of another kind.
    pub fn new(path: &Path, kind: Kind, is_forced: bool) -> anyhow::Result<Self> {
        Self::prepare(path, kind, is_forced).with_context(|| cannot_write(path))
    }

    /// One that is in its place already.
    fn in_place(path: &Path, file: File, kind: Kind) -> Self {
        Self {
            path: path.into(),
            file,
            kind,
            successor: None,
            is_shared: false,
        }
    }

    fn prepare(path: &Path, kind: Kind, is_forced: bool) -> anyhow::Result<Self> {
        if let Some(number) = descriptor_named(path).filter(|_| kind != Kind::Capture) {
            let file = unspool_sys::fd::take_inherited(number)?.into();
            return Ok(Self {
                is_shared: true,
                ..Self::in_place(path, file, kind)
            });
        }
        let mut mode = kind.mode();
        let mut options = File::options();
        options.write(true).create(true).mode(mode);
        let mut target = path.to_owned();
        match path.metadata() {
            Ok(found) if found.is_dir() => bail!("it is a folder"),
            Ok(found) if !found.is_file() => {
                return Ok(Self::in_place(path, options.open(path)?, kind));
            }
            Ok(found) => {
                let old = File::options().read(true).write(true).open(path)?;
                let real = fs::read_link(unspool_sandbox::open::link_to(&old))?;
                let is_foreign = |file: &File| !is_forced && !kind.fits(file);
                if is_foreign(&old) {
                    let what = if kind == Kind::Capture {
                        "a capture"
                    } else {
                        "one of Unspool's exports"
                    };
                    bail!("it exists, and is not {what}; choose another name, or give --force");
                }
                // Whoever made an empty file, or names a descriptor, may hold it open.
                if found.len() == 0 || descriptor_named(path).is_some() || path.starts_with("/proc")
                {
                    return Ok(Self::in_place(path, options.read(true).open(path)?, kind));
                }
                let backup = older(&real);
                if kind == Kind::Capture
                    && backup.exists()
                    && (!backup.is_file() || is_foreign(&File::open(&backup)?))
                {
                    bail!(
                        "it would be kept as {backup:?}, which is not a capture; move that, or give --force"
                    );
                }
                if kind != Kind::Capture {
                    mode &= found.permissions().mode();
                }
                target = real;
            }
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause.into()),
            Err(_) if path.is_symlink() => {
                return Ok(Self::in_place(path, options.read(true).open(path)?, kind));
            }
            Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                bail!("its folder does not exist")
            }
            Err(_) => {}
        }
        let (file, successor) = Successor::of(&target, mode)?;
        Ok(Self {
            successor: Some(successor),
            ..Self::in_place(path, file, kind)
        })
    }

    /// Makes a file that is written in place ready for that.
    pub fn empty(&self) -> anyhow::Result<()> {
        let empty = || {
            if self.kind != Kind::Export {
                unspool_client::keep_private(&self.file)?;
            }
            if !self.is_shared && self.file.metadata()?.is_file() {
                self.file.set_len(0)
            } else {
                Ok(())
            }
        };
        empty().with_context(|| cannot_write(&self.path))
    }

    /// Whether this is a new file that has yet to get its name.
    pub fn is_new(&self) -> bool {
        self.successor.is_some()
    }

    /// Whether a commit would replace a file.
    pub fn would_replace(&self) -> bool {
        self.successor
            .as_ref()
            .is_some_and(|it| it.target().exists())
    }

    /// Gives the file its name. What was there becomes
    /// `FILE.old` if `keeps_older`, unless that would cost a whole capture or a file of another kind.
    pub fn commit(&mut self, keeps_older: bool) -> anyhow::Result<()> {
        let replaces = self.would_replace();
        let is_held = descriptor_named(&self.path).is_some() || self.path.starts_with("/proc");
        let removed = || Successor::of_nameless(&self.file, &self.path).filter(|_| !is_held);
        let Some(successor) = self.successor.take().or_else(removed) else {
            return Ok(());
        };
        let backup = older(successor.target());
        let is_free = backup.symlink_metadata().is_err()
            || match self.kind {
                Kind::Capture => !is_unfinished(successor.target()),
                kind => backup.is_file() && File::open(&backup).is_ok_and(|it| kind.fits(&it)),
            };
        let backup = (replaces && keeps_older && is_free).then_some(&*backup);
        // A network file system tells of a full disk only now, and a crash could leave neither file.
        if replaces && backup.is_none() {
            self.file
                .sync_data()
                .with_context(|| cannot_write(&self.path))?;
        }
        successor
            .commit(backup)
            .with_context(|| cannot_write(&self.path))
    }

    /// Has the file kept if this process is killed before it has its name.
    pub fn rescuer(&self) -> Option<Rescuer> {
        Rescuer::start(&self.file, self.successor.as_ref()?.target())
    }

    /// Keeps a capture that is not whole. If that is beside a file that it was to replace, it says so.
    pub fn set_aside(&mut self) -> Option<String> {
        let replaces = self.would_replace();
        let part = self.successor.take()?.set_aside();
        let kept = replaces.then(|| format!("{:?} is as it was", self.path))?;
        self.path = part.unwrap_or_default();
        Some(match self.path.as_os_str().is_empty() {
            true => kept,
            false => format!("{kept}, and what had arrived is in {:?}", self.path),
        })
    }
}

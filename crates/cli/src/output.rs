//! A file to write, such that nothing which was there is lost.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::RawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tempfile::TempPath;
use unspool_profile::Format;

/// What is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It is private, and the one before it is kept.
    Capture,
    Export,
}

impl Kind {
    /// Whether a file is empty, or one of this kind.
    fn fits(self, mut file: &File) -> bool {
        let mut magic = [0; 4];
        file.metadata().is_ok_and(|it| it.len() == 0)
            || match self {
                Self::Capture => file.read_exact(&mut magic).is_ok() && magic == CAPTURE_MAGIC,
                Self::Export => Format::is_export(file),
            }
    }
}

const CAPTURE_MAGIC: [u8; 4] = 0xfdca_975e_u32.to_le_bytes();
const END_TIME_OFFSET: u64 = 80;

/// An output that has been checked. Until it is [committed](Self::commit), what was there stays.
pub struct Draft {
    /// As the user gave it.
    pub path: PathBuf,
    pub file: File,
    kind: Kind,
    /// The file's own name and the one that it is to get, unless it is written in place.
    names: Option<(TempPath, PathBuf)>,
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

/// Whether the capture at `path` is to take the place of the one before it. The remains of a
/// recording that failed, and is now tried again, do not if they are smaller.
fn outranks_older(path: &Path) -> bool {
    let size = |path: &Path| path.metadata().map_or(0, |it| it.len());
    let mut end_time = [0; 8];
    let read = File::open(path).and_then(|it| it.read_exact_at(&mut end_time, END_TIME_OFFSET));
    let is_finished = read.is_ok() && end_time != [0; 8];
    path.is_file() && (is_finished || size(path) >= size(&older(path)))
}

/// A new file beside `path`. Its name is not hidden, in case a kill leaves it behind.
pub fn temporary(path: &Path, ending: &str, mode: u32) -> io::Result<(File, TempPath)> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix("unspool-")
        .suffix(ending)
        .permissions(Permissions::from_mode(mode));
    let made = builder.tempfile_in(path.parent().unwrap_or(path));
    // Its name means nothing to the user.
    made.map(tempfile::NamedTempFile::into_parts)
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
            kind => kind.into(),
        })
}

impl Draft {
    /// Unless it is forced, it refuses to replace a file of another kind.
    pub fn new(path: &Path, kind: Kind, is_forced: bool) -> anyhow::Result<Self> {
        Self::prepare(path, kind, is_forced).with_context(|| cannot_write(path))
    }

    /// One that is in its place already.
    pub fn in_place(path: &Path, file: File, kind: Kind) -> Self {
        Self {
            path: path.into(),
            file,
            kind,
            names: None,
            is_shared: false,
        }
    }

    fn prepare(path: &Path, kind: Kind, is_forced: bool) -> anyhow::Result<Self> {
        if let Some(number) = descriptor_named(path).filter(|_| kind == Kind::Export) {
            let file = unspool_sys::fd::take_inherited(number)?.into();
            return Ok(Self {
                is_shared: true,
                ..Self::in_place(path, file, kind)
            });
        }
        let mut mode = if kind == Kind::Capture { 0o600 } else { 0o666 };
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
                if kind == Kind::Export {
                    mode = found.permissions().mode();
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
        let (file, name) = temporary(&target, ".part", mode)?;
        Ok(Self {
            path: path.into(),
            file,
            kind,
            names: Some((name, target)),
            is_shared: false,
        })
    }

    /// Makes a file that is written in place ready for that.
    pub fn empty(&self) -> anyhow::Result<()> {
        let empty = || {
            if self.kind == Kind::Capture {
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

    /// Gives the file its name. If that fails, it keeps the one that it has.
    pub fn commit(&mut self) -> anyhow::Result<()> {
        let Some((mut name, target)) = self.names.take() else {
            return Ok(());
        };
        name.disable_cleanup(true);
        let keep_older = match self.kind == Kind::Capture && outranks_older(&target) {
            true => fs::rename(&target, older(&target)),
            false => Ok(()),
        };
        keep_older
            .and_then(|()| fs::rename(&name, &target))
            .with_context(|| {
                self.path = name.to_path_buf();
                format!("{}, so it is in {:?}", cannot_write(&target), self.path)
            })
    }
}

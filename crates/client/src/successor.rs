//! A file that takes another's place only once it is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;
use tempfile::TempPath;
use unspool_capture::{Codec, HEADER_LEN};
use unspool_sandbox::open::link_to;

const CAPTURE_MAGIC: [u8; 4] = 0xfdca_975e_u32.to_le_bytes();
const END_TIME: std::ops::Range<usize> = 80..88;

/// A file's first bytes: those of the header, if it is a capture that Unspool has compressed.
/// Nothing is decompressed here, since this process may be root's.
fn start_of(file: &File) -> Vec<u8> {
    let mut bytes = [0; HEADER_LEN];
    let len = file.read_at(&mut bytes, 0).unwrap_or(0);
    let start = &bytes[..len];
    let header = Codec::of(start).and_then(|it| start.strip_prefix(it.lead_in()));
    header.unwrap_or(start).into()
}

/// Whether a file starts as a capture does. Of one that another tool has compressed, the name tells.
pub fn is_capture(file: &File) -> bool {
    let (start, path) = (
        start_of(file),
        fs::read_link(link_to(file)).unwrap_or_default(),
    );
    let is_named = (path.file_name()).is_some_and(|it| it.to_string_lossy().contains(".syscap."));
    start.starts_with(&CAPTURE_MAGIC) || Codec::of(&start).is_some() && is_named
}

/// Whether a file is what a failed recording has left: a capture without an end time.
pub fn is_unfinished(path: &Path) -> bool {
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    let start = file.as_ref().map(start_of).unwrap_or_default();
    start.starts_with(&CAPTURE_MAGIC) && start.get(END_TIME).is_none_or(|it| it == [0; 8])
}

/// They are not hidden, in case a kill leaves one behind.
fn names_ending_in(ending: &str) -> tempfile::Builder<'_, '_> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("unspool-").suffix(ending);
    builder
}

/// A new file beside `path`.
pub fn temporary(path: &Path, ending: &str, mode: u32) -> io::Result<(File, TempPath)> {
    let mut builder = names_ending_in(ending);
    builder.permissions(Permissions::from_mode(mode));
    let made = builder.tempfile_in(path.parent().unwrap_or(path));
    // Its name means nothing to the user.
    made.map(tempfile::NamedTempFile::into_parts)
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
            kind => kind.into(),
        })
}

/// Copies all of a file, and leaves the position at which others append to it.
fn copy(from: &File, mut to: &File) -> io::Result<()> {
    to.rewind()?;
    io::copy(&mut File::open(link_to(from))?, &mut to).and_then(|size| to.set_len(size))
}

/// A file that is being written, and the name that it is to get. Dropping this removes the file.
///
/// Until then it has no name, where its file system allows that, so a recorded program can neither
/// see it nor remove it.
#[derive(Debug)]
pub struct Successor {
    file: File,
    name: Option<TempPath>,
    /// The name that it is to get.
    pub target: PathBuf,
}

impl Successor {
    /// Makes the file.
    pub fn of(target: &Path, mode: u32) -> io::Result<(File, Self)> {
        let target = std::path::absolute(target)?;
        let mut options = File::options();
        options.read(true).write(true).mode(mode);
        options.custom_flags(nix::libc::O_TMPFILE);
        let (file, name) = match options.open(target.parent().unwrap_or(&target)) {
            Ok(file) => (file, None),
            Err(_) => temporary(&target, ".part", mode).map(|(file, name)| (file, Some(name)))?,
        };
        Ok((file.try_clone()?, Self { file, name, target }))
    }

    /// Takes over a regular file that has no name, or has lost it.
    pub fn of_nameless(file: &File, target: &Path) -> Option<Self> {
        file.metadata()
            .ok()
            .filter(|it| it.is_file() && it.nlink() == 0)?;
        Some(Self {
            file: file.try_clone().ok()?,
            name: None,
            target: std::path::absolute(target).ok()?,
        })
    }

    /// Gives it a name beside that one, which it keeps. The program may have removed their folder.
    fn settle(&mut self) -> io::Result<PathBuf> {
        let found = self.file.metadata()?;
        if let Some(name) = self.name.take().filter(|_| found.nlink() > 0) {
            return Ok(name.keep()?);
        }
        let folder = self.target.parent().unwrap_or(&self.target);
        fs::create_dir_all(folder)?;
        let (from, flags) = (link_to(&self.file), AtFlags::AT_SYMLINK_FOLLOW);
        let link = |name: &Path| Ok(linkat(AT_FDCWD, &from, AT_FDCWD, name, flags)?);
        let name = match names_ending_in(".part").make_in(folder, link) {
            Ok(linked) => linked.into_temp_path(),
            // A file that has had a name cannot get another.
            Err(_) => {
                let (new, name) = temporary(&self.target, ".part", found.mode() & 0o777)?;
                copy(&self.file, &new).map(|()| name)?
            }
        };
        Ok(name.keep()?)
    }

    fn overwrite(&self, backup: Option<&Path>) -> io::Result<()> {
        let old = File::options().write(true).open(&self.target)?;
        backup.map_or(Ok(0), |it| fs::copy(&self.target, it))?;
        copy(&self.file, &old)
    }

    /// Gives it its name, and first moves what is there to `backup`. If that fails, nothing is lost,
    /// and the error says where the file is.
    pub fn commit(mut self, backup: Option<&Path>) -> io::Result<()> {
        let name = self.settle()?;
        let moved = backup.map_or(Ok(()), |it| fs::rename(&self.target, it));
        let named = match moved.and_then(|()| fs::rename(&name, &self.target)) {
            // The target is a mount point, as a container's file may be. Its successor is whole by now.
            Err(cause) if cause.kind() == io::ErrorKind::ResourceBusy => {
                self.overwrite(backup).and_then(|()| fs::remove_file(&name))
            }
            named => named,
        };
        named
            .map_err(|cause| io::Error::new(cause.kind(), format!("{cause}, so it is in {name:?}")))
    }

    /// Keeps an unfinished capture that is not empty, and gives its name: the target's if that is
    /// free, or else `TARGET.part`, in place of the last one.
    pub fn set_aside(mut self) -> Option<PathBuf> {
        self.file.metadata().ok().filter(|it| it.len() > 0)?;
        let name = self.settle().ok()?;
        let part = self.target.with_added_extension("part");
        let free = match self.target.symlink_metadata() {
            Err(_) => Some(self.target),
            Ok(_) => Some(part).filter(|it| it.symlink_metadata().is_err() || is_unfinished(it)),
        };
        let moved = free.filter(|it| fs::rename(&name, it).is_ok());
        moved.or(Some(name))
    }
}

//! A file that takes another's place only once it is whole.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

const CAPTURE_MAGIC: [u8; 4] = 0xfdca_975e_u32.to_le_bytes();
const END_TIME_OFFSET: u64 = 80;

/// Whether a file starts as a capture does.
pub fn is_capture(file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && magic == CAPTURE_MAGIC
}

/// Whether a file is what a failed recording has left: a capture without an end time.
pub fn is_unfinished(path: &Path) -> bool {
    let mut end_time = [0; 8];
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    file.filter(is_capture).is_some_and(|it| {
        it.read_exact_at(&mut end_time, END_TIME_OFFSET).is_err() || end_time == [0; 8]
    })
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

/// The name of a file that is being written, and the one that it is to get. Dropping this removes the file.
#[derive(Debug)]
pub struct Successor {
    name: TempPath,
    target: PathBuf,
}

impl Successor {
    /// Makes the file.
    pub fn of(target: PathBuf, mode: u32) -> io::Result<(File, Self)> {
        let (file, name) = temporary(&target, ".part", mode)?;
        Ok((file, Self { name, target }))
    }

    /// The name that it has.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// The name that it is to get.
    pub fn target(&self) -> &Path {
        &self.target
    }

    /// Gives it that name, and first moves what is there to `backup`. If that fails, nothing is lost,
    /// and the error says where the file is.
    pub fn commit(mut self, backup: Option<&Path>) -> io::Result<()> {
        self.name.disable_cleanup(true);
        backup
            .map_or(Ok(()), |it| fs::rename(&self.target, it))
            .and_then(|()| fs::rename(&self.name, &self.target))
            .map_err(|cause| {
                io::Error::new(
                    cause.kind(),
                    format!("{cause}, so it is in {:?}", self.name()),
                )
            })
    }

    /// Keeps an unfinished capture as `TARGET.part`, in place of the last one, and gives its name.
    pub fn set_aside(mut self) -> PathBuf {
        self.name.disable_cleanup(true);
        let part = self.target.with_added_extension("part");
        let is_free = part.symlink_metadata().is_err() || is_unfinished(&part);
        match is_free && fs::rename(&self.name, &part).is_ok() {
            true => part,
            false => self.name.to_path_buf(),
        }
    }
}

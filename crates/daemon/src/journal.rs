//! A record of the settings that are changed, by which they are put back if the daemon is killed.
//!
//! Each setting has a file with a line for each of the kernel's: the original value, the new one,
//! and the path. The daemon that holds a change keeps that file locked.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tracing::{info, warn};

/// It is emptied at boot, as the settings are.
pub const FOLDER: &str = "/run/unspool";

/// One setting's record. It stays if this is dropped.
pub struct Journal {
    path: PathBuf,
    file: File,
    /// The values that it has. There are few, however often they are set.
    values: Vec<String>,
}

impl Journal {
    pub fn begin(name: &str) -> io::Result<Self> {
        let mut builder = fs::DirBuilder::new();
        builder.recursive(true).mode(0o700).create(FOLDER)?;
        let path = Path::new(FOLDER).join(name);
        let file = File::options().append(true).create(true).open(&path)?;
        file.try_lock()?;
        let values = Vec::new();
        Ok(Self { path, file, values })
    }

    /// Notes a value that is about to be written.
    pub fn note(&mut self, originals: &[(PathBuf, String)], value: &str) -> io::Result<()> {
        if self.values.iter().any(|noted| noted == value) {
            return Ok(());
        }
        let line = |(path, original): &(PathBuf, String)| {
            format!("{original} {value} {}\n", path.display())
        };
        self.file
            .write_all(originals.iter().map(line).collect::<String>().as_bytes())?;
        self.values.push(value.into());
        Ok(())
    }

    /// Says that all is as it was.
    pub fn end(self) {
        let _ = fs::remove_file(self.path);
    }
}

/// Puts back what a daemon that is gone had changed, unless someone has changed it since.
pub fn undo_abandoned() {
    for entry in fs::read_dir(FOLDER).into_iter().flatten().flatten() {
        let Ok(journal) = Journal::begin(&entry.file_name().to_string_lossy()) else {
            continue;
        };
        let text = fs::read_to_string(&journal.path).unwrap_or_default();
        for line in text.lines() {
            if let [original, value, path] = line.splitn(3, ' ').collect::<Vec<_>>()[..]
                && fs::read_to_string(path).is_ok_and(|now| now.trim() == value)
            {
                match fs::write(path, format!("{original}\n")) {
                    Ok(()) => info!(path, original, "undid a change that a killed daemon left"),
                    Err(error) => warn!(path, original, "cannot undo a change: {error}"),
                }
            }
        }
        journal.end();
    }
}

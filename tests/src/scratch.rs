//! A folder for one test's files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{repository, run};

/// A temporary folder in which every user may write.
pub struct Scratch(TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    /// Makes the folder.
    pub fn new() -> Self {
        let folder = TempDir::with_prefix_in("unspool-test-", "/tmp").unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// A path in the folder.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// Builds a C file of `tests/fixtures` without frame pointers, under its name less the ending.
    pub fn compile(&self, source: &str, flags: &[&str]) -> PathBuf {
        let name = Path::new(source).file_stem().unwrap().to_str().unwrap();
        self.compile_with("gcc", source, name, flags)
    }

    /// As [`Scratch::compile`], with a compiler that takes gcc's flags, and under any name.
    pub fn compile_with(&self, cc: &str, source: &str, name: &str, flags: &[&str]) -> PathBuf {
        let output = self.join(name);
        run(Command::new(cc)
            .args(["-O2", "-fomit-frame-pointer", "-fno-optimize-sibling-calls"])
            .arg(repository("tests/fixtures").join(source))
            .args(flags)
            .arg("-o")
            .arg(&output));
        output
    }
}

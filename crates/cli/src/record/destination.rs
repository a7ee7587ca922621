//! Where `record` writes.

use std::path::{Path, PathBuf};

use anyhow::ensure;

/// A function with its shares of the samples, from 0 to 1.
pub struct HotFunction {
    pub name: String,
    pub own: f64,
    pub total: f64,
}

pub struct Destination {
    path: PathBuf,
}

impl Destination {
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        ensure!(
            path != Path::new("-"),
            "standard output is the command's: name a file, or a descriptor such as /dev/fd/3"
        );
        Ok(Self { path: path.into() })
    }

    pub fn capture(&self) -> &Path {
        &self.path
    }

    pub fn hottest_functions(&self) -> Vec<HotFunction> {
        Vec::new()
    }

    pub fn finish(self) -> anyhow::Result<()> {
        Ok(())
    }
}

pub fn is_export(_path: &Path) -> bool {
    false
}

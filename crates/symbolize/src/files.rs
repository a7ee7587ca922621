//! The way to all files.

use std::fs::File;
use std::io;

use serde::{Deserialize, Serialize};

/// A file that is wanted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Wish {
    /// An ELF file, or one with a library inside whose code is at this offset.
    Elf(Vec<u8>, u64),
    /// A `perf-PID.map`.
    JitMap(Vec<u8>),
    /// A file that is named like source code.
    Source(Vec<u8>),
    /// The running kernel's `kallsyms`.
    KernelSymbols,
    /// This machine's `mountinfo`.
    Mounts,
    /// The running kernel's boot id.
    BootId,
}

/// What debuginfod has for a build id.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Artifact {
    DebugInfo,
    Executable,
}

/// A file that is wanted from debuginfod.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    /// The build id.
    pub id: Vec<u8>,
    /// Which of its files.
    pub artifact: Artifact,
    /// What to call it in messages.
    pub label: String,
}

/// Where files come from.
pub trait FileSource: Sync {
    /// Opens a file, and gives its real path.
    fn open(&self, wish: &Wish) -> io::Result<(File, Vec<u8>)>;

    /// Offers files until one is accepted, and returns warnings.
    fn download(&self, order: &Order, accepts: &mut dyn FnMut(File) -> bool) -> Vec<String>;

    /// Whoever asked for the names: this process's user, and the one who ran `sudo`.
    fn users(&self) -> Vec<u32>;

    /// Whether no file is ever to be had, so that there is no work to share among threads.
    fn is_empty(&self) -> bool {
        false
    }
}

/// All of one of the kernel's files, or nothing.
pub(crate) fn read(files: &dyn FileSource, wish: &Wish) -> Vec<u8> {
    let mut text = Vec::new();
    if let Ok((mut file, _)) = files.open(wish) {
        let _ = io::Read::read_to_end(&mut file, &mut text);
    }
    text
}

/// It has none.
pub(crate) struct NoFiles;

impl FileSource for NoFiles {
    fn open(&self, _: &Wish) -> io::Result<(File, Vec<u8>)> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn download(&self, _: &Order, _: &mut dyn FnMut(File) -> bool) -> Vec<String> {
        Vec::new()
    }

    fn is_empty(&self) -> bool {
        true
    }

    fn users(&self) -> Vec<u32> {
        Vec::new()
    }
}

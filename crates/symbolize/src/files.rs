//! The way to all files, and the side of it that opens them. That side parses none.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};
use unspool_sandbox::open;

use crate::Debuginfod;
use crate::root::as_path;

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
pub trait Files: Sync {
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

/// Opens files with this process's rights, whoever wishes for them.
#[derive(Default)]
pub struct OwnFiles(pub Option<Debuginfod>);

fn locate(path: &Path, flags: OFlag) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags((OFlag::O_PATH | flags).bits())
        .open(path)
}

/// Anyone can put a link into `/tmp`, of either kind.
fn open_jit_map(path: &Path) -> io::Result<File> {
    let name = path
        .file_name()
        .and_then(|it| it.to_str())
        .unwrap_or_default();
    let pid = name
        .strip_prefix("perf-")
        .and_then(|it| it.strip_suffix(".map"));
    let located = locate(path, OFlag::O_NOFOLLOW)?;
    let metadata = located.metadata()?;
    if metadata.is_symlink() || metadata.nlink() > 1 {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is a link"));
    }
    match pid.map(str::parse::<u32>) {
        Some(Ok(_)) => open::regular(located),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}

fn open_source(path: &Path) -> io::Result<File> {
    let located = locate(path, OFlag::empty())?;
    match crate::sources::is_source(&fs::read_link(open::link_to(&located))?) {
        true => open::regular(located),
        false => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it is not named like source code",
        )),
    }
}

impl Files for OwnFiles {
    fn open(&self, wish: &Wish) -> io::Result<(File, Vec<u8>)> {
        let file = match wish {
            Wish::Elf(path, offset) => {
                open::holder_of_elf(locate(as_path(path), OFlag::empty())?, *offset)
            }
            Wish::JitMap(path) => open_jit_map(as_path(path)),
            Wish::Source(path) => open_source(as_path(path)),
            Wish::KernelSymbols => File::open("/proc/kallsyms"),
            Wish::Mounts => File::open("/proc/self/mountinfo"),
            Wish::BootId => File::open("/proc/sys/kernel/random/boot_id"),
        }?;
        let path = fs::read_link(open::link_to(&file))?;
        Ok((file, path.into_os_string().into_vec()))
    }

    fn download(&self, order: &Order, accepts: &mut dyn FnMut(File) -> bool) -> Vec<String> {
        self.0
            .as_ref()
            .map_or(Vec::new(), |client| client.find(order, accepts))
    }

    fn users(&self) -> Vec<u32> {
        let by_sudo = std::env::var("SUDO_UID")
            .ok()
            .and_then(|it| it.parse().ok());
        by_sudo
            .into_iter()
            .chain([nix::unistd::geteuid().as_raw()])
            .collect()
    }
}

/// All of one of the kernel's files, or nothing.
pub(crate) fn read(files: &dyn Files, wish: &Wish) -> Vec<u8> {
    let mut text = Vec::new();
    let _ = files
        .open(wish)
        .and_then(|(mut file, _)| io::Read::read_to_end(&mut file, &mut text));
    text
}

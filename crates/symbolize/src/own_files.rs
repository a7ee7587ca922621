//! The side of [`FileSource`] that opens them. It parses none.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::OFlag;
use unspool_sandbox::open;

use crate::{Debuginfod, FileSource, Order, Wish, as_path};

const ENDINGS: &str = "adb ads asm bash c c++ cc cjs clj cpp cppm cr cs cshtml cu cuh cxx d def erb erl ex f f03 f90 f95 fs go groovy h h++ hh hpp hs hxx \
                       inc inl ipp java jl js jsx kt l lua m mjs ml mm nim odin pas php phtml pl pxd pxi py pyx rake razor rb rs s scala swift tcc tpp ts tsx v vb y zig";

/// A profiled program chooses these paths, so only what is named like source may be read. The C++
/// library's headers have no ending.
fn is_source(real_path: &Path) -> bool {
    let is_it = |ending| {
        ENDINGS
            .split(' ')
            .any(|it| OsStr::eq_ignore_ascii_case(ending, it))
    };
    (real_path.extension()).map_or(real_path.starts_with("/usr/include"), is_it)
}

/// Opens files with this process's rights, whoever wishes for them.
#[derive(Default)]
pub struct OwnFiles(pub Option<Debuginfod>);

fn locate(path: &Path, flags: OFlag) -> io::Result<File> {
    let flags = (OFlag::O_PATH | flags).bits();
    File::options().read(true).custom_flags(flags).open(path)
}

fn refusal(why: &str) -> io::Result<File> {
    Err(io::Error::new(io::ErrorKind::InvalidData, why))
}

/// Anyone can put a link into `/tmp`, of either kind.
fn open_jit_map(path: &Path) -> io::Result<File> {
    let name = path.file_name().and_then(|it| it.to_str());
    let pid = name.and_then(|it| it.strip_prefix("perf-")?.strip_suffix(".map"));
    let located = locate(path, OFlag::O_NOFOLLOW)?;
    let metadata = located.metadata()?;
    match pid.map(str::parse::<u32>) {
        _ if metadata.is_symlink() || metadata.nlink() > 1 => refusal("it is a link"),
        Some(Ok(_)) => open::regular(located),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}

fn open_source(path: &Path) -> io::Result<File> {
    let located = locate(path, OFlag::empty())?;
    match is_source(&fs::read_link(open::link_to(&located))?) {
        true => open::regular(located),
        false => refusal("it is not named like source code"),
    }
}

impl FileSource for OwnFiles {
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
        (self.0.as_ref()).map_or(Vec::new(), |client| client.find(order, accepts))
    }

    fn users(&self) -> Vec<u32> {
        let by_sudo = std::env::var("SUDO_UID").unwrap_or_default().parse();
        Vec::from_iter(by_sudo.into_iter().chain([nix::unistd::geteuid().as_raw()]))
    }
}

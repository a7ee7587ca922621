//! The files that `GetProcFile` and `GetProcFd` serve.
//!
//! A file under `/proc` or `/sys` is served if its mode lets everyone read it. That keeps out
//! memory, environments and device registers by kind rather than by name, and still lets through
//! what the kernel hides by other means, such as `maps` and the addresses in `kallsyms`.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::libc;
use unspool_perf::Status;
use unspool_sandbox::open::link_to;
use zbus::fdo;

use crate::limits::{MAX_REPLY_SIZE, reply_too_large};

/// Where clients look for tracefs, and where newer systems mount it.
const TRACING: [&str; 2] = ["/sys/kernel/debug/tracing", "/sys/kernel/tracing"];
/// The only files served from a process's own root. They tell what container it is in.
const CONTAINER_FILES: [&str; 2] = ["root/.flatpak-info", "root/run/.containerenv"];

pub fn read(path: &Path) -> fdo::Result<Vec<u8>> {
    let mut contents = Vec::new();
    let mut limited = open(path)?.take(MAX_REPLY_SIZE as u64 + 1);
    (limited.read_to_end(&mut contents)).map_err(|error| explain(path, &error))?;
    if contents.len() > MAX_REPLY_SIZE {
        return Err(reply_too_large("open the file with GetProcFd"));
    }
    Ok(contents)
}

pub fn open(path: &Path) -> fdo::Result<File> {
    // Nothing is opened for reading before it is known to be a regular file that may be served.
    let file = locate(path).and_then(|found| File::open(link_to(&found)));
    file.map_err(|error| explain(path, &error))
}

fn explain(path: &Path, error: &io::Error) -> fdo::Error {
    let message = format!("cannot serve {path:?}: {error}");
    match error.kind() {
        io::ErrorKind::PermissionDenied => fdo::Error::AccessDenied(message),
        io::ErrorKind::NotFound => fdo::Error::FileNotFound(message),
        _ => fdo::Error::IOError(message),
    }
}

fn refuse<T>(reason: &str) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::PermissionDenied, reason))
}

fn locate(path: &Path) -> io::Result<OwnedFd> {
    if path.components().any(|part| part == Component::ParentDir) {
        return refuse("the path has `..` in it");
    }
    if let Some((process, file)) = container_file(path) {
        return locate_in_container(&process, file);
    }
    if let Ok(rest) = path.strip_prefix(TRACING[0]) {
        let moved = Path::new(TRACING[1]).join(rest);
        return locate_kernel_file(&moved).or_else(|_| locate_kernel_file(path));
    }
    // These are links into /proc/self, and the daemon's mounts and network are its sandbox's.
    if let Ok(rest) = path.strip_prefix("/proc")
        && (rest.starts_with("mounts") || rest.starts_with("net"))
    {
        return locate_kernel_file(&Path::new("/proc/1").join(rest));
    }
    locate_kernel_file(path)
}

fn find_file_below(folder: &Path, path: &Path, resolve: ResolveFlag) -> io::Result<OwnedFd> {
    let mut options = OpenOptions::new();
    let folder = options.read(true).custom_flags(libc::O_PATH).open(folder)?;
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(resolve | ResolveFlag::RESOLVE_BENEATH);
    match openat2(&folder, path, how) {
        Err(nix::Error::ELOOP | nix::Error::EXDEV) => refuse("a link leads elsewhere"),
        Err(error) => Err(error.into()),
        Ok(found) if fs::metadata(link_to(&found))?.is_file() => Ok(found),
        Ok(_) => refuse("it is not a regular file"),
    }
}

fn locate_kernel_file(path: &Path) -> io::Result<OwnedFd> {
    let split = |top| Some((Path::new(top), path.strip_prefix(top).ok()?));
    let Some((top, rest)) = split("/proc").or_else(|| split("/sys")) else {
        return refuse("it is not under /proc or /sys");
    };
    let found = find_file_below(top, rest, ResolveFlag::RESOLVE_NO_MAGICLINKS)?;
    let resolved = fs::read_link(link_to(&found))?;
    if describes_a_tracepoint(&resolved) {
        return Ok(found);
    }
    let has = |path: &Path, bit| fs::metadata(path).map(|metadata| metadata.mode() & bit != 0);
    let mut public = has(&link_to(&found), libc::S_IROTH)?;
    for folder in resolved.ancestors().skip(1) {
        public &= has(folder, libc::S_IXOTH)?;
    }
    match public {
        true => Ok(found),
        false => refuse("only files whose mode lets everyone read them are served"),
    }
}

fn describes_a_tracepoint(path: &Path) -> bool {
    let in_events = |tracing| path.starts_with(Path::new(tracing).join("events"));
    TRACING.into_iter().any(in_events) && (path.ends_with("format") || path.ends_with("id"))
}

/// Splits `/proc/PID/root/FILE`.
fn container_file(path: &Path) -> Option<(PathBuf, &Path)> {
    let mut parts = path.strip_prefix("/proc").ok()?.components();
    let pid: u32 = parts.next()?.as_os_str().to_str()?.parse().ok()?;
    let rest = parts.as_path();
    let is_served = CONTAINER_FILES.iter().any(|file| rest == Path::new(file));
    let file = rest.strip_prefix("root").ok().filter(|_| is_served)?;
    Some((format!("/proc/{pid}").into(), file))
}

/// Anyone can set up a root, and mount there a file that they cannot read.
fn locate_in_container(process: &Path, file: &Path) -> io::Result<OwnedFd> {
    let root = process.join("root");
    let found = find_file_below(&root, file, ResolveFlag::RESOLVE_NO_SYMLINKS)?;
    let metadata = fs::metadata(link_to(&found))?;
    let real_uid = Status(fs::read(process.join("status"))?).number("Uid");
    match metadata.mode() & libc::S_IROTH != 0 || real_uid == Some(metadata.uid()) {
        true => Ok(found),
        false => refuse("the process itself could not read it"),
    }
}

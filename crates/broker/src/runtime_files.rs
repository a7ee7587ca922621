//! The files beside ELF that an unwinder may have, for the names of a language's functions.

use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::fcntl::{self, OFlag, ResolveFlag};
use nix::sys::stat::Mode;
use nix::time::{ClockId, clock_gettime};
use unspool_sandbox::open::{link_to, regular};

use crate::files::{locate_in, path_of};
use crate::proc::TaskFolder;
use crate::protocol::{Denial, MappingClaim};
use crate::scope::TICKS_PER_SECOND;

/// Opens a located file if it begins as a jitdump does.
pub(crate) fn open_dump(located: &OwnedFd, _offset: u64) -> Result<OwnedFd, Denial> {
    let mut magic = [0; 4];
    match regular(located) {
        Ok(file) if file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"DTiJ" => {
            Ok(file.into())
        }
        _ => Err(Denial::NoSuchFile),
    }
}

/// A process's perf map, from the `/tmp` that it sees. Anyone can write there, and an earlier process
/// may have had the same pid.
pub(crate) fn perf_map(task: &TaskFolder) -> Option<OwnedFd> {
    let root = task.locate("root")?;
    let folder = locate_in(&root, Path::new("tmp"), ResolveFlag::RESOLVE_NO_MAGICLINKS)?;
    let name = format!("perf-{}.map", task.pid_in_namespace()?);
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let file = regular(fcntl::openat(folder, name.as_str(), flags, Mode::empty()).ok()?).ok()?;
    let found = file.metadata().ok()?;
    let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?;
    let started = Duration::from_millis(task.stat()?.started * 1000 / TICKS_PER_SECOND);
    let age = Duration::from(uptime).saturating_sub(started) + Duration::from_secs(1);
    let is_recent = found.modified().ok()? >= SystemTime::now().checked_sub(age)?;
    let is_its_own = [0, task.owner()?].contains(&found.uid()) && found.nlink() == 1;
    (is_recent && is_its_own).then(|| file.into())
}

/// A source file of a kind that some runtime reads, below `root`, whatever links lead to it.
pub(crate) fn source(root: &OwnedFd, wanted: &MappingClaim) -> Option<OwnedFd> {
    let located = locate_in(root, path_of(wanted), ResolveFlag::RESOLVE_NO_MAGICLINKS)?;
    let real_path = std::fs::read_link(link_to(&located)).ok()?;
    let extension = real_path.extension()?.to_str()?;
    let is_read = unspool_runtimes::ALL
        .iter()
        .any(|it| it.sources == Some(extension));
    is_read.then(|| regular(located).ok().map(OwnedFd::from))?
}

//! Which processes count as a caller's own: those that the kernel would let them trace.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};

use unspool_broker::Requester;
use unspool_perf::Status;
use unspool_perf::tasks::{self, Stat};
use zbus::fdo;

use crate::errors::{failed, invalid};

/// How often attaching starts over because a thread ended meanwhile.
const ATTEMPTS: usize = 10;

/// A process that a caller named by its pidfd.
pub struct PinnedProcess {
    pidfd: OwnedFd,
    pub pid: i32,
}

impl PinnedProcess {
    pub fn new(pidfd: OwnedFd) -> fdo::Result<Self> {
        let pid = Self::pid_of(&pidfd)?;
        Ok(Self { pidfd, pid })
    }

    pub fn check_alive(&self) -> fdo::Result<()> {
        Self::pid_of(&self.pidfd).map(drop)
    }

    fn pid_of(pidfd: &OwnedFd) -> fdo::Result<i32> {
        let not_a_pidfd = || invalid("a descriptor in pidfds is not a pidfd: use pidfd_open");
        // Other kinds of descriptor can put text of the caller's choosing into their fdinfo.
        let path = |folder| format!("/proc/self/{folder}/{}", pidfd.as_raw_fd());
        let kind = fs::read_link(path("fd")).map_err(|_| not_a_pidfd())?;
        let kind = kind.to_string_lossy();
        if kind != "anon_inode:[pidfd]" && !kind.starts_with("pidfd:[") {
            return Err(not_a_pidfd());
        }
        let info = Status(fs::read(path("fdinfo")).map_err(failed)?);
        match info.number("Pid") {
            Some(pid @ 1..) => Ok(pid),
            Some(0) => Err(invalid("a process is outside the daemon's PID namespace")),
            _ => Err(invalid("a process to record has ended")),
        }
    }
}

/// Whether the kernel detaches events from a process that gains privilege by exec.
///
/// It does unless `fs.suid_dumpable` is 1, a setting for debugging.
pub fn kernel_stops_at_setuid() -> bool {
    fs::read_to_string("/proc/sys/fs/suid_dumpable").is_ok_and(|mode| mode.trim() != "1")
}

/// A process's live threads with their start times, if there are any and all are the owner's.
fn own_threads(owner: &Requester, pid: i32) -> Option<BTreeSet<(i32, u64)>> {
    let mut threads = BTreeSet::new();
    for tid in tasks::threads(pid) {
        match owner.has_thread(pid, tid) {
            Some(true) => threads.extend(Stat::of(tid).map(|stat| (tid, stat.started))),
            Some(false) => return None,
            None => {}
        }
    }
    (!threads.is_empty()).then_some(threads)
}

/// It comes before any password, so it leaves `stat` alone: reading that waits for an exec, which
/// the caller can stall.
pub fn owns(owner: &Requester, pid: i32) -> bool {
    let mut verdicts = tasks::threads(pid)
        .filter_map(|tid| owner.has_thread(pid, tid))
        .peekable();
    verdicts.peek().is_some() && verdicts.all(|is_own| is_own)
}

/// Attaches to those of `family` that are the owner's both before and after, and leaves just those
/// in it. All of `named` must be.
///
/// If a thread ends meanwhile, no one can tell any more what it had become, or which children took
/// its events along. The events are then closed, never having run, and opened anew.
pub fn attach_own<T>(
    owner: &Requester,
    named: &[i32],
    family: &mut Vec<i32>,
    attach: impl Fn(&[i32]) -> fdo::Result<T>,
) -> fdo::Result<T> {
    for _ in 0..ATTEMPTS {
        let with_threads = |&pid: &i32| Some((pid, own_threads(owner, pid)?));
        let before: Vec<_> = family.iter().filter_map(with_threads).collect();
        *family = before.iter().map(|(pid, _)| *pid).collect();
        if let Some(pid) = named.iter().find(|pid| !family.contains(pid)) {
            let message = format!("process {pid} has ended, or is no longer the caller's own");
            return Err(fdo::Error::AccessDenied(message));
        }
        let events = attach(family)?;
        let unchanged = |(pid, threads): &(i32, BTreeSet<_>)| {
            own_threads(owner, *pid).is_some_and(|now| now.is_superset(threads))
        };
        if before.iter().all(unchanged) {
            return Ok(events);
        }
    }
    Err(failed(
        "threads kept ending while the daemon attached: try again, or record from the start",
    ))
}

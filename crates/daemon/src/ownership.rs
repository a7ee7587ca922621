//! Which processes count as a caller's own: those that the kernel would let them trace.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use unspool_broker::Owner;
use unspool_perf::Status;
use unspool_perf::tasks::{self, Stat};
use zbus::fdo;

use crate::errors::{failed, invalid};

/// `CAP_WAKE_ALARM`, which systemd gives to every process of a local session.
const SESSION_CAPABILITIES: u64 = 1 << 35;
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

/// `file_uid` owns the thread's `status`: root, unless the thread is dumpable.
fn is_plainly(owner: &Owner, status: &Status, file_uid: u32) -> Option<bool> {
    let ids = |name| status.numbers(name).map(BTreeSet::<u32>::from_iter);
    let (uids, gids) = (ids("Uid")?, ids("Gid")?);
    let own_group = |gid: &u32| *gid == owner.gid || owner.groups.contains(gid);
    let capabilities = status.mask("CapPrm")?;
    Some(
        uids == [owner.uid].into()
            && gids.len() == 1
            && gids.iter().all(own_group)
            && capabilities & !SESSION_CAPABILITIES == 0
            && file_uid == owner.uid,
    )
}

/// `None` for a thread that has ended or is about to, and for a kernel thread.
fn thread_is_own(owner: &Owner, pid: i32, tid: i32) -> Option<bool> {
    let mut file = File::open(format!("/proc/{pid}/task/{tid}/status")).ok()?;
    let file_uid = file.metadata().ok()?.uid();
    let mut status = Status::default();
    file.read_to_end(&mut status.0).ok()?;
    status.field("VmSize")?;
    let is_in_own_container = || {
        status
            .numbers::<u32>("Uid")
            .is_some_and(|uids| !uids.contains(&0))
            && unspool_broker::container_owner(tid) == Some(owner.uid)
    };
    Some(is_plainly(owner, &status, file_uid) == Some(true) || is_in_own_container())
}

/// A process's live threads with their start times, if there are any and all are the owner's.
fn own_threads(owner: &Owner, pid: i32) -> Option<BTreeSet<(i32, u64)>> {
    let mut threads = BTreeSet::new();
    for tid in tasks::threads(pid) {
        match thread_is_own(owner, pid, tid) {
            Some(true) => threads.extend(Stat::of(tid).map(|stat| (tid, stat.started))),
            Some(false) => return None,
            None => {}
        }
    }
    (!threads.is_empty()).then_some(threads)
}

/// It comes before any password, so it leaves `stat` alone: reading that waits for an exec, which
/// the caller can stall.
pub fn owns(owner: &Owner, pid: i32) -> bool {
    let mut verdicts = tasks::threads(pid)
        .filter_map(|tid| thread_is_own(owner, pid, tid))
        .peekable();
    verdicts.peek().is_some() && verdicts.all(|is_own| is_own)
}

/// Attaches to those of `family` that are the owner's both before and after, and leaves just those
/// in it. All of `named` must be.
///
/// If a thread ends meanwhile, no one can tell any more what it had become, or which children took
/// its events along. The events are then closed, never having run, and opened anew.
pub fn attach_own<T>(
    owner: &Owner,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_trace_of_privilege_makes_a_thread_someone_elses() {
        let owner = Owner {
            uid: 7,
            gid: 8,
            groups: vec![9],
        };
        let judge = |uids: &str, gids: &str, capabilities: &str, file_uid| {
            let status =
                format!("Name:\tUid: 7\nUid:\t{uids}\nGid:\t{gids}\nCapPrm:\t{capabilities}\n");
            is_plainly(&owner, &Status(status.into()), file_uid).unwrap()
        };
        assert!(judge("7 7 7 7", "8 8 8 8", "0", 7));
        assert!(judge("7 7 7 7", "9 9 9 9", "800000000", 7));
        assert!(!judge("7 7 0 7", "8 8 8 8", "0", 7));
        assert!(!judge("7 7 7 7", "8 9 9 9", "0", 7));
        assert!(!judge("7 7 7 7", "5 5 5 5", "0", 7));
        assert!(!judge("7 7 7 7", "8 8 8 8", "2000", 7));
        assert!(!judge("7 7 7 7", "8 8 8 8", "0", 0));
    }
}

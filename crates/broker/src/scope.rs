//! Which processes a recording may ask about, and whose files it may read.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::{AsFd, OwnedFd};

use nix::time::{ClockId, clock_gettime};
use unspool_perf::Status;
use unspool_perf::tasks::{self, Stat};

use crate::proc::TaskFolder;

/// The longest line of ancestors that is followed.
const MAX_GENERATIONS: usize = 256;
/// `CAP_WAKE_ALARM`, which systemd gives to every process of a local session.
const SESSION_CAPABILITIES: u64 = 1 << 35;
/// `USER_HZ`, the unit of the times in `/proc/PID/stat`.
pub(crate) const TICKS_PER_SECOND: u64 = 100;

/// The processes that a recording covers.
#[derive(Debug)]
pub enum Scope {
    /// All of them.
    Everything,
    /// Those in the cgroup whose folder this is, and below it.
    Cgroup(OwnedFd),
    /// These and their descendants.
    Processes {
        /// The processes that the events were attached to.
        pids: Vec<i32>,
        /// If set, only while they belong to this user and have gained no privilege.
        only_uid: Option<u32>,
    },
}

/// The user for whom a recording is made. A file is opened by its path only with their rights.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Requester {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Requester {
    /// Whoever runs this process.
    pub fn current() -> Self {
        let groups = nix::unistd::getgroups().unwrap_or_default();
        Self {
            uid: nix::unistd::geteuid().as_raw(),
            gid: nix::unistd::getegid().as_raw(),
            groups: groups.iter().map(|group| group.as_raw()).collect(),
        }
    }

    /// Whether the kernel would let the owner trace a thread. `None` for one that has ended or is
    /// about to, and for a kernel thread.
    pub fn has_thread(&self, pid: i32, tid: i32) -> Option<bool> {
        self.has_task(&TaskFolder::at(&format!("/proc/{pid}/task/{tid}"))?)
    }

    fn has_task(&self, task: &TaskFolder) -> Option<bool> {
        let (file_uid, status) = (task.owner()?, task.status()?);
        status.field("VmSize")?;
        let is_root = status.numbers::<u32>("Uid")?.contains(&0);
        let is_in_container = || !is_root && task.container_owner() == Some(self.uid);
        Some(self.is_plainly(&status, file_uid) == Some(true) || is_in_container())
    }

    /// `file_uid` owns the thread's files: root, unless the thread is dumpable.
    fn is_plainly(&self, status: &Status, file_uid: u32) -> Option<bool> {
        let ids = |name| status.numbers(name).map(BTreeSet::<u32>::from_iter);
        let (uids, gids) = (ids("Uid")?, ids("Gid")?);
        let own_group = |gid: &u32| *gid == self.gid || self.groups.contains(gid);
        let has_uid = uids == [self.uid].into() && file_uid == self.uid;
        let has_gid = gids.len() == 1 && gids.iter().all(own_group);
        Some(has_uid && has_gid && status.mask("CapPrm")? & !SESSION_CAPABILITIES == 0)
    }

    /// Runs `action` on this thread with the owner's rights to files, or not at all.
    pub(crate) fn with_rights<T>(&self, action: impl FnOnce() -> Option<T>) -> Option<T> {
        let own = Self::current();
        if own.uid == self.uid {
            return action();
        }
        let assume = |who: &Self| {
            unspool_sys::privilege::set_thread_file_identity(who.uid, who.gid, &who.groups)
        };
        let result = assume(self).ok().and_then(|()| action());
        assume(&own).ok().and(result)
    }
}

/// A scope, with what was true of it when the recording began.
pub(crate) struct ScopeGate {
    pub scope: Scope,
    pub owner: Requester,
    /// Each target's pid and start time, which together name it for good.
    targets: HashSet<(i32, u64)>,
    target_uids: HashSet<u32>,
    began: u64,
}

impl ScopeGate {
    pub fn new(scope: Scope, owner: Requester) -> Self {
        let now = clock_gettime(ClockId::CLOCK_BOOTTIME).map(std::time::Duration::from);
        let began = now.map_or(u64::MAX, |now| {
            now.as_millis() as u64 * TICKS_PER_SECOND / 1000
        });
        let (targets, target_uids) = Default::default();
        let mut gate = Self {
            scope,
            owner,
            targets,
            target_uids,
            began,
        };
        for pid in gate.targets().to_vec() {
            let Some(folder) = TaskFolder::open(pid) else {
                continue;
            };
            gate.targets
                .extend(folder.stat().map(|it| (pid, it.started)));
            let maker = folder.container_owner().filter(|&uid| uid != 0);
            gate.target_uids
                .extend(folder.owner().into_iter().chain(maker));
        }
        gate
    }

    /// The processes that the events were attached to, if they were attached to any.
    pub fn targets(&self) -> &[i32] {
        match &self.scope {
            Scope::Processes { pids, .. } => pids,
            _ => &[],
        }
    }

    /// The processes that are in scope now, but for new descendants of the targets.
    pub fn processes(&self) -> Vec<i32> {
        match &self.scope {
            Scope::Everything => tasks::all().collect(),
            Scope::Cgroup(cgroup) => tasks::in_cgroup(cgroup.as_fd()).collect(),
            Scope::Processes { pids, .. } => pids.clone(),
        }
    }

    /// The folder of a task that is alive and in scope.
    pub fn admit(&self, tid: i32) -> Option<TaskFolder> {
        TaskFolder::open(tid).filter(|folder| match &self.scope {
            Scope::Everything => true,
            Scope::Cgroup(cgroup) => folder
                .pid()
                .is_some_and(|pid| tasks::in_cgroup(cgroup.as_fd()).any(|it| it == pid)),
            Scope::Processes { .. } => self.still_admits(folder) && self.descends(folder).is_some(),
        })
    }

    /// Whether an admitted task has gained no privilege that puts it out of scope.
    ///
    /// Ask again after opening anything: the task may have run a setuid program meanwhile.
    pub fn still_admits(&self, folder: &TaskFolder) -> bool {
        let is_limited =
            matches!(self.scope, Scope::Processes { only_uid, .. } if only_uid.is_some());
        !is_limited || self.owner.has_task(folder) == Some(true)
    }

    fn descends(&self, folder: &TaskFolder) -> Option<()> {
        let mut pid = folder.pid()?;
        let mut stat = Stat::of(pid)?;
        for _ in 0..MAX_GENERATIONS {
            // An orphan's ancestry is gone. It is taken for a descendant if it could be one.
            let could_be_one = || {
                TaskFolder::open(pid)
                    .is_some_and(|it| it.belongs_to(|uid| self.target_uids.contains(&uid)))
            };
            if self.targets.contains(&(pid, stat.started))
                || stat.started >= self.began && could_be_one()
            {
                return Some(());
            }
            pid = stat.parent;
            stat = Stat::of(pid).filter(|parent| parent.started <= stat.started)?;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_trace_of_privilege_makes_a_thread_someone_elses() {
        let owner = Requester {
            uid: 7,
            gid: 8,
            groups: vec![9],
        };
        let judge = |uids: &str, gids: &str, capabilities: &str, file_uid| {
            let status =
                format!("Name:\tUid: 7\nUid:\t{uids}\nGid:\t{gids}\nCapPrm:\t{capabilities}\n");
            owner.is_plainly(&Status(status.into()), file_uid).unwrap()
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

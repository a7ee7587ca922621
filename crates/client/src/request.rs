//! A recording's settings with its target opened, as both routes take them.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc;
use unspool_broker::Plan;
use unspool_capture::{Settings, Subject};
use unspool_perf::{Status, events, tasks};

use crate::{Error, ErrorKind};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

pub(crate) struct Request {
    pub target: OpenTarget,
    pub settings: Settings,
    /// The memory for a preloaded library.
    pub arena: Option<OwnedFd>,
}

pub(crate) enum OpenTarget {
    Processes {
        processes: Vec<Process>,
        from_exec: bool,
    },
    Cgroup(OwnedFd),
    Everything,
}

pub(crate) struct Process {
    pub pid: u32,
    pub pidfd: Arc<OwnedFd>,
}

impl Process {
    fn open(pid: u32) -> Result<Self, Error> {
        let opened = unspool_sys::fd::pidfd_open(pid.try_into().unwrap_or(-1));
        let pidfd = opened.map_err(|cause| match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ESRCH | Errno::EINVAL | Errno::ENOENT) => invalid(match process_of(pid) {
                Some(process) => format!("{pid} is a thread: name its process, {process}"),
                None => format!("there is no process {pid}"),
            }),
            _ => Error::cannot(&format!("open process {pid}"))(cause),
        })?;
        Ok(Self {
            pid,
            pidfd: Arc::new(pidfd),
        })
    }
}

fn process_of(thread: u32) -> Option<u32> {
    Status::of(thread.try_into().ok()?)?.number("Tgid")
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidRequest, message)
}

impl OpenTarget {
    pub fn processes(mut pids: Vec<u32>) -> Result<Self, Error> {
        pids.sort_unstable();
        pids.dedup();
        if pids.is_empty() {
            return Err(invalid("the list of processes to record is empty"));
        }
        Ok(Self::Processes {
            processes: pids
                .into_iter()
                .map(Process::open)
                .collect::<Result<_, _>>()?,
            from_exec: false,
        })
    }

    /// Takes a folder, or a name as `/proc/PID/cgroup` gives it.
    pub fn cgroup(path: &Path) -> Result<Self, Error> {
        let below_root = Path::new(CGROUP_ROOT).join(path.strip_prefix("/").unwrap_or(path));
        let is_cgroup = |folder: &&Path| folder.join("cgroup.procs").exists();
        let Some(folder) = [path, &below_root].into_iter().find(is_cgroup) else {
            return Err(invalid(format!(
                "{path:?} is not a cgroup: name a folder under {CGROUP_ROOT}"
            )));
        };
        let mut options = File::options();
        let opened = options
            .read(true)
            .custom_flags(libc::O_DIRECTORY)
            .open(folder);
        let opened = opened.map_err(|cause| invalid(format!("cannot open {folder:?}: {cause}")))?;
        Ok(Self::Cgroup(opened.into()))
    }

    /// The processes that were named; none for a cgroup or the machine.
    pub fn named(&self) -> &[Process] {
        match self {
            Self::Processes { processes, .. } => processes,
            _ => &[],
        }
    }

    /// Whether it is only processes of this user's.
    pub fn is_own(&self) -> bool {
        let is_own = |process: &Process| {
            let folder = std::fs::metadata(format!("/proc/{}", process.pid));
            let uid = nix::unistd::geteuid().as_raw();
            folder.is_ok_and(|folder| folder.uid() == uid)
                || unspool_broker::container_owner(process.pid as i32) == Some(uid)
        };
        !self.named().is_empty() && self.named().iter().all(is_own)
    }

    pub fn for_events(&self) -> events::Target<'_> {
        match *self {
            Self::Processes { from_exec, .. } => {
                let named = self.named().iter().map(|process| process.pid as i32);
                let named: Vec<_> = named.collect();
                let pids = match from_exec {
                    true => named,
                    false => tasks::with_descendants(&named),
                };
                events::Target::Processes { pids, from_exec }
            }
            Self::Cgroup(ref folder) => events::Target::Cgroup(folder.as_fd()),
            Self::Everything => events::Target::Everything,
        }
    }
}

impl Request {
    /// Whether the kernel takes samples.
    pub fn is_sampled(&self) -> bool {
        self.settings.subject() == Subject::Samples
    }

    /// Refuses numbers that are out of range, before anyone is asked for a password.
    pub fn check(&self) -> Result<(), Error> {
        Plan::check(&self.settings).map_err(invalid)
    }
}

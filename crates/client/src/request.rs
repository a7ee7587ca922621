//! A recording's settings with its target opened, as both routes take them.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::OFlag;
use nix::libc;
use nix::sys::stat::Mode;
use unspool_capture::{Settings, Subject};
use unspool_perf::{Status, events, tasks};

use crate::Error;

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

pub(crate) struct Commission {
    pub target: OpenTarget,
    pub settings: Settings,
    /// What the command runs, if there is one.
    pub program: Option<PathBuf>,
    /// The memory for a preloaded library.
    pub arena: Option<OwnedFd>,
    /// The socket on which the command asks for the rings of its marks.
    pub collector: Option<OwnedFd>,
}

pub(crate) enum OpenTarget {
    Processes {
        processes: Vec<NamedProcess>,
        from_exec: bool,
    },
    Cgroup(OwnedFd),
    Everything,
}

#[derive(Clone)]
pub(crate) struct NamedProcess {
    pub pid: u32,
    pub pidfd: Arc<OwnedFd>,
}

impl NamedProcess {
    pub fn open(pid: u32) -> Result<Self, Error> {
        let opened = unspool_sys::fd::pidfd_open(pid.try_into().unwrap_or(-1));
        let errno = opened.as_ref().err().and_then(|it| it.raw_os_error());
        if let Some(libc::ESRCH | libc::EINVAL | libc::ENOENT) = errno {
            return Err(Error::invalid(match process_of(pid) {
                Some(process) => format!("{pid} is a thread: name its process, {process}"),
                None => format!("there is no process {pid}"),
            }));
        }
        let pidfd = Arc::new(opened.map_err(Error::cannot(&format!("open process {pid}")))?);
        Ok(Self { pid, pidfd })
    }
}

fn process_of(thread: u32) -> Option<u32> {
    Status::of(thread.try_into().ok()?)?.number("Tgid")
}

impl OpenTarget {
    pub fn processes(mut pids: Vec<u32>) -> Result<Self, Error> {
        pids.sort_unstable();
        pids.dedup();
        if pids.is_empty() {
            return Err(Error::invalid("the list of processes to record is empty"));
        }
        let processes: Result<_, _> = pids.into_iter().map(NamedProcess::open).collect();
        Ok(Self::Processes {
            processes: processes?,
            from_exec: false,
        })
    }

    /// Takes a folder, or a name as `/proc/PID/cgroup` gives it.
    pub fn cgroup(path: &Path) -> Result<Self, Error> {
        let below_root = Path::new(CGROUP_ROOT).join(path.strip_prefix("/").unwrap_or(path));
        let is_cgroup = |folder: &&Path| folder.join("cgroup.procs").exists();
        let Some(folder) = [path, &below_root].into_iter().find(is_cgroup) else {
            return Err(Error::invalid(format!(
                "{path:?} is not a cgroup: name a folder under {CGROUP_ROOT}"
            )));
        };
        let opened = nix::fcntl::open(folder, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty());
        let failed = |cause| format!("cannot open {folder:?}: {}", std::io::Error::from(cause));
        opened
            .map(Self::Cgroup)
            .map_err(failed)
            .map_err(Error::invalid)
    }

    /// The processes that were named; none for a cgroup or the machine.
    pub fn named(&self) -> &[NamedProcess] {
        match self {
            Self::Processes { processes, .. } => processes,
            _ => &[],
        }
    }

    /// Whether it is only processes of this user's.
    pub fn is_own(&self) -> bool {
        let is_own = |process: &NamedProcess| {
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

impl Commission {
    /// The descriptors for the engine's sources, by name.
    pub fn passed_on(&self) -> impl Iterator<Item = (&'static str, &OwnedFd)> {
        let all = [("arena", &self.arena), ("collector", &self.collector)];
        all.into_iter()
            .filter_map(|(name, fd)| Some((name, fd.as_ref()?)))
    }

    /// Whether the kernel takes samples.
    pub fn is_sampled(&self) -> bool {
        self.settings.subject() == Subject::Samples
    }
}

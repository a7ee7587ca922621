//! One task's folder in `/proc`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{self, AtFlags, OFlag};
use nix::sys::stat::{Mode, fstat, fstatat, stat};
use unspool_perf::Status;
use unspool_perf::tasks::Stat;
use unspool_sandbox::open::link_to;
use unspool_sys::namespace;

use crate::maps::MapsLine;
use crate::protocol::{Inode, Usage};

/// The most of a `maps` file that is searched: about a million mappings.
const MAX_MAPS_SIZE: u64 = 128 << 20;
/// The kernel's own limit.
const MAX_NESTED_NAMESPACES: usize = 33;

/// The user who made the rootless container that a task is in.
pub fn container_owner(tid: i32) -> Option<u32> {
    TaskFolder::open(tid)?.container_owner()
}

/// An open folder keeps naming the same task when its number is reused, so what was checked
/// through it holds for what is then opened through it.
pub(crate) struct TaskFolder(OwnedFd);

impl TaskFolder {
    pub fn open(tid: i32) -> Option<Self> {
        Self::at(&format!("/proc/{tid}"))
    }

    pub fn at(path: &str) -> Option<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        fcntl::open(path, flags, Mode::empty()).ok().map(Self)
    }

    fn open_with(&self, name: &str, flags: OFlag) -> Option<OwnedFd> {
        fcntl::openat(&self.0, name, flags | OFlag::O_CLOEXEC, Mode::empty()).ok()
    }

    pub fn file(&self, name: &str) -> Option<OwnedFd> {
        self.open_with(name, OFlag::O_RDONLY)
    }

    /// What one of the folder's links points to, located but not opened.
    pub fn locate(&self, link: &str) -> Option<OwnedFd> {
        self.open_with(link, OFlag::O_PATH)
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let mut text = Vec::with_capacity(2048);
        File::from(self.file(name)?).read_to_end(&mut text).ok()?;
        Some(text)
    }

    pub fn stat(&self) -> Option<Stat> {
        Stat::parse(&self.read("stat")?)
    }

    pub fn status(&self) -> Option<Status> {
        self.read("status").map(Status)
    }

    pub fn usage(&self) -> Usage {
        let traffic = self.read("io").map(Status).unwrap_or_default();
        let [read, written] = ["rchar", "wchar"].map(|it| traffic.number(it).unwrap_or(0));
        let pages = String::from_utf8(self.read("statm")?).ok()?;
        let bytes = |at| {
            Some(
                pages.split(' ').nth(at)?.parse::<u64>().ok()?
                    * unspool_sys::runtime::page_size() as u64,
            )
        };
        Some([bytes(1)?, read, written, bytes(2)?])
    }

    pub fn has_exited(&self) -> bool {
        let status = self.status();
        status.is_none_or(|it| matches!(it.field("State"), Some([b'Z' | b'X', ..])))
    }

    /// The process that this task is a thread of.
    pub fn pid(&self) -> Option<i32> {
        self.status()?.number("Tgid")
    }

    /// That process's number in its own PID namespace.
    pub fn pid_in_namespace(&self) -> Option<i32> {
        self.status()?.numbers("NStgid")?.pop()
    }

    /// The task's effective uid, or root if it has gained privilege or is not dumpable.
    pub fn owner(&self) -> Option<u32> {
        Some(fstatat(&self.0, "stat", AtFlags::empty()).ok()?.st_uid)
    }

    /// The user who made the rootless container that the task is in, and so may trace it.
    ///
    /// A task that came in from outside with privilege has its files owned by root, and is nobody's.
    pub fn container_owner(&self) -> Option<u32> {
        self.owner().filter(|&uid| uid != 0)?;
        let ours = stat("/proc/self/ns/user").ok()?.st_ino;
        let mut inner = self.file("ns/user")?;
        for _ in 0..MAX_NESTED_NAMESPACES {
            let outer = namespace::parent(inner.as_fd()).ok()?;
            if fstat(&outer).ok()?.st_ino == ours {
                return namespace::owner(inner.as_fd()).ok();
            }
            inner = outer;
        }
        None
    }

    /// Whether the task is a user's, or in a container of theirs.
    pub fn belongs_to(&self, is_user: impl Fn(u32) -> bool) -> bool {
        self.owner().is_some_and(&is_user) || self.container_owner().is_some_and(is_user)
    }

    /// The executable mapping of `inode` at `address`, if the kernel can be asked.
    pub fn executable_at(&self, address: u64, inode: Inode) -> Option<MapsLine<'static>> {
        let vma = unspool_sys::vma::executable_at(self.file("maps")?.as_fd(), address).ok()?;
        let is_of_inode =
            (vma.major, vma.minor, vma.inode) == (inode.major, inode.minor, inode.number);
        is_of_inode.then_some(MapsLine {
            start: vma.start,
            end: vma.end,
            executable: true,
            offset: vma.offset,
            inode,
            printed_path: &[],
        })
    }

    /// The first executable mapping that `wanted` accepts, without its path.
    pub fn find_executable(
        &self,
        wanted: impl Fn(&MapsLine<'_>) -> bool,
    ) -> Option<MapsLine<'static>> {
        let maps = BufReader::new(File::from(self.file("maps")?).take(MAX_MAPS_SIZE));
        maps.split(b'\n').map_while(Result::ok).find_map(|text| {
            let line = MapsLine::parse(&text).filter(|line| line.executable && wanted(line))?;
            Some(MapsLine {
                printed_path: &[],
                ..line
            })
        })
    }

    /// The numbers of the task's descriptors.
    pub fn descriptors(&self) -> impl Iterator<Item = std::ffi::OsString> {
        let entries = std::fs::read_dir(link_to(&self.0).join("fd"));
        entries
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.file_name())
    }
}

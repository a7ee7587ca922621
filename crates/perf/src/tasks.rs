//! The threads and descendants that a process has now, as `/proc` lists them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;

/// The most folders of a cgroup tree that are searched.
const MAX_CGROUPS: usize = 4096;

fn numbered_entries(folder: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The threads of a process; none if it is gone.
pub fn threads(pid: i32) -> impl Iterator<Item = i32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// Every process.
pub fn all() -> impl Iterator<Item = i32> {
    numbered_entries("/proc")
}

/// The processes of a cgroup, and of those below it.
pub fn in_cgroup(cgroup: BorrowedFd<'_>) -> impl Iterator<Item = i32> {
    let top = PathBuf::from(format!("/proc/self/fd/{}", cgroup.as_raw_fd()));
    let mut folders = vec![top];
    let each = std::iter::from_fn(move || {
        let folder = folders.pop()?;
        let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(below.map(|entry| entry.path()));
        Some(Vec::from_iter(
            members.lines().filter_map(|it| it.parse().ok()),
        ))
    });
    // One of another PID namespace is listed as 0.
    each.take(MAX_CGROUPS).flatten().filter(|&pid| pid > 0)
}

/// The numbers in `/proc/PID/stat` that place a process among the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// Its parent.
    pub parent: i32,
    /// When it started, in clock ticks since boot.
    pub started: u64,
    /// The kernel's letter for its state, such as `R`.
    pub state: u8,
    /// The CPU on which it last ran.
    pub cpu: Option<usize>,
}

impl Stat {
    /// Parses the file. The process's name, which it controls, is skipped unread.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let after_name = text.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
        Some(Self {
            state: fields.next()?.bytes().next()?,
            parent: fields.next()?.parse().ok()?,
            started: fields.nth(17)?.parse().ok()?,
            cpu: fields.nth(16).and_then(|it| it.parse().ok()),
        })
    }

    /// Reads the file of a live process or thread.
    pub fn of(pid: i32) -> Option<Self> {
        // For the process's own file, the kernel goes through all its threads.
        Self::parse(&fs::read(format!("/proc/{pid}/task/{pid}/stat")).ok()?)
    }
}

/// These processes and all their living descendants, but for this process and its own.
pub fn with_descendants(pids: &[i32]) -> Vec<i32> {
    let mut children = BTreeMap::<i32, Vec<i32>>::new();
    for pid in all().filter(|&pid| pid != std::process::id() as i32) {
        if let Some(stat) = Stat::of(pid) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    let mut found = BTreeSet::new();
    let mut unvisited = pids.to_vec();
    while let Some(pid) = unvisited.pop() {
        found.insert(pid);
        unvisited.extend(children.remove(&pid).unwrap_or_default());
    }
    found.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_parent() {
        let text = b"7 (a) S 1 \xff\n) R 42 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 9001 0 0\n";
        assert_eq!(
            Stat::parse(text),
            Some(Stat {
                parent: 42,
                started: 9001,
                state: b'R',
                cpu: None,
            })
        );
    }
}

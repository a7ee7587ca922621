//! One life of a pid, and what it was called.

use crate::address_space::MappingHistory;
use crate::{base_name, last_of};

/// The kernel cuts a task's name to this many bytes.
pub const COMM_LEN: usize = 15;

/// Numbers the processes of a capture. A pid that is used twice has two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessId(pub(crate) u32);

/// One life of a pid.
#[derive(Default)]
pub(crate) struct ProcessLife {
    /// As the recorder saw it.
    pub pid: i32,
    pub forked: Option<Fork>,
    pub pid_in_namespace: Option<i32>,
    pub uids: Vec<u32>,
    pub space: MappingHistory,
    /// Short names, by time.
    pub names: Vec<(i64, String)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Fork {
    pub time: i64,
    pub parent: ProcessId,
}

/// The last of `changes` that was made by `time`.
pub(crate) fn latest<T>(changes: &[(i64, T)], time: i64) -> Option<&T> {
    last_of(changes, |change| change.0 <= time).map(|change| &change.1)
}

/// The program's name from the kernel's name for its task, which may have spaces and be cut short.
pub(crate) fn complete_comm<'a>(
    comm: &'a [u8],
    mapped: impl Iterator<Item = &'a [u8]>,
) -> &'a [u8] {
    let completes = |name: &&[u8]| comm.len() == COMM_LEN && name.starts_with(comm);
    mapped.map(base_name).find(completes).unwrap_or(comm)
}

/// The program's short name. A command line is arguments joined by spaces, so a path with spaces
/// can only be told by the kernel's name for the task, `comm`, or by the paths of the `mapped` files.
pub(crate) fn short_name<'a, 'm>(
    command: &'a [u8],
    comm: Option<&[u8]>,
    mapped: impl Iterator<Item = &'m [u8]>,
) -> &'a [u8] {
    let word_end = |from: usize| {
        let space = command[from..].iter().position(|&byte| byte == b' ');
        space.map_or(command.len(), |at| from + at)
    };
    let by_comm = comm.filter(|comm| !comm.is_empty()).and_then(|comm| {
        let mut starts = (0..command.len()).filter(|&at| at == 0 || command[at - 1] == b'/');
        starts.find_map(|at| {
            let end = (command[at..].starts_with(comm)).then(|| word_end(at + comm.len()))?;
            let rest = &command[at + comm.len()..end];
            (rest.is_empty() || comm.len() == COMM_LEN && !rest.contains(&b'/'))
                .then(|| &command[at..end])
        })
    });
    by_comm.unwrap_or_else(|| {
        let mut mapped = mapped.peekable();
        // A kernel thread has no files, and a name such as `kworker/0:1`.
        if mapped.peek().is_none() && !command.starts_with(b"/") && !command.starts_with(b".") {
            return &command[..word_end(0)];
        }
        let program = mapped.find(|path| command.starts_with(path));
        base_name(&command[..word_end(program.map_or(0, <[u8]>::len))])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names() {
        for (command, comm, mapped, name) in [
            ("/usr/bin/cc -o /tmp/x", None, Some("/usr/bin/gcc"), "cc"),
            ("target/release/x a/b", None, Some("/lib/libc.so"), "x"),
            (
                "/my files/my tool -v",
                None,
                Some("/my files/my tool"),
                "my tool",
            ),
            ("./a b/c d e", Some("c d"), Some("/lib/libc.so"), "c d"),
            ("/x/x/x y", Some("x"), None, "x"),
            (
                "/b/build-script-build a",
                Some("build-script-bu"),
                None,
                "build-script-build",
            ),
            ("/usr/bin/firefox", Some("MainThread"), None, "firefox"),
            ("kworker/0:1", None, None, "kworker/0:1"),
        ] {
            let mapped = mapped.map(str::as_bytes).into_iter();
            let found = short_name(command.as_bytes(), comm.map(str::as_bytes), mapped);
            assert_eq!(found, name.as_bytes());
        }
    }
}

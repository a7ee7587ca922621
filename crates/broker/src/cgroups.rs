//! The cgroups that exist, by the ids that samples have for them.

use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::protocol::MAX_CGROUPS;

/// Perf events follow their own hierarchy of the first version where there is one.
const ROOTS: [&str; 3] = [
    "/sys/fs/cgroup/perf_event",
    "/sys/fs/cgroup/unified",
    "/sys/fs/cgroup",
];

/// A cgroup's id is its folder's inode.
pub(crate) fn list() -> Option<Vec<(u64, Vec<u8>)>> {
    let root = ROOTS
        .map(Path::new)
        .into_iter()
        .find(|it| it.join("cgroup.procs").exists())?;
    let (mut all, mut next) = (vec![(root.metadata().ok()?.ino(), PathBuf::new())], 0);
    while let Some((_, parent)) = all.get(next).cloned() {
        let entries = fs::read_dir(root.join(&parent))
            .into_iter()
            .flatten()
            .flatten();
        let folders = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
        all.extend(
            folders
                .map(|it| (it.ino(), parent.join(it.file_name())))
                .take(MAX_CGROUPS - all.len()),
        );
        next += 1;
    }
    // systemd leaves its services at the root of that hierarchy, which so says nothing of them.
    let said = all
        .into_iter()
        .skip(usize::from(root == Path::new(ROOTS[0])));
    Some(Vec::from_iter(said.map(|(id, path)| {
        (id, Path::new("/").join(path).into_os_string().into_vec())
    })))
}

//! From a path inside a process to the paths on this machine that may be the same file.
//!
//! The guesses are generous, because whoever uses one checks the file that it leads to.

use std::path::{Path, PathBuf};

use crate::mounts::{Mount, parse_mountinfo, parse_mounts};
use crate::{CaptureIndex, FileSource, Numbered, ProcessId, Wish, as_path, files};

/// The most paths that are tried for one file. Docker allows 128 layers.
const MAX_GUESSES: usize = 512;

/// This machine's mounts: those of today, and those in the capture.
pub struct Machine {
    mounts: Vec<Mount>,
    pub is_same_boot: bool,
}

impl Machine {
    pub fn new(index: &CaptureIndex<'_>, files: &dyn FileSource) -> Self {
        let mut mounts = parse_mountinfo(&files::read(files, &Wish::Mounts));
        let recorded = index.bundled("/proc/mounts");
        mounts.extend(parse_mounts(&recorded.unwrap_or_default()));
        Self {
            mounts,
            is_same_boot: index.is_from_this_boot(files),
        }
    }
}

/// One process's view of the file system.
pub struct ProcessRoot<'a> {
    pub host: &'a Machine,
    mounts: Vec<Mount>,
    /// A path in the process with its folder on the host, topmost first.
    overlays: Vec<(PathBuf, PathBuf)>,
    /// `/proc/PID/root`, in case the process still runs.
    live: Option<PathBuf>,
}

impl<'a> ProcessRoot<'a> {
    /// What the capture does not say of a process is taken from its nearest ancestor.
    pub fn new(index: &CaptureIndex<'_>, host: &'a Machine, id: ProcessId) -> Self {
        let pids = || index.lineage(id, i64::MAX).map(|(process, _)| process.pid);
        let file = |name: &str| {
            let found = pids().find_map(|pid| index.files.get(format!("/proc/{pid}/{name}")));
            found.and_then(|file| file.read().ok()).unwrap_or_default()
        };
        let frames = pids().find_map(|pid| index.overlays.get(&pid));
        let mut frames = frames.cloned().unwrap_or_default();
        frames.sort_by_key(|overlay| overlay.layer);
        let folders = frames.iter().map(|it| (it.destination, it.source));
        let mut overlays =
            Vec::from_iter(folders.map(|it| (as_path(it.0).into(), as_path(it.1).into())));
        overlays.extend(flatpak_folders(&file("root/.flatpak-info")));
        let live = format!("/proc/{}/root", index.process(id).pid);
        Self {
            host,
            mounts: parse_mountinfo(&file("mountinfo")),
            overlays,
            live: host.is_same_boot.then(|| live.into()),
        }
    }

    /// Where the process's `path` may be, going by its mounts, the likeliest first.
    pub fn translate(&self, path: &Path) -> Numbered<PathBuf> {
        let overlaid = (self.overlays.iter()).filter_map(|(from, to)| rebase(path, from, to));
        // Of mounts at one point the last is on top, and `max_by_key` takes the last.
        let above = self.mounts.iter().filter(|it| path.starts_with(&it.point));
        let mount = above.max_by_key(|mount| mount.point.as_os_str().len());
        let mounted = mount.map_or(Vec::new(), |mount| self.through(mount, path));
        let live = (self.live.iter()).filter_map(|live| rebase(path, Path::new("/"), live));
        Numbered::from_iter(overlaid.chain(mounted).take(MAX_GUESSES).chain(live))
    }

    /// As [`ProcessRoot::translate`], and then the path as it stands.
    pub fn guesses(&self, path: &Path) -> Numbered<PathBuf> {
        let mut guesses = self.translate(path);
        guesses.insert(path.into());
        // OSTree mounts the real root at /sysroot.
        guesses.extend(rebase(path, Path::new("/sysroot"), Path::new("/")));
        guesses
    }

    fn through(&self, mount: &Mount, path: &Path) -> Vec<PathBuf> {
        let Some(inner) = rebase(path, &mount.point, &mount.root) else {
            return Vec::new();
        };
        // A source such as `tmpfs` or `overlay` does not tell one file system from another.
        let same_file_system = |other: &&Mount| {
            let same_device = self.host.is_same_boot && other.device == mount.device;
            let same_source = other.source == mount.source && mount.source.starts_with(b"/");
            other.kind == mount.kind && (same_device || same_source)
        };
        let on_host = self.host.mounts.iter().filter(same_file_system);
        let on_host = on_host.filter_map(|other| rebase(&inner, &other.root, &other.point));
        let layers = mount.layers().into_iter();
        let in_layers = layers.filter_map(|layer| rebase(&inner, Path::new("/"), &layer));
        in_layers.chain(on_host).take(MAX_GUESSES).collect()
    }
}

/// `path`, with its leading `from` replaced by `to`.
pub fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    let rest = path.strip_prefix(from).ok()?;
    // Joining nothing would add a slash, which a bind-mounted file must not have.
    let is_all = rest.as_os_str().is_empty();
    Some(if is_all { to.into() } else { to.join(rest) })
}

/// The folders behind `/app` and `/usr`, from a Flatpak's `.flatpak-info`.
fn flatpak_folders(info: &[u8]) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    info.split(|&byte| byte == b'\n').filter_map(|line| {
        let under = |key: &[u8], inside: &str| {
            Some((inside.into(), as_path(line.strip_prefix(key)?).into()))
        };
        under(b"app-path=", "/app").or_else(|| under(b"runtime-path=", "/usr"))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn guesses(mounts: &str, mountinfo: &str, path: &str) -> Vec<String> {
        let host = Machine {
            mounts: parse_mounts(mounts.as_bytes()),
            is_same_boot: false,
        };
        let root = ProcessRoot {
            host: &host,
            mounts: parse_mountinfo(mountinfo.as_bytes()),
            overlays: flatpak_folders(b"[Instance]\nruntime-path=/flatpak/files\n").collect(),
            live: None,
        };
        let paths = root.guesses(Path::new(path)).into_iter();
        paths.map(|path| path.display().to_string()).collect()
    }

    #[test]
    fn a_bind_mount_with_spaces() {
        let info = "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 8:2 /me/a\\040b /app rw shared:1 - ext4 /dev/b rw";
        let mounts = "/dev/a / ext4 rw 0 0\n/dev/b /my\\040home ext4 rw 0 0";
        assert_eq!(
            guesses(mounts, info, "/app/x"),
            ["/my home/me/a b/x", "/app/x"]
        );
        assert_eq!(guesses(mounts, info, "/app"), ["/my home/me/a b", "/app"]);
        assert_eq!(guesses(mounts, info, "/apple"), ["/apple"]);
    }

    #[test]
    fn a_btrfs_subvolume() {
        let info = "2 1 0:30 /@home/me /app rw - btrfs /dev/a rw,subvol=/@home";
        let mounts = "/dev/a / btrfs rw,subvol=/@ 0 0\n/dev/a /home btrfs rw,subvol=/@home 0 0";
        assert_eq!(guesses(mounts, info, "/app/x"), ["/home/me/x", "/app/x"]);
    }

    #[test]
    fn podman_layers() {
        let info = "1 0 0:40 / / rw - overlay overlay rw,lowerdir=/a:l/B,upperdir=/store/c/diff,workdir=/w";
        assert_eq!(
            guesses("", info, "/x"),
            ["/store/c/diff/x", "/a/x", "/store/l/B/x", "/x"]
        );
    }

    #[test]
    fn ostree_and_flatpak_and_no_mountinfo() {
        let info = "1 0 8:1 /ostree/deploy/1 / rw - xfs /dev/a rw";
        assert_eq!(
            guesses("/dev/a /sysroot xfs ro 0 0", info, "/x"),
            ["/sysroot/ostree/deploy/1/x", "/x"]
        );
        assert_eq!(guesses("", "", "/sysroot/x"), ["/sysroot/x", "/x"]);
        assert_eq!(guesses("", "", "/usr/x"), ["/flatpak/files/x", "/usr/x"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_table_leaves_the_plain_path(table in r"(/|/x| | - |\n|\\|\\377|,|:|lowerdir=|upperdir=|subvol=){0,60}") {
            prop_assert!(guesses(&table, &table, "/x/y").contains(&"/x/y".to_owned()));
        }
    }
}

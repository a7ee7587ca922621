//! The kernel's two tables of mounts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The most lines that are read of a table. The kernel's own limit is 100,000 mounts.
const MAX_MOUNTS: usize = 100_000;

/// One line of a table of mounts.
#[derive(Clone, Debug, Default)]
pub struct Mount {
    /// `major:minor`; empty from `/proc/mounts`.
    pub device: Vec<u8>,
    /// The folder of the file system that is mounted.
    pub root: PathBuf,
    /// Where it is mounted.
    pub point: PathBuf,
    /// The type of the file system.
    pub kind: Vec<u8>,
    /// The device's path, or what stands for it.
    pub source: Vec<u8>,
    /// Still escaped, since a value may hold an escaped comma.
    options: Vec<u8>,
}

impl Mount {
    fn options<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let all = self.options.split(|&byte| byte == b',');
        all.filter_map(|option| option.strip_prefix(key.as_bytes()))
    }

    /// The folders of an overlayfs mount, topmost first.
    pub fn layers(&self) -> Vec<PathBuf> {
        let upper = self.options("upperdir=").next().map(path);
        let lists = self.options("lowerdir=");
        let lower = lists.flat_map(|list| list.split(|&byte| byte == b':'));
        // Podman shortens long lists to paths from its store, which holds `LAYER/diff`.
        let store = upper.as_deref().and_then(|upper| upper.ancestors().nth(2));
        let lower = lower.chain(self.options("lowerdir+="));
        let lower = lower.map(|layer| store.unwrap_or(Path::new("/")).join(path(layer)));
        upper.iter().cloned().chain(lower).collect()
    }
}

/// Reads `/proc/PID/mountinfo`.
pub fn parse_mountinfo(text: &[u8]) -> Vec<Mount> {
    parse(text, |fields| {
        let [_, _, device, root, point, rest @ ..] = fields else {
            return None;
        };
        let dash = rest.iter().position(|&field| field == b"-")?;
        let [kind, source, options, ..] = rest[dash + 1..] else {
            return None;
        };
        Some(Mount {
            device: device.to_vec(),
            root: path(root),
            ..mount(source, point, kind, options)
        })
    })
}

/// Reads `/proc/mounts`, which tells of a mount's root only for a btrfs subvolume.
pub fn parse_mounts(text: &[u8]) -> Vec<Mount> {
    parse(text, |fields| {
        let [source, point, kind, options, ..] = fields else {
            return None;
        };
        let mount = mount(source, point, kind, options);
        let root = Path::new("/").join(path(mount.options("subvol=").next().unwrap_or_default()));
        Some(Mount { root, ..mount })
    })
}

fn parse(text: &[u8], line: impl Fn(&[&[u8]]) -> Option<Mount>) -> Vec<Mount> {
    let lines = text.split(|&byte| byte == b'\n').take(MAX_MOUNTS);
    lines
        .filter_map(|text| line(&text.splitn(32, |&byte| byte == b' ').collect::<Vec<_>>()))
        .collect()
}

fn mount(source: &[u8], point: &[u8], kind: &[u8], options: &[u8]) -> Mount {
    Mount {
        source: source.to_vec(),
        point: path(point),
        kind: kind.to_vec(),
        options: options.to_vec(),
        ..Mount::default()
    }
}

/// Undoes the kernel's octal escapes, such as `\040` for a space.
fn path(mut escaped: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let Some(&byte) = escaped.split_off_first() {
        let digits = escaped.get(..3).filter(|it| byte == b'\\' && it[0] != b'+');
        let octal = digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, 8).ok());
        escaped = &escaped[octal.map_or(0, |_| 3)..];
        bytes.push(octal.unwrap_or(byte));
    }
    OsString::from_vec(bytes).into()
}

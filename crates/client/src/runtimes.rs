//! The flags that a command's runtimes are given, and removing the files that those make node leave.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use unspool_capture::{Body, Frame};
use unspool_runtimes::jit::is_dump_path;

/// The most processes whose files are removed.
const MAX_DUMPS: usize = 1 << 16;
/// Whoever gives node one of these wants its files.
const OWN_FLAGS: [&[u8]; 4] = [b"--perf-prof", b"--perf-basic-prof", b"--prof", b"--log"];
/// What V8 alone puts into the unused field of a jitdump's header.
const V8_MARK: (u64, [u8; 4]) = (16, 0xdead_beef_u32.to_le_bytes());

fn wants_files(words: &[u8]) -> bool {
    let mut words = words.split(u8::is_ascii_whitespace);
    words.any(|word| OWN_FLAGS.contains(&word))
}

/// The value that the command would get.
pub(crate) fn inherited(command: &Command, variable: &str) -> Option<OsString> {
    match command.get_envs().find(|it| it.0 == variable) {
        Some((_, given)) => given.map(OsStr::to_owned),
        None => std::env::var_os(variable),
    }
}

/// Puts each runtime's flags before the user's own, which so have the last word. Returns what
/// removes their files, unless the user has asked for those too.
pub(crate) fn add_flags(command: &mut Command) -> Option<Cleanup> {
    let mut is_wanted = command.get_args().any(|it| wants_files(it.as_bytes()));
    let languages = unspool_languages::ALL.iter();
    for (variable, flags) in languages.filter_map(|it| it.environment()) {
        let mut value = OsString::from(flags);
        if let Some(own) = inherited(command, variable) {
            is_wanted |= wants_files(own.as_bytes());
            value.extend([" ".into(), own]);
        }
        command.env(variable, value);
    }
    // A file's times come from a coarser clock.
    let since = SystemTime::now() - Duration::from_millis(50);
    (!is_wanted).then_some(Cleanup { since })
}

/// The jitdumps of a command and its descendants, as the capture tells of them.
#[derive(Debug, Default)]
pub(crate) struct Dumps {
    paths: BTreeMap<i32, PathBuf>,
    wanted: HashSet<i32>,
}

impl Dumps {
    /// Takes a frame of the command or a descendant.
    pub fn add(&mut self, frame: &Frame<'_>) {
        let pid = frame.stamp.pid;
        match frame.body {
            Body::Process(words) if wants_files(words) => {
                self.wanted.insert(pid);
            }
            Body::Map(map) if is_dump_path(map.path) && self.paths.len() < MAX_DUMPS => {
                self.paths.insert(pid, OsStr::from_bytes(map.path).into());
            }
            _ => {}
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let unwanted = self.paths.iter().filter(|it| !self.wanted.contains(it.0));
        unwanted.map(|it| it.1.as_path())
    }
}

/// Removes what V8 has written since the command started. The paths come from the profiled program,
/// so a file goes only if its name, its age and its kind all fit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cleanup {
    since: SystemTime,
}

impl Cleanup {
    fn is_new(self, path: &Path) -> bool {
        let found = path.symlink_metadata().ok().filter(|it| it.is_file());
        found.and_then(|it| it.created().or(it.modified()).ok()) >= Some(self.since)
    }

    fn has_mark_of_v8(dump: &Path) -> Option<bool> {
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let located = nix::fcntl::open(dump, flags, Mode::empty()).ok()?;
        let (file, mut mark) = (unspool_sandbox::open::regular(located).ok()?, [0; 4]);
        file.read_exact_at(&mut mark, V8_MARK.0).ok()?;
        Some(mark == V8_MARK.1)
    }

    pub fn sweep(self, dump: &Path) -> Option<()> {
        let name = dump.file_name()?.to_str()?.strip_prefix("jit-")?;
        let pid: u32 = name.strip_suffix(".dump")?.parse().ok()?;
        let log_ending = format!("-{pid}-v8.log");
        let is_log = |name: &OsString| {
            name.as_bytes().starts_with(b"isolate-0x")
                && name.as_bytes().ends_with(log_ending.as_bytes())
        };
        let entries = fs::read_dir(dump.parent()?).ok()?.flatten();
        let logs = entries.map(|it| it.file_name()).filter(is_log);
        let mut files = Vec::from_iter(logs.map(|it| dump.with_file_name(it)));
        // A node that was killed early has written nothing yet.
        if Self::has_mark_of_v8(dump).unwrap_or(!files.is_empty()) {
            files.extend([dump.into(), format!("/tmp/perf-{pid}.map").into()]);
            files.retain(|it| self.is_new(it));
            files.iter().for_each(|it| drop(fs::remove_file(it)));
        }
        Some(())
    }
}

//! Running a test in mount and PID namespaces of its own.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use crate::extent::{MARKER, is_full_run, is_isolated};
use crate::{programs, run, users};

/// After this many seconds a test is taken to hang.
const TEST_TIMEOUT: &str = "240";

/// Runs the calling test again in new namespaces, and there runs `body`.
///
/// Inside, `/run` is empty, so the machine's bus is out of reach, and each [`crate::User`] exists.
/// Whatever the test mounts or starts ends with it.
pub fn isolated(body: impl FnOnce()) {
    if is_isolated() {
        prepare();
        return body();
    }
    let current = thread::current();
    let test = current.name().expect("a test's thread has its name");
    let mut command = in_namespaces(&["timeout", "--signal=KILL", TEST_TIMEOUT]);
    command.args(["--exact", test, "--include-ignored", "--nocapture"]);
    let output = command.output().expect("unshare");
    let stdout = String::from_utf8_lossy(&output.stdout);
    println!("{stdout}{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        output.status.success() && stdout.contains(" 1 passed"),
        "the isolated test failed ({}); it needs root",
        output.status
    );
}

/// As [`isolated`] in a [full run](is_full_run). Any other just runs `body`.
pub fn isolated_in_full_run(body: impl FnOnce()) {
    match is_full_run() {
        true => isolated(body),
        false => body(),
    }
}

/// As [`isolated`], for a benchmark: call it first in `main`. It returns in the new namespaces.
pub fn isolate_this_program() {
    if !is_isolated() {
        let error = in_namespaces(&[]).args(env::args_os().skip(1)).exec();
        panic!("cannot run unshare: {error}");
    }
    prepare();
}

fn in_namespaces(wrapper: &[&str]) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]);
    // The shell stays as process 1, and reaps orphans.
    command.args(["sh", "-c", "\"$@\"; exit $?", "init"]);
    command.args(wrapper).arg(env::current_exe().unwrap());
    command.env(MARKER, "1");
    command.env_remove("DBUS_SYSTEM_BUS_ADDRESS");
    command.env_remove("DBUS_SESSION_BUS_ADDRESS");
    command
}

fn prepare() {
    mount_tmpfs("/run");
    create_users();
    fs::create_dir_all(programs::SHARED_FOLDER).unwrap();
    bind(programs::build_folder(), programs::SHARED_FOLDER);
}

fn create_users() {
    for (file, rest) in [("passwd", "ID::/nonexistent:/bin/sh"), ("group", "")] {
        let mut text = String::new();
        for (user, name) in users::NAMES {
            let id = user.uid().to_string();
            text += &format!("{name}:x:{id}:{}\n", rest.replace("ID", &id));
        }
        let (original, copy) = (format!("/etc/{file}"), format!("/run/{file}"));
        fs::write(&copy, text + &fs::read_to_string(&original).unwrap()).unwrap();
        bind(copy, original);
    }
}

fn mount() -> Command {
    assert!(is_isolated(), "only an isolated test may mount");
    Command::new("mount")
}

/// Covers a folder with an empty one.
pub fn mount_tmpfs(folder: impl AsRef<Path>) {
    run(mount()
        .args(["-t", "tmpfs", "-o", "mode=755", "tmpfs"])
        .arg(folder.as_ref()));
}

/// Covers `target` with `source`.
pub fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) {
    run(mount()
        .arg("--bind")
        .args([source.as_ref(), target.as_ref()]));
}

/// Makes the files of `extra` appear in `folder`, which becomes read-only.
pub(crate) fn overlay(extra: &str, folder: &str) {
    let layers = format!("lowerdir={extra}:{folder}");
    run(mount().args(["-t", "overlay", "-o", &layers, "overlay", folder]));
}

/// A cgroup of a test's own. Dropping this removes it with all below it.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// Makes one, in the unified hierarchy.
    #[allow(clippy::new_without_default, reason = "it mounts")]
    pub fn new() -> Self {
        if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
            run(mount().args(["-t", "cgroup2", "cgroup2", "/sys/fs/cgroup"]));
        }
        Self(tempfile::tempdir_in("/sys/fs/cgroup").unwrap().keep())
    }

    /// What its processes have used, the dead ones too.
    pub fn cpu_time(&self) -> Duration {
        let text = fs::read_to_string(self.0.join("cpu.stat")).unwrap();
        Duration::from_micros(text.split_whitespace().nth(1).unwrap().parse().unwrap())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = Command::new("find")
            .arg(&self.0)
            .args(["-type", "d", "-delete"])
            .status();
    }
}

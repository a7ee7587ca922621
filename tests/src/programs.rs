//! Where the programs under test, and their peers, are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The Debian 13 root that `tests/setup` builds.
pub const DEBIAN13: &str = "/var/cache/unspool-tests/debian13";
/// Where an isolated test sees the build folder, since other users may not reach the real one.
pub(crate) const SHARED_FOLDER: &str = "/run/unspool-tests/bin";

/// A path in the source tree.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

pub(crate) fn build_folder() -> PathBuf {
    let mut folder = env::current_exe().unwrap();
    folder.pop();
    if folder.ends_with("deps") || folder.ends_with("examples") {
        folder.pop();
    }
    folder
}

/// One of our programs, from the same build as the caller. In an isolated test anyone can run it.
pub fn program(name: &str) -> PathBuf {
    let path = match crate::extent::is_isolated() {
        true => Path::new(SHARED_FOLDER).join(name),
        false => build_folder().join(name),
    };
    assert!(path.exists(), "{name} is not built: run tests/run");
    path
}

/// Runs a program of the Debian 13 root, such as `/usr/bin/perf`, on this machine's files.
pub fn debian13(path: &str) -> Command {
    let program = format!("{DEBIAN13}{path}");
    assert!(
        Path::new(&program).exists(),
        "no {program}: run tests/setup"
    );
    let libraries = format!("{DEBIAN13}/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let loader = match env::consts::ARCH {
        "aarch64" => "ld-linux-aarch64.so.1",
        _ => "ld-linux-x86-64.so.2",
    };
    let mut command = Command::new(format!("{libraries}/{loader}"));
    command.args(["--library-path", &libraries, &program]);
    command.env("GIO_MODULE_DIR", format!("{libraries}/gio/modules"));
    command.env("GIO_USE_VFS", "local");
    command.env("GSETTINGS_BACKEND", "memory");
    command.env_remove("DEBUGINFOD_URLS");
    command
}

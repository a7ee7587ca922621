//! This program starts copies of itself for some jobs, and tells them apart by `argv[0]`.

use std::env::ArgsOs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal::{self, *};

/// A file that is too large is an error of writing.
const IGNORED: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ];

/// A copy with no input or output. A signal to our group does not end it: its job does.
pub fn own_copy(name: &str) -> Command {
    let mut copy = Command::new("/proc/self/exe");
    copy.arg0(name).stdin(Stdio::null()).stdout(Stdio::null());
    unspool_sys::child::ignore_signals(&mut copy, IGNORED.map(|it| it as i32).into());
    copy
}

/// The arguments, if this process is that copy.
pub fn started_as(name: &str) -> Option<ArgsOs> {
    let mut words = std::env::args_os();
    (words.next()? == name).then_some(words)
}

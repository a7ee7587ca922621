//! What a command needs for its calls and its marks to be timed from its start.

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::Error;

/// Lists the program as the shell would find it, and then its libraries.
const LISTING: &str =
    r#"program=$(command -v -- "$0") && printf '%s\n' "$program" && ldd "$program""#;
const MAX_FILES: usize = 400;

/// The files that a command will map, as far as that can be known, one on each line.
pub(crate) fn files_of(command: &Command) -> Option<String> {
    let (mut lister, folder) = (
        Command::new("/bin/sh"),
        command.get_current_dir().unwrap_or(".".as_ref()),
    );
    lister
        .args(["-c", LISTING])
        .arg(command.get_program())
        .current_dir(folder);
    lister.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let listing = lister.stdin(Stdio::null()).output().ok()?.stdout;
    let path = |line: &str| {
        let line = line
            .rsplit(" => ")
            .next()?
            .split(" (0x")
            .next()?
            .trim_start();
        folder
            .join(Path::new(line))
            .canonicalize()
            .ok()?
            .into_os_string()
            .into_string()
            .ok()
    };
    let paths = BTreeSet::from_iter(
        String::from_utf8_lossy(&listing)
            .lines()
            .filter_map(path)
            .take(MAX_FILES),
    );
    Some(Vec::from_iter(paths).join("\n"))
}

/// Gives the command a socket for Sysprof's collector, and returns both ends, with the command's last.
pub(crate) fn offer_collector(command: &mut Command) -> Result<[OwnedFd; 2], Error> {
    let (ours, theirs) = UnixStream::pair().map_err(Error::cannot("make a socket for marks"))?;
    command.env("SYSPROF_CONTROL_FD", theirs.as_raw_fd().to_string());
    unspool_sys::fd::pass_to_child(command, vec![theirs.as_raw_fd()]);
    Ok([ours.into(), theirs.into()])
}

//! Keeping a capture that has no name yet, if this process is killed.
//!
//! A second copy of this program holds the file, and names it when the first has gone.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use unspool_client::draft::{Draft, Successor};
use unspool_reader::{own_copy, started_as};

/// Its `argv[0]`. The file is its output, and the name that it is to get follows.
const NAME: &str = "unspool-rescuer";

/// Dropping this ends the second copy, which then does nothing.
pub struct Rescuer(Child);

impl Rescuer {
    /// None unless the draft has yet to get its name.
    pub fn start(draft: &Draft) -> Option<Self> {
        let (mut command, target) = (own_copy(NAME), &draft.successor.as_ref()?.target);
        command.arg(target).env_clear().current_dir("/");
        command.stdout(draft.file.try_clone().ok()?);
        command.stdin(Stdio::piped()).stderr(Stdio::null());
        command.process_group(0).spawn().ok().map(Self)
    }
}

impl Drop for Rescuer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// If this process is the second copy, does its work and exits.
pub fn serve_if_rescuer() {
    let Some(target) = started_as(NAME).and_then(|mut it| it.next()) else {
        return;
    };
    let _ = io::stdin().read_to_end(&mut Vec::new());
    let file = io::stdout().as_fd().try_clone_to_owned().ok();
    let capture = file.and_then(|it| Successor::of_nameless(&it.into(), target.as_ref()));
    capture.and_then(Successor::set_aside);
    std::process::exit(0);
}

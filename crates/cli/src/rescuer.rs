//! Keeping a capture that has no name yet, if this process is killed.
//!
//! A second copy of this program holds the file, and names it when the first has gone.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use unspool_client::draft::Successor;

/// Its `argv[0]`. The file is its output, and the name that it is to get follows.
const NAME: &str = "unspool-rescuer";

/// Dropping this ends the second copy, which then does nothing.
pub struct Rescuer(Child);

impl Rescuer {
    pub fn start(file: &File, target: &Path) -> Option<Self> {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(NAME)
            .arg(target)
            .env_clear()
            .current_dir("/")
            .process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(file.try_clone().ok()?)
            .stderr(Stdio::null());
        command.spawn().ok().map(Self)
    }
}

impl Drop for Rescuer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// If this process is the second copy, does its work and exits.
pub fn serve_if_rescuer() {
    let mut words = std::env::args_os();
    let (Some(true), Some(target)) = (words.next().map(|it| it == NAME), words.next()) else {
        return;
    };
    let _ = io::stdin().read_to_end(&mut Vec::new());
    let file = io::stdout().as_fd().try_clone_to_owned().map(File::from);
    let capture = file
        .ok()
        .and_then(|it| Successor::of_nameless(&it, target.as_ref()));
    capture.and_then(Successor::set_aside);
    std::process::exit(0);
}

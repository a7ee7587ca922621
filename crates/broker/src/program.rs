//! The unwinder's program.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// The program that acts as the unwinder.
///
/// It is run under the name [`UnwinderProgram::NAME`], by which a program that has other jobs can tell.
#[derive(Clone, Debug)]
pub struct UnwinderProgram(pub PathBuf);

impl UnwinderProgram {
    /// The unwinder's `argv[0]`.
    pub const NAME: &str = "unspool-unwinder";

    /// The running program, even if its file has been replaced since.
    pub fn this() -> Self {
        Self("/proc/self/exe".into())
    }

    /// `unspool-unwinder` in the folder of the running program.
    pub fn beside_this() -> io::Result<Self> {
        Ok(Self(std::env::current_exe()?.with_file_name(Self::NAME)))
    }

    /// A command with no environment and no standard streams.
    ///
    /// It has a process group of its own, so that Ctrl-C at a terminal does not reach it.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0);
        command
            .arg0(Self::NAME)
            .env_clear()
            .current_dir("/")
            .process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }
}

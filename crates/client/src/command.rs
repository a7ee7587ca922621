//! A command that waits before its exec until its recording is ready.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::family::Lineage;
use crate::request::NamedProcess;
use crate::runtimes;
use crate::{Error, ErrorKind};

/// A process that has forked. Dropping this ends it, and the command never runs.
pub(crate) struct Held {
    pub process: NamedProcess,
    gate: ExecBarrier,
}

/// A command that has been run.
#[derive(Debug)]
pub(crate) struct RunningCommand {
    pub child: Child,
    pub origin: Lineage,
    pub pidfd: Arc<OwnedFd>,
}

struct ExecBarrier {
    socket: UnixStream,
    program: PathBuf,
    /// `spawn` returns only after the exec, so it has a thread of its own.
    spawning: Option<JoinHandle<io::Result<Child>>>,
}

impl Held {
    pub fn new(mut command: Command, adds_flags: bool) -> Result<Self, Error> {
        if adds_flags {
            runtimes::add_flags(&mut command);
        }
        if let Some(folder) = command.get_current_dir().filter(|folder| !folder.is_dir()) {
            let message = format!("cannot run the command in {folder:?}: there is no such folder");
            return Err(Error::new(ErrorKind::CommandNotRunnable, message));
        }
        let failed = Error::cannot("prepare the command");
        let mut gate = ExecBarrier {
            socket: unspool_sys::child::hold_before_exec(&mut command).map_err(&failed)?,
            program: command.get_program().into(),
            spawning: None,
        };
        let spawning = thread::Builder::new().spawn(move || command.spawn());
        gate.spawning = Some(spawning.map_err(&failed)?);
        let mut pid = [0; 4];
        if let Err(cause) = gate.socket.read_exact(&mut pid) {
            let _ = gate.socket.shutdown(Shutdown::Both);
            gate.spawned()?.wait().map_err(&failed)?;
            return Err(failed(cause));
        }
        Ok(Self {
            process: NamedProcess::open(u32::from_ne_bytes(pid))?,
            gate,
        })
    }

    /// Lets the process exec, and waits until it has.
    pub fn release(mut self) -> Result<RunningCommand, Error> {
        let origin = Lineage::of(self.process.pid);
        // If the process was killed meanwhile, its exit status will say so.
        let _ = self.gate.socket.write_all(&[1]);
        Ok(RunningCommand {
            child: self.gate.spawned()?,
            origin,
            pidfd: self.process.pidfd,
        })
    }
}

impl ExecBarrier {
    fn spawned(&mut self) -> Result<Child, Error> {
        let spawned = self.spawning.take().and_then(|thread| thread.join().ok());
        let spawned = spawned.unwrap_or_else(|| Err(io::Error::other("spawning it failed")));
        spawned.map_err(|cause| {
            let program = &self.program;
            if cause.kind() != io::ErrorKind::NotFound {
                let message = format!("cannot run {program:?}: {cause}");
                return Error::new(ErrorKind::CommandNotRunnable, message);
            }
            let is_for_shell = program
                .to_string_lossy()
                .contains(|it| " |;&><=".contains(it));
            let cause = match (program.is_file(), program.components().count()) {
                (true, 1) => "it is not in PATH; put ./ before a program in this folder",
                (true, _) => "its interpreter was not found",
                (false, _) if is_for_shell => {
                    "command not found; give a pipeline or a whole line to a shell: sh -c '...'"
                }
                (false, _) => "command not found",
            };
            let message = format!("cannot run {program:?}: {cause}");
            Error::new(ErrorKind::CommandNotFound, message)
        })
    }
}

impl Drop for ExecBarrier {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        if let Ok(mut child) = self.spawned() {
            let _ = child.wait();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn touch(path: &Path) -> Held {
        let mut command = Command::new("touch");
        command.arg(path);
        Held::new(command, false).unwrap()
    }

    #[test]
    fn the_command_runs_only_if_it_is_released() {
        let folder = tempfile::tempdir().unwrap();
        let mark = folder.path().join("ran");

        let held = touch(&mark);
        let process = format!("/proc/{}", held.process.pid);
        assert!(Path::new(&process).exists());
        drop(held);
        assert!(!Path::new(&process).exists() && !mark.exists());

        let held = touch(&mark);
        let pid = held.process.pid;
        let mut child = held.release().unwrap().child;
        assert_eq!(child.id(), pid);
        assert!(child.wait().unwrap().success() && mark.exists());
    }

    #[test]
    fn a_failed_exec_says_why() {
        let kind = |program| {
            let held = Held::new(Command::new(program), false).unwrap();
            held.release().unwrap_err().kind()
        };
        assert_eq!(kind("/no/such/program"), ErrorKind::CommandNotFound);
        assert_eq!(kind("/dev/null"), ErrorKind::CommandNotRunnable);
    }
}

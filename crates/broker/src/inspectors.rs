//! Starting the processes that read a program's memory, so that the unwinder need not.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Child;

use crate::program::UnwinderProgram;
use crate::protocol::Channel;

/// The first argument of an inspector. Its socket, the memory and the runtime's file follow, and then
/// the address and the offset of that file's code.
pub const INSPECT: &str = "--inspect";
/// That of the taker of a census. Its socket follows, and the process's `mem`, `maps` and `status`.
pub const CENSUS: &str = "--census";
/// The most at one time, for one recording.
const MAX_INSPECTORS: usize = 64;

/// Those of one recording. Dropping this ends them.
pub(crate) struct Inspectors {
    program: UnwinderProgram,
    children: Vec<Child>,
}

impl Inspectors {
    pub fn new(program: UnwinderProgram) -> Self {
        Self {
            program,
            children: Vec::new(),
        }
    }

    pub fn reap(&mut self) {
        self.children
            .retain_mut(|it| matches!(it.try_wait(), Ok(None)));
    }

    /// Returns the socket on which a new one answers. It exits when that is closed.
    pub fn start(&mut self, mode: &str, files: &[OwnedFd], numbers: &[u64]) -> Option<OwnedFd> {
        self.reap();
        (self.children.len() < MAX_INSPECTORS).then_some(())?;
        let (ours, theirs) = Channel::pair().ok()?;
        let mut fds = vec![theirs.as_fd().as_raw_fd()];
        fds.extend(files.iter().map(AsRawFd::as_raw_fd));
        let mut command = self.program.command();
        command.arg(mode).args(fds.iter().map(i32::to_string));
        command.args(numbers.iter().map(u64::to_string));
        unspool_sys::fd::pass_to_child(&mut command, fds);
        self.children.push(command.spawn().ok()?);
        ours.as_fd().try_clone_to_owned().ok()
    }
}

impl Drop for Inspectors {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

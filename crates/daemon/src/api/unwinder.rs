//! `org.gnome.Sysprof3.Unwinder`, whose one method has two signatures.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use zbus::{fdo, interface};

use crate::daemon::Daemon;
use crate::errors::{failed, invalid};
use crate::recording::{self, Admission};
use crate::work::blocking;

type PerfFds = Vec<(zbus::OwnedFd, i32)>;

/// `Unwind` as it was designed: it returns a socket.
pub struct SocketForm(pub Arc<Daemon>);

#[interface(name = "org.gnome.Sysprof3.Unwinder")]
impl SocketForm {
    async fn unwind(
        &self,
        stack_size: u32,
        perf_fds: PerfFds,
        event_fd: zbus::OwnedFd,
    ) -> fdo::Result<zbus::OwnedFd> {
        let (ours, theirs) = recording::socket_pair()?;
        unwind(&self.0, stack_size, perf_fds, event_fd, ours).await?;
        Ok(theirs.into())
    }
}

/// `Unwind` as Sysprof 48 calls it: with a descriptor to write to.
pub struct PipeForm(pub Arc<Daemon>);

#[interface(name = "org.gnome.Sysprof3.Unwinder")]
impl PipeForm {
    async fn unwind(
        &self,
        stack_size: u32,
        perf_fds: PerfFds,
        event_fd: zbus::OwnedFd,
        capture_fd: zbus::OwnedFd,
    ) -> fdo::Result<()> {
        let output = writable(capture_fd)?.into();
        unwind(&self.0, stack_size, perf_fds, event_fd, output).await
    }
}

/// Refuses a descriptor that a capture cannot be written to.
pub fn writable(fd: zbus::OwnedFd) -> fdo::Result<File> {
    let flags = OFlag::from_bits_retain(fcntl(&fd, FcntlArg::F_GETFL).map_err(failed)?);
    if flags & OFlag::O_ACCMODE == OFlag::O_RDONLY {
        return Err(invalid("the capture's descriptor is not open for writing"));
    }
    Ok(OwnedFd::from(fd).into())
}

async fn unwind(
    daemon: &Daemon,
    stack_size: u32,
    perf_fds: PerfFds,
    event_fd: zbus::OwnedFd,
    output: OwnedFd,
) -> fdo::Result<()> {
    let perf_fds = perf_fds.into_iter().map(|(fd, cpu)| (fd.into(), cpu));
    let (mut plan, suits_bpf) = daemon.known_events.adopt(perf_fds, stack_size)?;
    let slot = Admission::take(daemon)?;
    if suits_bpf {
        let spare = daemon.spare.take();
        plan = blocking(move || Ok(plan.with_bpf(spare))).await?;
    }
    slot.start(plan, output, Some(event_fd.into())).await
}

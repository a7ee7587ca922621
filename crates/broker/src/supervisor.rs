//! Watching a running unwinder.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;
use nix::sys::socket::{Shutdown, shutdown};

use crate::hotplug::{Hotplug, LEISURELY_PERIOD};
use crate::protocol::{Channel, StopOrder, UnwinderStatus};
use crate::server::FileServer;

/// An unwinder that is silent for this long is killed.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(10);
const EXIT_MILLISECONDS: u16 = 1000;
/// The most characters kept of an unwinder's own account of its failure.
const MAX_FAILURE_LENGTH: usize = 600;
/// It may read a large program's symbols first.
const MAX_BEATS_BEFORE_READY: usize = 60;

fn plain(cause: &str) -> String {
    String::from_iter(cause.chars().take(MAX_FAILURE_LENGTH)).replace(char::is_control, " ")
}

/// How a recording ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Outcome {
    /// The capture is complete, or its reader went away.
    #[error("the unwinder finished")]
    Finished,
    /// The unwinder gave up, for this reason. The text holds no control characters.
    #[error("the unwinder failed: {0}")]
    Failed(String),
    /// The settings ask for what is not there. The text holds no control characters.
    #[error("{0}")]
    Refused(String),
    /// The unwinder died without a word.
    #[error("the unwinder {}", death(.0))]
    Died(ExitStatus),
    /// The unwinder was silent for [`HANG_TIMEOUT`], and was killed.
    #[error("the unwinder hung for {} s and was killed", HANG_TIMEOUT.as_secs())]
    Hung,
    /// The unwinder broke the protocol in this way, and was killed.
    #[error("the unwinder broke its protocol and was killed: {0}")]
    Breach(String),
}

fn death(status: &ExitStatus) -> String {
    match status.signal().map(Signal::try_from) {
        Some(Ok(signal)) => format!("was killed by {signal}"),
        _ => format!("ended early ({status})"),
    }
}

#[derive(Debug)]
struct ControlSocket {
    control: Channel,
    breach: OnceLock<String>,
}

/// Ends a recording from another thread. It does nothing once the recording is over.
#[derive(Clone, Debug)]
pub struct Stopper(Weak<ControlSocket>);

impl Stopper {
    /// Has the unwinder finish the capture and exit.
    ///
    /// `failure` goes into the capture's totals as the reason why it ended early.
    pub fn stop(&self, failure: Option<&str>) {
        if let Some(shared) = self.0.upgrade() {
            // An unwinder that does not take the message is ending already, or will be found hung.
            let failure = failure.map(str::to_owned);
            let _ = shared.control.send(&StopOrder { failure }, &[]);
        }
    }

    /// Has [`Supervisor::serve`] kill the unwinder at once.
    pub fn kill(&self) {
        if let Some(shared) = self.0.upgrade() {
            let _ = shutdown(shared.control.as_fd().as_raw_fd(), Shutdown::Read);
        }
    }

    fn report_breach(&self, how: &io::Error) {
        if let Some(shared) = self.0.upgrade() {
            shared.breach.get_or_init(|| how.to_string());
        }
        self.kill();
    }
}

/// A running unwinder. Dropping this kills it.
pub struct Supervisor {
    child: Child,
    shared: Arc<ControlSocket>,
    server: Arc<FileServer>,
    /// These keep BPF programs attached.
    _links: Vec<OwnedFd>,
    hotplug: Option<Hotplug>,
}

impl Supervisor {
    pub(crate) fn new(
        child: Child,
        control: Channel,
        channels: Vec<Channel>,
        server: Arc<FileServer>,
        links: Vec<OwnedFd>,
        hotplug: Option<Hotplug>,
    ) -> io::Result<Self> {
        let breach = OnceLock::new();
        let supervisor = Self {
            child,
            shared: Arc::new(ControlSocket { control, breach }),
            server,
            _links: links,
            hotplug,
        };
        for channel in channels {
            let stopper = supervisor.stopper();
            let on_breach = move |how| stopper.report_breach(&how);
            supervisor.server.spawn_channel(channel, on_breach)?;
        }
        Ok(supervisor)
    }

    pub(crate) fn await_ready(&mut self) -> Result<(), Outcome> {
        for _ in 0..MAX_BEATS_BEFORE_READY {
            if self.next_status()? == UnwinderStatus::Ready {
                return Ok(());
            }
        }
        Err(Outcome::Breach("it never said it was ready".into()))
    }

    /// The unwinder's process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// A way to end the recording.
    pub fn stopper(&self) -> Stopper {
        Stopper(Arc::downgrade(&self.shared))
    }

    /// Blocks until the unwinder has ended and has been reaped.
    pub fn serve(mut self) -> Outcome {
        loop {
            match self.next_status() {
                Ok(_) if !self.server.spend() => std::thread::sleep(Duration::from_millis(100)),
                Ok(_) => self.server.tidy(),
                Err(outcome) => return outcome,
            }
        }
    }

    fn next_status(&mut self) -> Result<UnwinderStatus, Outcome> {
        let mut control = [PollFd::new(self.shared.control.as_fd(), PollFlags::POLLIN)];
        let period = self.hotplug.as_ref().map(|it| it.period);
        let period = period.unwrap_or(LEISURELY_PERIOD);
        // Periods are counted one by one, so a pause of both processes counts as one.
        let mut silence = Duration::ZERO;
        loop {
            self.hotplug.iter_mut().for_each(Hotplug::check);
            match poll(&mut control, period.as_millis() as u16) {
                Err(Errno::EINTR) => {}
                Ok(0) => silence += period,
                _ => break,
            }
            if silence >= HANG_TIMEOUT {
                return Err(Outcome::Hung);
            }
        }
        let received = self.shared.control.receive();
        if let Some(how) = self.shared.breach.get() {
            return Err(Outcome::Breach(how.clone()));
        }
        match received {
            Ok(Some(UnwinderStatus::Failed(cause))) => Err(Outcome::Failed(plain(&cause))),
            Ok(Some(UnwinderStatus::Refused(cause))) => Err(Outcome::Refused(plain(&cause))),
            Ok(Some(UnwinderStatus::Finished)) => {
                self.await_exit();
                Err(Outcome::Finished)
            }
            Ok(Some(status)) => Ok(status),
            Ok(None) => Err(Outcome::Died(self.reap())),
            Err(error) => Err(Outcome::Breach(error.to_string())),
        }
    }

    /// Gives an unwinder that has finished the time to exit by itself, which closes its socket.
    fn await_exit(&self) {
        let mut control = [PollFd::new(self.shared.control.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut control, EXIT_MILLISECONDS);
    }

    /// A process that is already exiting keeps its own status.
    fn reap(&mut self) -> ExitStatus {
        let _ = self.child.kill();
        self.child.wait().unwrap_or_default()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.reap();
    }
}

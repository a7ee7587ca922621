//! A capture on its way, by either route.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;

use unspool_broker::{Outcome, Stopper};

/// Who opens the perf events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// This process if it can, and otherwise the daemon.
    #[default]
    Auto,
    /// This process, as far as `kernel.perf_event_paranoid` lets it.
    Local,
    /// The daemon, as far as polkit lets it.
    Daemon,
}

/// What a route hands over.
#[derive(Debug)]
pub(crate) struct Inflow {
    pub socket: Arc<UnixStream>,
    pub kernel_frames: bool,
    pub backend: Provider,
    /// Programs open it through this descriptor as they start.
    pub arena: Option<OwnedFd>,
}

#[derive(Debug)]
pub(crate) enum Provider {
    Local(Broker),
    Daemon { _bus: zbus::Connection },
}

/// The thread that serves the unwinder. Dropping this kills the unwinder and reaps it.
#[derive(Debug)]
pub(crate) struct Broker {
    pub stopper: Stopper,
    pub serving: Option<JoinHandle<Outcome>>,
}

impl Broker {
    /// Waits for the unwinder to end, and says why if it failed.
    pub fn failure(&mut self) -> Option<String> {
        let outcome = self.serving.take()?.join().ok()?;
        (outcome != Outcome::Finished).then(|| outcome.to_string())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.stopper.kill();
        self.failure();
    }
}

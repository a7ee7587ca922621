//! Reaching a recording from another thread.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Poll, Waker};

use nix::sys::socket::{MsgFlags, send};
use unspool_capture::{PAUSE, RESUME};

use crate::Error;

/// Stops or pauses a recording, or signals its command, from any thread.
#[derive(Clone, Debug)]
pub struct Handle(Arc<Mutex<HandleState>>);

#[derive(Debug, Default)]
struct HandleState {
    stopped: bool,
    /// Whether it was to be paused, when that was last said before its start.
    pauses: Option<bool>,
    cannot_pause: bool,
    /// A start that is waiting for the daemon.
    waiting: Option<Waker>,
    capture: Weak<UnixStream>,
    /// The command's pidfd.
    command: Weak<OwnedFd>,
}

impl HandleState {
    fn order(&mut self, pauses: bool) -> io::Result<()> {
        if self.cannot_pause {
            return Err(io::Error::other(
                "a recording of memory, calls or marks cannot be paused",
            ));
        }
        self.pauses = Some(pauses);
        if let Some(capture) = self.capture.upgrade().filter(|_| !self.stopped) {
            send(
                capture.as_raw_fd(),
                &[if pauses { PAUSE } else { RESUME }],
                MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT,
            )?;
        }
        Ok(())
    }
}

impl Handle {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    fn state(&self) -> MutexGuard<'_, HandleState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the recording, and returns at once. The command, if there is one, runs on.
    ///
    /// [`Recording::run`](crate::Recording::run) returns when the last frames have arrived. A
    /// recording that has not yet started is cancelled, with its password prompt.
    pub fn stop(&self) {
        let mut state = self.state();
        state.stopped = true;
        if let Some(capture) = state.capture.upgrade() {
            // This fails only if the unwinder has ended already.
            let _ = capture.shutdown(Shutdown::Write);
        }
        if let Some(waiting) = state.waiting.take() {
            waiting.wake();
        }
    }

    /// Leaves all that happens out of the recording, until [`resume`](Self::resume). The command runs on.
    ///
    /// It fails for a recording of memory, calls or marks.
    pub fn pause(&self) -> io::Result<()> {
        self.state().order(true)
    }

    /// Ends a pause, also one that the recording has started with.
    pub fn resume(&self) -> io::Result<()> {
        self.state().order(false)
    }

    /// Sends the command a signal. Signal 0 only checks that there is a command to send one to.
    ///
    /// It fails if the command has not started, or has ended and been waited for.
    pub fn signal_command(&self, signal: i32) -> io::Result<()> {
        let pidfd = self.state().command.upgrade();
        let pidfd = pidfd.ok_or_else(|| io::Error::other("no command is running"))?;
        unspool_sys::child::send_signal(pidfd.as_fd(), signal)
    }

    /// The command's pidfd, for as long as it can be signalled.
    #[doc(hidden)]
    pub fn command(&self) -> Option<Arc<OwnedFd>> {
        self.state().command.upgrade()
    }

    #[doc(hidden)]
    pub fn is_stopped(&self) -> bool {
        self.state().stopped
    }

    pub(crate) fn stopped(&self) -> impl Future<Output = ()> {
        std::future::poll_fn(|context| {
            let mut state = self.state();
            state.waiting = Some(context.waker().clone());
            match state.stopped {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
    }

    /// Ties the handle to a recording, unless that has been cancelled.
    pub(crate) fn attach(
        &self,
        capture: &Arc<UnixStream>,
        command: Option<&Arc<OwnedFd>>,
        may_pause: bool,
    ) -> Result<(), Error> {
        let mut state = self.state();
        if state.stopped {
            return Err(Error::cancelled());
        }
        state.capture = Arc::downgrade(capture);
        state.command = command.map(Arc::downgrade).unwrap_or_default();
        state.cannot_pause = !may_pause;
        let _ = state.pauses.map(|it| state.order(it));
        Ok(())
    }
}

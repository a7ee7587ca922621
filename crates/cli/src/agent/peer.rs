//! The IDE's connection, and `org.gnome.Sysprof.Agent` on it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use futures_lite::future::block_on;
use nix::sys::signal::Signal;
use unspool_client::Handle;
use zbus::object_server::SignalEmitter;
use zbus::{Connection, Guid, connection, fdo};

const PATH: &str = "/";
/// The most signals that wait for the command to start.
const MAX_EARLY_SIGNALS: usize = 64;

#[derive(Clone)]
struct SysprofAgent {
    handle: Handle,
    /// Signals for a command that has yet to start; `None` once it has.
    early: Arc<Mutex<Option<Vec<i32>>>>,
}

impl SysprofAgent {
    fn early(&self) -> MutexGuard<'_, Option<Vec<i32>>> {
        self.early.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[zbus::interface(name = "org.gnome.Sysprof.Agent")]
impl SysprofAgent {
    /// Kills the command, or keeps it from starting.
    fn force_exit(&self) {
        self.handle.stop();
        let _ = self.handle.signal_command(Signal::SIGKILL as i32);
    }

    /// Sends the command a signal.
    fn send_signal(&self, signum: i32) -> fdo::Result<()> {
        if !(0..=nix::libc::SIGRTMAX()).contains(&signum) {
            return Err(fdo::Error::InvalidArgs(format!("{signum} is not a signal")));
        }
        match &mut *self.early() {
            Some(early) if early.len() < MAX_EARLY_SIGNALS => {
                early.push(signum);
                Ok(())
            }
            _ => (self.handle.signal_command(signum))
                .map_err(|cause| fdo::Error::Failed(format!("cannot signal the command: {cause}"))),
        }
    }

    #[zbus(signal)]
    async fn log(emitter: &SignalEmitter<'_>, message: &str) -> zbus::Result<()>;
}

pub struct Peer {
    connection: Connection,
    service: SysprofAgent,
}

impl Peer {
    /// Serves in the background. When the connection closes, the command is killed.
    pub fn serve(
        transport: connection::socket::BoxedSplit,
        handle: Handle,
    ) -> anyhow::Result<Self> {
        let service = SysprofAgent {
            handle,
            early: Arc::new(Mutex::new(Some(Vec::new()))),
        };
        let builder = connection::Builder::authenticated_socket(transport, Guid::generate());
        let connection = block_on(builder.p2p().serve_at(PATH, service.clone()).build());
        let connection = connection.context("cannot serve D-Bus on --read-fd and --write-fd")?;
        let (watched, orphaned) = (connection.clone(), service.clone());
        std::thread::Builder::new().spawn(move || {
            block_on(watched.closed());
            orphaned.force_exit();
        })?;
        Ok(Self {
            connection,
            service,
        })
    }

    pub fn command_has_started(&self) {
        for signal in self.service.early().take().unwrap_or_default() {
            let _ = self.service.handle.signal_command(signal);
        }
    }

    /// Emits `Log`, if the peer is still there.
    pub fn log(&self, message: &str) {
        if let Ok(emitter) = SignalEmitter::new(&self.connection, PATH) {
            let _ = block_on(SysprofAgent::log(&emitter, &message.replace('\0', " ")));
        }
    }

    /// Writes out what is queued.
    pub fn finish(self) {
        let _ = block_on(self.connection.flush());
    }
}

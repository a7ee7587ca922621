//! Joining the bus, and the three ways to leave it: idleness, a signal, and losing it.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use zbus::Connection;
use zbus::fdo::RequestNameFlags;

use crate::api;
use crate::daemon::Daemon;
use crate::limits::STOP_TIMEOUT;

const NAME: &str = "org.gnome.Sysprof3";
const OLD_NAME: &str = "org.gnome.Sysprof2";
/// Time for calls that have been received to reach their handlers.
const SETTLE: Duration = Duration::from_millis(50);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
/// Asks systemd, which expects our exit, to leave a last recording a week to finish.
const EXTEND_STOP_TIMEOUT: NotifyState = NotifyState::Custom("EXTEND_TIMEOUT_USEC=604800000000");

pub async fn run(daemon: Arc<Daemon>, idle_timeout: Duration) -> Result<(), Box<dyn Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let bus = connect(&daemon).await?;
    notify(NotifyState::Ready);
    info!("serving {NAME}");
    tokio::select! {
        result = serve(&daemon, bus, idle_timeout) => return result,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("asked to stop");
    notify(NotifyState::Stopping);
    daemon.activity.stop_all();
    let _ = timeout(2 * STOP_TIMEOUT, daemon.activity.idle_for(SETTLE)).await;
    Ok(())
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        warn!("cannot reach systemd: {error}");
    }
}

async fn connect(daemon: &Arc<Daemon>) -> Result<Connection, String> {
    let unreachable = |error| format!("cannot connect to the system bus: {error}");
    let builder = api::serve(zbus::connection::Builder::system(), daemon);
    let bus = builder.build().await.map_err(unreachable)?;
    daemon.callers.follow(&bus).await.map_err(unreachable)?;
    if let Err(error) = take_names(&bus).await {
        let _ = bus.close().await;
        return Err(format!(
            "cannot own {NAME}: {error}. It takes root, org.unspool.conf in the bus's \
             configuration, and no other daemon under that name"
        ));
    }
    Ok(bus)
}

async fn take_names(bus: &Connection) -> zbus::Result<()> {
    let take = |name| bus.request_name_with_flags(name, RequestNameFlags::DO_NOT_QUEUE);
    if let Err(error) = take(OLD_NAME).await {
        warn!("cannot own {OLD_NAME}: {error}");
    }
    take(NAME).await.map(drop)
}

async fn serve(
    daemon: &Arc<Daemon>,
    mut bus: Connection,
    idle_timeout: Duration,
) -> Result<(), Box<dyn Error>> {
    loop {
        tokio::select! {
            biased;
            () = bus.closed() => warn!("lost the bus"),
            () = retire_when_idle(daemon, &bus, idle_timeout) => return Ok(()),
        }
        drop(bus);
        // Recordings need no bus and go on. Nothing else can be activated while they do.
        bus = tokio::select! {
            bus = reconnect(daemon) => bus,
            () = daemon.activity.idle_for(SETTLE) => return Err("the bus is gone".into()),
        };
        info!("back on the bus");
    }
}

async fn reconnect(daemon: &Arc<Daemon>) -> Connection {
    loop {
        sleep(RECONNECT_INTERVAL).await;
        if let Ok(bus) = connect(daemon).await {
            return bus;
        }
    }
}

/// Once the names are released the bus starts a new daemon for new calls, and every call that it
/// had already routed here has arrived. Those are served in full.
async fn retire_when_idle(daemon: &Daemon, bus: &Connection, mut quiet: Duration) {
    if quiet.is_zero() {
        return std::future::pending().await;
    }
    loop {
        daemon.activity.idle_for(quiet).await;
        // Without this, systemd would take a request to start us as already met.
        notify(NotifyState::Stopping);
        for name in [OLD_NAME, NAME] {
            let _ = bus.release_name(name).await;
        }
        sleep(SETTLE).await;
        if daemon.activity.is_idle() {
            break;
        }
        // systemd starts no successor before we exit, so answer for as long as we stay.
        notify(EXTEND_STOP_TIMEOUT);
        quiet = SETTLE;
        if take_names(bus).await.is_ok() {
            info!("a call came just as the daemon was leaving");
        }
    }
    let _ = bus.flush().await;
    info!("idle, so exiting");
}

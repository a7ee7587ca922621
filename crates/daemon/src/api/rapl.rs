//! `org.gnome.Sysprof3.Profiler`, for the processor's power counters.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};

use tokio::sync::watch;
use tracing::warn;
use zbus::{OwnedVariant, fdo, interface};

use super::arguments::Vardict;
use super::unwinder::writable;
use crate::callers::BusCaller;
use crate::daemon::Daemon;
use crate::energy::Meters;
use crate::errors::failed;
use crate::limits::STOP_TIMEOUT;
use crate::threads::lock;

pub struct Rapl(pub Arc<Daemon>, pub Mutex<Option<Monitoring>>);

#[derive(Clone)]
pub struct Monitoring {
    stop: mpsc::Sender<()>,
    /// Closes when the capture is complete.
    running: watch::Receiver<()>,
}

impl Monitoring {
    async fn ended(&self) {
        let _ = self.running.clone().changed().await;
    }

    async fn stop(&self) -> fdo::Result<()> {
        let _ = self.stop.send(());
        let ended = tokio::time::timeout(STOP_TIMEOUT, self.ended()).await;
        ended.map_err(|_| failed("the capture's descriptor takes no more data"))
    }
}

#[interface(name = "org.gnome.Sysprof3.Profiler")]
impl Rapl {
    #[zbus(property(emits_changed_signal = "const"))]
    fn capabilities(&self) -> HashMap<String, OwnedVariant> {
        HashMap::new()
    }

    async fn start(&self, options: Vardict, fd: zbus::OwnedFd) -> fdo::Result<()> {
        // None is defined.
        drop(options);
        let caller = BusCaller::current()?;
        let output = writable(fd)?;
        let mut current = lock(&self.1);
        if current.iter().any(|run| run.running.has_changed().is_ok()) {
            return Err(failed("power is being recorded already: call Stop first"));
        }
        let meters = Meters::find(Path::new("/sys/class/powercap"))?;
        let ((stop, stopped), (alive, running)) = (mpsc::channel(), watch::channel(()));
        let record = move || {
            if let Err(error) = meters.record(output, &stopped) {
                warn!("stopped recording power: {error}");
            }
            drop(alive);
        };
        std::thread::Builder::new().spawn(record).map_err(failed)?;
        let run = current.insert(Monitoring { stop, running }).clone();
        let activity = &self.0.activity;
        let (busy, stopping) = (activity.begin(), activity.stopping());
        tokio::spawn(async move {
            tokio::select! {
                () = run.ended() => {}
                () = caller.left() => {}
                () = stopping => {}
            }
            let _ = run.stop().await;
            drop(busy);
        });
        Ok(())
    }

    async fn stop(&self) -> fdo::Result<()> {
        let run = lock(&self.1).clone();
        match run {
            Some(run) => run.stop().await,
            None => Ok(()),
        }
    }
}

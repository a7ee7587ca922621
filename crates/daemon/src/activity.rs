//! Whether the daemon has work, and telling that work to end.

use std::time::Duration;

use tokio::sync::watch;

/// Counts the calls, recordings and changed settings that keep the daemon running.
#[derive(Default)]
pub struct Activity {
    busy: watch::Sender<usize>,
    stopping: watch::Sender<bool>,
}

/// One piece of work. The daemon is not idle while this exists.
pub struct Busy(watch::Sender<usize>);

impl Activity {
    pub fn begin(&self) -> Busy {
        self.busy.send_modify(|count| *count += 1);
        Busy(self.busy.clone())
    }

    pub fn is_idle(&self) -> bool {
        *self.busy.borrow() == 0
    }

    /// Returns once there has been no work for `quiet` on end.
    pub async fn idle_for(&self, quiet: Duration) {
        let mut busy = self.busy.subscribe();
        loop {
            let _ = busy.wait_for(|&count| count == 0).await;
            if tokio::time::timeout(quiet, busy.changed()).await.is_err() {
                return;
            }
        }
    }

    /// Tells all work, present and future, to end.
    pub fn stop_all(&self) {
        self.stopping.send_replace(true);
    }

    /// Completes when the daemon has been told to exit.
    pub fn stopping(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { drop(stopping.wait_for(|&stopping| stopping).await) }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

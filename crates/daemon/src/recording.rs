//! One recording, from the start of its unwinder to the end.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::socket::{getsockopt, sockopt};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{info, warn};
use unspool_broker::{Launch, Outcome, Plan, Stopper};
use zbus::fdo;

use crate::callers::BusCaller;
use crate::daemon::Daemon;
use crate::errors::{failed, invalid};
use crate::limits::{Claim, Quota, STOP_TIMEOUT};

/// The two ends of a capture's socket.
pub fn socket_pair() -> fdo::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair().map_err(failed)?;
    Ok((ours.into(), theirs.into()))
}

/// Whether the unwinder can tell from this descriptor that its reader has gone.
fn has_reader(output: &OwnedFd) -> bool {
    getsockopt(output, sockopt::SockType).is_ok() || fcntl(output, FcntlArg::F_GETPIPE_SZ).is_ok()
}

/// Room for one recording within the limits.
pub struct Admission<'a> {
    daemon: &'a Daemon,
    caller: Arc<BusCaller>,
    claim: Claim,
}

impl<'a> Admission<'a> {
    pub fn take(daemon: &'a Daemon) -> fdo::Result<Self> {
        let caller = BusCaller::current()?;
        let claim = daemon
            .quotas
            .claim(caller.owner.uid, Quota::Recordings, 1)?;
        Ok(Self {
            daemon,
            caller,
            claim,
        })
    }

    /// Returns once the unwinder is ready. The recording then goes on by itself.
    pub async fn start(
        self,
        plan: Plan,
        output: OwnedFd,
        stop: Option<OwnedFd>,
    ) -> fdo::Result<()> {
        let collector = plan.events.bpf_outputs.as_ref().map(|it| it.collector());
        let spare = Arc::clone(&self.daemon.spare);
        let launch = Launch {
            program: self.daemon.unwinder.clone(),
            plan,
            output,
            stop,
            owner: self.caller.owner.clone(),
        };
        let uid = self.caller.owner.uid;
        let mebibytes = launch.plan.events.locked_bytes().div_ceil(1 << 20);
        let memory = self
            .daemon
            .quotas
            .claim(uid, Quota::LockedMebibytes, mebibytes)?;
        let tied_to = (!has_reader(&launch.output)).then_some(self.caller);
        let (report_start, started) = oneshot::channel();
        let (report_end, ended) = oneshot::channel::<()>();
        let claims = (self.claim, memory, report_end, self.daemon.activity.begin());
        let serve = move || {
            let _held_until_reaped = claims;
            let session = match unspool_broker::launch(launch) {
                Ok(session) => session,
                Err(error) => {
                    warn!(uid, "a recording did not start: {error}");
                    let error = if error.is_of_request() {
                        invalid(error)
                    } else {
                        failed(error)
                    };
                    return drop(report_start.send(Err(error)));
                }
            };
            let unwinder = session.pid();
            info!(uid, unwinder, "recording");
            drop(report_start.send(Ok(session.stopper())));
            match session.serve() {
                Outcome::Finished => {
                    collector.into_iter().for_each(|it| spare.put(it));
                    info!(uid, unwinder, "finished")
                }
                outcome => warn!(uid, unwinder, "{outcome}"),
            }
        };
        let thread = std::thread::Builder::new().name("recording".into());
        thread.spawn(serve).map_err(failed)?;
        let stopper = started.await.map_err(failed)??;
        let stopping = self.daemon.activity.stopping();
        tokio::spawn(supervise(stopper, ended, tied_to, stopping));
        Ok(())
    }
}

/// Ends a recording early if the daemon must exit, or if no one is left to end it.
async fn supervise(
    stopper: Stopper,
    mut ended: oneshot::Receiver<()>,
    tied_to: Option<Arc<BusCaller>>,
    stopping: impl Future<Output = ()>,
) {
    let abandoned = async {
        match tied_to {
            Some(caller) => caller.left().await,
            None => std::future::pending().await,
        }
    };
    let reason = tokio::select! {
        _ = &mut ended => return,
        () = stopping => "the daemon was asked to stop",
        () = abandoned => "the client left the bus",
    };
    stopper.stop(Some(reason));
    if timeout(STOP_TIMEOUT, &mut ended).await.is_err() {
        stopper.kill();
    }
}

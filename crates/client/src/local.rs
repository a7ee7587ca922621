//! Recording without the daemon: this process opens the events and is the unwinder's broker.

use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use unspool_broker::{Kallsyms, Launch, Outcome, Owner, Scope, Stopper};
use unspool_perf::events::{self, OpenError};

use crate::recording::{Source, Stream};
use crate::request::{Request, Target};
use crate::{Error, ErrorKind, unwinder};

/// The thread that serves the unwinder. Dropping this kills the unwinder and reaps it.
#[derive(Debug)]
pub(crate) struct Broker {
    stopper: Stopper,
    serving: Option<JoinHandle<Outcome>>,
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

pub(crate) fn start(request: &Request) -> Result<Stream, Error> {
    let program = unwinder::find()?;
    let target = request.target.for_events();
    let open = |kernel| events::open(&request.for_events(target.clone(), kernel));
    let mut kernel_frames = request.kernel.unwrap_or(true);
    let events = match open(kernel_frames) {
        Err(OpenError::Denied { .. }) if request.kernel.is_none() => {
            kernel_frames = false;
            open(kernel_frames)
        }
        opened => opened,
    };
    let events = events.map_err(|cause| explain(&cause, request))?;
    let scope = match target {
        events::Target::Processes { pids, .. } => Scope::Processes {
            pids,
            only_uid: None,
        },
        events::Target::Cgroup(folder) => {
            let folder = folder.try_clone_to_owned();
            Scope::Cgroup(folder.map_err(Error::cannot("open the cgroup"))?)
        }
        events::Target::Everything => Scope::Everything,
    };
    let (socket, output) = UnixStream::pair().map_err(Error::cannot("make a socket"))?;
    let session = unspool_broker::launch(Launch {
        program,
        events,
        output: output.into(),
        stop: None,
        scope,
        owner: Owner::current(),
        kallsyms: match kernel_frames {
            true => Kallsyms::Bundle,
            false => Kallsyms::Omit,
        },
        bundle_names: true,
    });
    let session = session.map_err(|cause| Error::new(ErrorKind::Unavailable, cause))?;
    let stopper = session.stopper();
    let serving = thread::Builder::new().spawn(move || session.serve());
    Ok(Stream {
        socket: socket.into(),
        kernel_frames,
        source: Source::Local(Broker {
            stopper,
            serving: Some(serving.map_err(Error::cannot("start a thread"))?),
        }),
    })
}

fn explain(cause: &OpenError, request: &Request) -> Error {
    match *cause {
        OpenError::Denied { paranoid, .. } => {
            let remedy = remedy(request, paranoid, nix::unistd::geteuid().is_root());
            Error::new(ErrorKind::Denied, format!("{cause}: {remedy}"))
        }
        OpenError::Frequency { .. }
        | OpenError::StackSize(_)
        | OpenError::NoSuchProcess
        | OpenError::NotACgroup => Error::new(ErrorKind::InvalidRequest, cause),
        _ => Error::new(ErrorKind::Unavailable, cause),
    }
}

fn remedy(request: &Request, paranoid: Option<i64>, is_root: bool) -> String {
    let of_processes = matches!(request.target, Target::Processes { .. });
    let needed = match (of_processes, request.kernel) {
        (false, _) => 0,
        (true, Some(true)) => 1,
        (true, _) => 2,
    };
    if !is_root && of_processes && !request.target.is_own() {
        "the process is another user's, or has gained privilege, so run as root".into()
    } else if !is_root && paranoid.is_none_or(|level| level > needed) {
        format!("run as root, or set `sysctl kernel.perf_event_paranoid={needed}`")
    } else {
        "a seccomp filter or a security module forbids it; in a container, add CAP_PERFMON".into()
    }
}

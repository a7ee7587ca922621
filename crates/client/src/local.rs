//! Recording without the daemon: this process opens the events and is the unwinder's broker.

use std::os::unix::net::UnixStream;
use std::thread;

use unspool_broker::{Launch, Plan, Requester, Rights};
use unspool_perf::bpf_outputs::BpfError;
use unspool_perf::event_type::EventTypeError;
use unspool_perf::events::OpenError;

use crate::request::{Commission, OpenTarget};
use crate::stream::{Broker, Inflow, Provider};
use crate::{Error, ErrorKind, unwinder};

pub(crate) fn start(request: &Commission) -> Result<Inflow, Error> {
    let program = unwinder::find()?;
    let rights = Rights {
        kernel_unasked: true,
        only_uid: None,
    };
    let plan = Plan::open(&request.settings, request.target.for_events(), rights, None);
    let mut plan = plan.map_err(|cause| explain(&cause, request))?;
    request.program.iter().for_each(|it| plan.prepare_for(it));
    for (name, fd) in request.passed_on() {
        plan.passed_on.push((
            name,
            fd.try_clone()
                .map_err(Error::cannot("pass on a descriptor"))?,
        ));
    }
    let kernel_frames = plan.description.samples_kernel == Some(true);
    let (socket, output) = UnixStream::pair().map_err(Error::cannot("make a socket"))?;
    let session = unspool_broker::launch(Launch {
        program,
        plan,
        output: output.into(),
        stop: None,
        owner: Requester::current(),
    });
    let session = session.map_err(|cause| match cause.is_of_request() {
        true => Error::invalid(cause),
        false => Error::unavailable(cause),
    })?;
    let stopper = session.stopper();
    let serving = thread::Builder::new().spawn(move || session.serve());
    Ok(Inflow {
        socket: socket.into(),
        kernel_frames,
        arena: None,
        backend: Provider::Local(Broker {
            stopper,
            serving: Some(serving.map_err(Error::cannot("start a thread"))?),
        }),
    })
}

fn explain(cause: &OpenError, request: &Commission) -> Error {
    match *cause {
        OpenError::Denied { paranoid, .. } => {
            let remedy = remedy(request, paranoid, nix::unistd::geteuid().is_root());
            Error::new(ErrorKind::Denied, format!("{cause}: {remedy}"))
        }
        OpenError::NotTraceable
        | OpenError::Bpf(BpfError::Denied)
        | OpenError::EventType(EventTypeError::Refused { .. }) => {
            Error::new(ErrorKind::Denied, cause)
        }
        _ if cause.is_of_request() => Error::new(ErrorKind::InvalidRequest, cause),
        _ => Error::new(ErrorKind::Unavailable, cause),
    }
}

fn remedy(request: &Commission, paranoid: Option<i64>, is_root: bool) -> String {
    let of_processes = matches!(request.target, OpenTarget::Processes { .. });
    let needed = match (of_processes, request.settings.kernel) {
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

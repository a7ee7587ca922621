//! Recording through the daemon's `org.unspool.Recorder1.Record`.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::resume_unwind;
use std::thread;

use futures_lite::future;
use unspool_capture::Slot;
use unspool_perf::bpf_outputs;
use unspool_perf::sizing::kernel_setting;
use zbus::{Connection, DBusError, Fd, Variant};

use crate::polkit::{self, Permission, TerminalAgent};
use crate::request::{Commission, OpenTarget};
use crate::stream::{Inflow, Provider};
use crate::{Error, ErrorKind, Handle};

/// A stock dbus-daemon disconnects, without a word, whoever sends more descriptors at once.
const USUAL_DESCRIPTOR_LIMIT: usize = 16;

pub(crate) fn start(
    request: &Commission,
    handle: &Handle,
    may_prompt: bool,
) -> Result<Inflow, Error> {
    call(handle, record(request, may_prompt))
}

/// Records through the daemon if only that gets stacks of any depth, and it takes no password and
/// costs no kernel frames.
pub(crate) fn start_if_better(request: &Commission, handle: &Handle) -> Option<Inflow> {
    let has_use_for_bpf = request.is_sampled() || request.settings.memory == Some(true);
    if !has_use_for_bpf || !request.settings.wants_bpf() || !bpf_outputs::lacks_privilege() {
        return None;
    }
    let if_granted = async {
        let bus = connect().await?;
        let (kernel_frames, permission) = choose_kernel_frames(&bus, request).await;
        let has_kernel_here = kernel_setting("perf_event_paranoid").is_some_and(|level| level < 2);
        let loses_kernel = has_kernel_here && !kernel_frames && request.settings.kernel.is_none();
        match permission {
            Some(Permission::Granted) if !loses_kernel => record(request, false).await,
            _ => Err(Error::new(ErrorKind::Denied, "it is not granted")),
        }
    };
    call(handle, if_granted).ok()
}

fn call(
    handle: &Handle,
    recording: impl Future<Output = Result<Inflow, Error>> + Send,
) -> Result<Inflow, Error> {
    let cancelled = async {
        handle.stopped().await;
        Err(Error::cancelled())
    };
    let call = future::or(cancelled, recording);
    // Any crate in the program can turn on zbus's `tokio` feature. zbus would then put the
    // connection on the caller's runtime, which this call blocks. A new thread has no runtime.
    thread::scope(|scope| {
        let calling = thread::Builder::new().spawn_scoped(scope, || future::block_on(call));
        let calling = calling.map_err(Error::cannot("start a thread"))?;
        calling.join().unwrap_or_else(|it| resume_unwind(it))
    })
}

async fn connect() -> Result<Connection, Error> {
    let failed = Error::cannot("reach the system bus, where the daemon would be");
    Connection::system().await.map_err(failed)
}

async fn record(request: &Commission, may_prompt: bool) -> Result<Inflow, Error> {
    let bus = connect().await?;
    let (kernel_frames, permission) = choose_kernel_frames(&bus, request).await;
    let needs_password = permission == Some(Permission::AfterPassword);
    // Without the agent a desktop's may still ask, and a refusal says what is missing.
    let agent = (may_prompt && needs_password)
        .then(TerminalAgent::start)
        .and_then(Result::ok);
    let (name, path) = (Some("org.gnome.Sysprof3"), "/org/unspool/Recorder1");
    let (interface, arguments) = ("org.unspool.Recorder1", (options(request, kernel_frames),));
    let reply = bus.call_method(name, path, Some(interface), "Record", &arguments);
    let socket: zbus::OwnedFd = (reply.await)
        .and_then(|reply| reply.body().deserialize())
        .map_err(|cause| explain(&cause, request, needs_password && agent.is_none()))?;
    Ok(Inflow {
        socket: UnixStream::from(OwnedFd::from(socket)).into(),
        kernel_frames,
        arena: None,
        backend: Provider::Daemon { _bus: bus },
    })
}

/// Does without kernel frames if that spares the user a prompt or a refusal.
///
/// Also returns what polkit says to the choice, if it answers. The daemon decides either way.
async fn choose_kernel_frames(
    bus: &Connection,
    request: &Commission,
) -> (bool, Option<Permission>) {
    let for_all = polkit::permission(bus, polkit::PROFILE).await.ok();
    if for_all != Some(Permission::Granted)
        && request.settings.kernel != Some(true)
        && request.target.is_own()
    {
        let for_own = polkit::permission(bus, polkit::RECORD_OWN).await.ok();
        if for_own > for_all {
            return (false, for_own);
        }
    }
    let kernel_frames = request.settings.kernel.unwrap_or(request.is_sampled());
    (kernel_frames, for_all)
}

fn options(request: &Commission, kernel_frames: bool) -> HashMap<String, Variant<'_>> {
    let mut settings = request.settings.clone();
    // Unless it is asked to, the daemon does not sample the kernel, and the capture then says so.
    settings.kernel = settings.kernel.or(kernel_frames.then_some(true));
    let given = settings.slots().into_iter().filter_map(|(name, slot)| {
        let value = match slot {
            Slot::Flag(flag) => (*flag)?.into(),
            Slot::Number(number) => (*number)?.into(),
            Slot::Text(text) => text.take()?.into(),
        };
        Some((name.replace('_', "-"), value))
    });
    let mut options: HashMap<_, _> = given.collect();
    options.extend(
        request
            .passed_on()
            .map(|(name, fd)| (name.into(), Fd::from(fd.as_fd()).into())),
    );
    match &request.target {
        OpenTarget::Processes {
            processes,
            from_exec,
        } => {
            let pidfds = processes.iter().map(|it| Fd::from(it.pidfd.as_fd()));
            options.insert("from-exec".into(), (*from_exec).into());
            options.insert("pidfds".into(), pidfds.collect::<Vec<_>>().into())
        }
        OpenTarget::Cgroup(folder) => {
            options.insert("cgroup".into(), Fd::from(folder.as_fd()).into())
        }
        OpenTarget::Everything => options.insert("everything".into(), true.into()),
    };
    options
}

fn explain(cause: &zbus::Error, request: &Commission, nobody_could_ask: bool) -> Error {
    use zbus::fdo::Error::*;
    let unavailable = |message: &str| Error::unavailable(message);
    let zbus::Error::FDO(refusal) = cause else {
        let count = request.target.named().len();
        return unavailable(&match count > USUAL_DESCRIPTOR_LIMIT {
            true => format!(
                "the bus refused a call with {count} processes: dbus-daemon allows \
                 {USUAL_DESCRIPTOR_LIMIT}, so name fewer, their parent, or their cgroup"
            ),
            false => format!("the call to the daemon failed: {cause}"),
        });
    };
    let text = refusal.description().unwrap_or("no reason given");
    match **refusal {
        ServiceUnknown(_) | NameHasNoOwner(_) => unavailable(
            "nothing answers as org.gnome.Sysprof3 on the system bus: install and start unspoold",
        ),
        UnknownMethod(_) | UnknownObject(_) | UnknownInterface(_) => unavailable(
            "org.gnome.Sysprof3 is Sysprof's own daemon, which lacks Record: install unspoold",
        ),
        AccessDenied(_) => {
            let actions = match request.target.is_own() {
                true => format!("{} or {}", polkit::RECORD_OWN, polkit::PROFILE),
                false => polkit::PROFILE.into(),
            };
            let or_ask = match nobody_could_ask {
                true => "run on a terminal, with pkttyagent installed, to give a password, or ",
                false => "",
            };
            let remedy = format!("{or_ask}have a polkit rule grant you {actions}");
            let message = format!("the daemon denied access ({text}): {remedy}");
            Error::new(ErrorKind::Denied, message)
        }
        InvalidArgs(_) => Error::new(ErrorKind::InvalidRequest, text),
        _ => unavailable(&format!("the daemon could not start the recording: {text}")),
    }
}

//! Starting an unwinder.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use nix::fcntl::{self, OFlag};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;
use unspool_capture::Waits;
use unspool_perf::events::{Control, PerfEvent};

use crate::handover::Handover;
use crate::hotplug::Hotplug;
use crate::plan::Plan;
use crate::program::UnwinderProgram;
use crate::protocol::Channel;
use crate::scope::Requester;
use crate::server::{CHANNELS, FileServer, as_file};
use crate::supervisor::{Outcome, Supervisor};

/// The word by which an unwinder knows a broker of its own release.
pub const RELEASE: &str = concat!("--release=", env!("UNSPOOL_RELEASE"));
/// Why it refuses any other.
pub const OTHER_RELEASE: &str = "it is of another release of Unspool than the program that has started it: \
    after an upgrade, restart unspoold; a program that uses the client library must call unspool_client::init()";
/// How an unwinder exits that meets a flag which it does not know.
const BAD_USAGE: i32 = 2;

/// All that one recording needs.
#[derive(Debug)]
pub struct Launch {
    /// The unwinder.
    pub program: UnwinderProgram,
    /// What to record.
    pub plan: Plan,
    /// Where the capture goes: a socket or a pipe, or for a client's own events also a file. Only
    /// the unwinder keeps it open.
    pub output: OwnedFd,
    /// Ends the recording by becoming readable. Without one, the peer of the `output` socket
    /// ends it by shutting down its write side.
    pub stop: Option<OwnedFd>,
    /// The user whose rights apply when a file is opened by its path.
    pub owner: Requester,
}

/// Why a recording did not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum LaunchError {
    #[error(
        "descriptor {0} of the list is not a perf event: pass those that PerfEventOpen returned"
    )]
    NotAnEvent(usize),
    #[error("cannot run the unwinder {path:?}: {source}")]
    Spawn { path: PathBuf, source: io::Error },
    #[error("cannot set up the unwinder's sockets and threads: {0}")]
    Setup(#[from] io::Error),
    #[error("{0}")]
    Unwinder(Outcome),
}

impl LaunchError {
    /// Whether the settings are at fault.
    pub fn is_of_request(&self) -> bool {
        matches!(self, Self::Unwinder(Outcome::Refused(_)))
    }
}

/// The descriptors that the unwinder is to inherit.
#[derive(Default)]
struct Inherited(Vec<RawFd>);

impl Inherited {
    fn add(&mut self, fd: impl AsFd) -> RawFd {
        self.0.push(fd.as_fd().as_raw_fd());
        fd.as_fd().as_raw_fd()
    }

    fn event(&mut self, event: &PerfEvent) -> (RawFd, i32) {
        (self.add(&event.fd), event.cpu)
    }
}

/// A file without a name, in which the unwinder notes which code was sampled.
fn open_spool() -> io::Result<OwnedFd> {
    let flags = OFlag::O_TMPFILE | OFlag::O_EXCL | OFlag::O_RDWR | OFlag::O_CLOEXEC;
    fcntl::open("/var/tmp", flags, Mode::S_IRUSR | Mode::S_IWUSR)
        .or_else(|_| memfd_create("unspool-spool", MFdFlags::MFD_CLOEXEC))
        .map_err(io::Error::from)
}

/// Starts an unwinder, and waits until it has mapped the rings and confined itself.
pub fn launch(launch: Launch) -> Result<Supervisor, LaunchError> {
    let Plan {
        description,
        mut events,
        scope,
        passed_on,
        prober,
    } = launch.plan;
    let is_event = |event: &PerfEvent| unspool_sys::perf::is_event(event.fd.as_fd());
    if let Some(index) = events.list.iter().position(|event| !is_event(event)) {
        return Err(LaunchError::NotAnEvent(index));
    }
    let (control, their_control) = Channel::pair()?;
    let channels: io::Result<Vec<_>> = (0..CHANNELS).map(|_| Channel::pair()).collect();
    let (channels, their_channels): (Vec<_>, Vec<_>) = channels?.into_iter().unzip();
    // A client with events of its own fetches kallsyms and appends names itself, as Sysprof does.
    let bundles_names = events.control != Control::Client;
    let kallsyms = (bundles_names && description.samples_kernel == Some(true))
        .then(|| File::open("/proc/kallsyms").ok())
        .flatten();
    let spool = bundles_names.then(open_spool).transpose()?;
    let is_lasting = description.settings.interval.is_some();
    let news = events.standby.is_some().then(Channel::pair).transpose()?;
    let (news, their_news) = news.unzip();
    let hotplug = (events.standby.take().zip(news))
        .map(|(standby, news)| Hotplug::new(standby, news, is_lasting));

    let (mut fds, bpf) = (Inherited::default(), events.bpf_outputs.as_ref());
    let mut for_sources = Vec::from_iter(
        passed_on
            .iter()
            .map(|(name, fd)| ((*name).into(), fds.add(fd))),
    );
    if let Some(scans) = bpf.and_then(|it| it.scans.as_ref()) {
        for_sources.push(("iter_buffer".into(), fds.add(scans.iter_buffer())));
        for_sources.extend(scans.passes.iter().map(|it| ("scan".into(), fds.add(it))));
    }
    let bpf_outputs = bpf.iter().flat_map(|it| &it.events);
    let handover = Handover {
        description: description.to_text(),
        output: fds.add(&launch.output),
        stop: launch.stop.as_ref().map(|it| fds.add(it)),
        channels: their_channels.iter().map(|it| fds.add(it)).collect(),
        events: Vec::from_iter(events.list.iter().map(|it| (fds.event(it), it.layout))),
        side_band: events.side_band.iter().map(|it| fds.event(it)).collect(),
        quick: events.quick.iter().map(|it| fds.event(it)).collect(),
        bpf_outputs: bpf_outputs.map(|(fd, cpu)| (fds.add(fd), *cpu)).collect(),
        cpu_news: their_news.as_ref().map(|it| fds.add(it)),
        hints: bpf.map(|it| fds.add(it.hints())),
        for_sources,
        ring_size: events.ring_size,
        control: events.control,
        spool: spool.as_ref().map(|it| fds.add(it)),
        kallsyms: kallsyms.as_ref().map(|it| fds.add(it)),
    };
    let handover = as_file(&handover).ok_or_else(io::Error::last_os_error)?;

    let server = FileServer::new(
        scope,
        launch.owner,
        description.waits == Some(Waits::Polled),
        launch.program.clone(),
    );
    if let Some(bpf_outputs) = &events.bpf_outputs {
        server.collector.get_or_init(|| bpf_outputs.collector());
    }
    if description.settings.spans.is_some() || prober.is_some() {
        server.prober.get_or_init(|| prober);
    }
    let mut command = launch.program.command();
    command.arg(format!("--control-fd={}", fds.add(&their_control)));
    command.args([RELEASE, &fds.add(&handover).to_string()]);
    unspool_sys::fd::pass_to_child(&mut command, fds.0);
    let child = command.spawn().map_err(|source| LaunchError::Spawn {
        path: launch.program.0.clone(),
        source,
    })?;
    drop((their_control, their_channels, their_news));
    if let Some(scans) = events.bpf_outputs.as_mut().and_then(|it| it.scans.take()) {
        server.scanner.get_or_init(|| scans.scanner);
    }
    let links = events.bpf_outputs.map_or(Vec::new(), |it| it.links);
    let mut supervisor = Supervisor::new(child, control, channels, server, links, hotplug)?;
    match supervisor.await_ready() {
        Ok(()) => Ok(supervisor),
        Err(Outcome::Died(status)) if status.code() == Some(BAD_USAGE) => {
            Err(LaunchError::Unwinder(Outcome::Failed(OTHER_RELEASE.into())))
        }
        Err(outcome) => Err(LaunchError::Unwinder(outcome)),
    }
}

//! Starting an unwinder.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::PathBuf;

use nix::fcntl::{self, OFlag};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;
use unspool_capture::Waits;
use unspool_perf::Layout;
use unspool_perf::events::{Control, Events};

use crate::hotplug::Hotplug;
use crate::plan::Plan;
use crate::program::UnwinderProgram;
use crate::protocol::Channel;
use crate::scope::Requester;
use crate::server::{CHANNELS, FileServer};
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

#[derive(Default)]
struct CommandLine {
    words: Vec<OsString>,
    fds: Vec<RawFd>,
}

impl CommandLine {
    fn word(&mut self, word: String) {
        self.words.push(word.into());
    }

    fn fd(&mut self, flag: &str, fd: BorrowedFd<'_>, suffix: &str) {
        self.fds.push(fd.as_raw_fd());
        self.word(format!("--{flag}={}{suffix}", fd.as_raw_fd()));
    }

    fn events(&mut self, events: &Events) {
        let mut layout = Layout::sysprof();
        for event in &events.list {
            if event.layout != layout {
                layout = event.layout;
                self.word(format!("--layout={}:{layout}", event.fd.as_raw_fd()));
            }
            self.fd("perf-fd", event.fd.as_fd(), &format!(":{}", event.cpu));
        }
        for (flag, list) in [
            ("side-band-fd", &events.side_band),
            ("quick-fd", &events.quick),
        ] {
            for event in list {
                self.fd(flag, event.fd.as_fd(), &format!(":{}", event.cpu));
            }
        }
        if let Some(bpf_outputs) = &events.bpf_outputs {
            self.fd("hints-fd", bpf_outputs.hints(), "");
            if let Some(scans) = &bpf_outputs.scans {
                self.fd("source-fd", scans.iter_buffer(), ":iter_buffer");
                (scans.passes.iter()).for_each(|pass| self.fd("source-fd", pass.as_fd(), ":scan"));
            }
            for (event, cpu) in &bpf_outputs.events {
                self.fd("bpf-output-fd", event.as_fd(), &format!(":{cpu}"));
            }
        }
        self.word(format!("--ring-size={}", events.ring_size));
        match events.control {
            Control::Client => {}
            Control::Unwinder => self.word("--start=now".into()),
            Control::Exec => self.word("--start=exec".into()),
        }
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
        arena,
    } = launch.plan;
    let is_event =
        |event: &unspool_perf::events::PerfEvent| unspool_sys::perf::is_event(event.fd.as_fd());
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

    let mut arguments = CommandLine::default();
    arguments.fd("control-fd", their_control.as_fd(), "");
    arguments.word(RELEASE.into());
    arguments.fd("capture-fd", launch.output.as_fd(), "");
    for channel in &their_channels {
        arguments.fd("channel-fd", channel.as_fd(), "");
    }
    let optional = [
        ("event-fd", launch.stop.as_ref().map(AsFd::as_fd)),
        ("cpus-fd", their_news.as_ref().map(AsFd::as_fd)),
        ("kallsyms", kallsyms.as_ref().map(AsFd::as_fd)),
        ("spool-fd", spool.as_ref().map(AsFd::as_fd)),
    ];
    for (flag, fd) in optional {
        fd.into_iter().for_each(|it| arguments.fd(flag, it, ""));
    }
    (arena.iter()).for_each(|it| arguments.fd("source-fd", it.as_fd(), ":arena"));
    arguments.events(&events);
    arguments.word(format!("--recording={}", description.to_text()));

    let server = FileServer::new(
        scope,
        launch.owner,
        description.waits == Some(Waits::Polled),
        launch.program.clone(),
    );
    if let Some(bpf_outputs) = &events.bpf_outputs {
        server.collector.get_or_init(|| bpf_outputs.collector());
    }
    let mut command = launch.program.command();
    command.args(arguments.words);
    unspool_sys::fd::pass_to_child(&mut command, arguments.fds);
    let child = command.spawn().map_err(|source| LaunchError::Spawn {
        path: launch.program.0.clone(),
        source,
    })?;
    drop((their_control, their_channels, their_news));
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

//! Starting an unwinder.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::fcntl::{self, OFlag};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;
use unspool_perf::Layout;
use unspool_perf::events::{Control, Events};

use crate::protocol::Channel;
use crate::scope::{Owner, Scope};
use crate::server::{LANES, Server};
use crate::session::Session;

/// The program that acts as the unwinder.
///
/// It is run under the name [`Program::NAME`], by which a program that has other jobs can tell.
#[derive(Clone, Debug)]
pub struct Program(pub PathBuf);

impl Program {
    /// The unwinder's `argv[0]`.
    pub const NAME: &str = "unspool-unwinder";

    /// The running program, even if its file has been replaced since.
    pub fn this() -> Self {
        Self("/proc/self/exe".into())
    }

    /// `unspool-unwinder` in the folder of the running program.
    pub fn beside_this() -> io::Result<Self> {
        Ok(Self(std::env::current_exe()?.with_file_name(Self::NAME)))
    }

    /// A command with no environment and no standard streams.
    ///
    /// It has a process group of its own, so that Ctrl-C at a terminal does not reach it.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0);
        command
            .arg0(Self::NAME)
            .env_clear()
            .current_dir("/")
            .process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }
}

/// Whether to bundle the kernel's symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kallsyms {
    Bundle,
    Omit,
}

/// All that one recording needs.
#[derive(Debug)]
pub struct Launch {
    /// The unwinder.
    pub program: Program,
    /// The events. Only the unwinder keeps them open.
    pub events: Events,
    /// Where the capture goes: a socket, a pipe or a file. Only the unwinder keeps it open.
    pub output: OwnedFd,
    /// Ends the recording by becoming readable. Without one, the peer of the `output` socket
    /// ends it by shutting down its write side.
    pub stop: Option<OwnedFd>,
    /// The processes that the unwinder may ask about.
    pub scope: Scope,
    /// The user whose rights apply when a file is opened by its path.
    pub owner: Owner,
    /// Whether the capture gets the kernel's symbols.
    pub kallsyms: Kallsyms,
    /// Whether the capture gets the names of its functions. `output` must then be a socket or a pipe.
    pub bundle_names: bool,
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
    Unwinder(String),
}

#[derive(Default)]
struct Arguments {
    words: Vec<OsString>,
    fds: Vec<RawFd>,
}

impl Arguments {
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
        self.word(format!("--stack-size={}", events.stack_size));
        self.word(format!("--ring-size={}", events.ring_size));
        if let Some(frequency) = events.frequency {
            self.word(format!("--frequency={frequency}"));
        }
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
pub fn launch(launch: Launch) -> Result<Session, LaunchError> {
    let is_event =
        |event: &unspool_perf::events::Event| unspool_sys::perf::is_event(event.fd.as_fd());
    if let Some(index) = launch.events.list.iter().position(|event| !is_event(event)) {
        return Err(LaunchError::NotAnEvent(index));
    }
    let (control, their_control) = Channel::pair()?;
    let lanes: io::Result<Vec<_>> = (0..LANES).map(|_| Channel::pair()).collect();
    let (lanes, their_lanes): (Vec<_>, Vec<_>) = lanes?.into_iter().unzip();
    let kallsyms = (launch.kallsyms == Kallsyms::Bundle)
        .then(|| File::open("/proc/kallsyms").ok())
        .flatten();
    let spool = launch.bundle_names.then(open_spool).transpose()?;

    let mut arguments = Arguments::default();
    arguments.fd("control-fd", their_control.as_fd(), "");
    arguments.fd("capture-fd", launch.output.as_fd(), "");
    for lane in &their_lanes {
        arguments.fd("lane-fd", lane.as_fd(), "");
    }
    let optional = [
        ("event-fd", launch.stop.as_ref().map(AsFd::as_fd)),
        ("kallsyms", kallsyms.as_ref().map(AsFd::as_fd)),
        ("spool-fd", spool.as_ref().map(AsFd::as_fd)),
    ];
    for (flag, fd) in optional
        .into_iter()
        .filter_map(|(flag, fd)| Some((flag, fd?)))
    {
        arguments.fd(flag, fd, "");
    }
    arguments.events(&launch.events);

    let server = Server::new(launch.scope, launch.owner);
    let mut command = launch.program.command();
    command.args(arguments.words);
    unspool_sys::fd::pass_to_child(&mut command, arguments.fds);
    let child = command.spawn().map_err(|source| LaunchError::Spawn {
        path: launch.program.0,
        source,
    })?;
    drop((their_control, their_lanes));
    Session::start(child, control, lanes, server)
}

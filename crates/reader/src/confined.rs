//! The reader's side: giving up privilege, and asking the file broker.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, anyhow, ensure};
use nix::libc;
use nix::sys::signal::Signal;
use serde::Serialize;
use serde::de::DeserializeOwned;
use unspool_broker::protocol::Channel;
use unspool_capture::{Capture, Error};
use unspool_sandbox::{SyscallFilter, privilege};
use unspool_symbolize::{FileSource, Order, OwnFiles, Wish};

use crate::protocol::{FromReader, NAME, News, Offer, OpenFailure, brief};
use crate::{Period, foreign, mapped, started_as};

const ALLOWED: &[libc::c_long] = &[
    // Threads, and how many to start. Without `clone3` the C library takes `clone`.
    libc::SYS_set_robust_list,
    libc::SYS_rseq,
    libc::SYS_rt_sigaction,
    libc::SYS_sched_getaffinity,
    // Sizes, owners and times of the files that it is given. No filter can see these calls' paths.
    libc::SYS_statx,
    libc::SYS_newfstatat,
    // Half a frame is taken off a capture.
    libc::SYS_ftruncate,
    libc::SYS_writev,
    libc::SYS_recvfrom,
    // Source files are shown relative to it.
    libc::SYS_getcwd,
    // Whether a perf.data is of this machine.
    libc::SYS_uname,
];

/// The way to the file broker.
pub struct FileBroker {
    channel: Mutex<Channel>,
    users: Vec<u32>,
}

fn confine(socket: RawFd) -> io::Result<()> {
    let _ = nix::sys::prctl::set_name(c"unspool-reader");
    unspool_sys::fd::close_untaken()?;
    // In a container with one user, root has nobody else to be. It is still left with no rights.
    let _ = privilege::leave_root();
    privilege::seal()?;
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    let mut filter = SyscallFilter::for_computing();
    filter.allow(ALLOWED);
    filter.allow_unless(libc::SYS_clone, 0, libc::CLONE_THREAD, 0);
    filter.allow_with(libc::SYS_fcntl, 1, &[libc::F_DUPFD_CLOEXEC]);
    // Whether its output is a terminal, and how wide.
    let of_terminal = [libc::TCGETS, libc::TCGETS2, libc::TIOCGWINSZ];
    filter.allow_with(libc::SYS_ioctl, 1, &of_terminal.map(|it| it as i32));
    filter.allow_only_with(libc::SYS_sendmsg, 0, &[socket]);
    filter.install()
}

impl FileBroker {
    /// If this process is a reader, confines it, does `job` with its arguments, and exits.
    pub fn serve_if_reader(job: impl FnOnce(Vec<OsString>, &Arc<Self>) -> anyhow::Result<()>) {
        let Some(mut arguments) = started_as(NAME) else {
            return;
        };
        let number = arguments.next().and_then(|it| it.to_str()?.parse().ok());
        let socket = number.and_then(|it| unspool_sys::fd::take_inherited(it).ok());
        let Some(socket) = socket else { return };
        let number = socket.as_fd().as_raw_fd();
        let file_broker = Arc::new(Self {
            channel: Mutex::new(socket.into()),
            users: OwnFiles::default().users(),
        });
        let confined = confine(number).context("cannot confine the reader");
        let result = confined.and_then(|()| job(arguments.collect(), &file_broker));
        let failure = result.err().filter(|it| !is_closed_pipe(it)).map(brief);
        let _ = file_broker.lock().send(&FromReader::Done(failure), &[]);
        std::process::exit(0);
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, Channel> {
        self.channel.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says something, and waits for the answer with its descriptors.
    pub fn ask<T: DeserializeOwned>(&self, news: News) -> io::Result<(T, Vec<OwnedFd>)> {
        exchange(&self.lock(), &FromReader::Tell(news))
    }

    /// The next of the files that the job takes.
    pub fn next_file(&self) -> io::Result<File> {
        let file = self.ask::<()>(News::WantsFiles)?.1.pop();
        Ok(file.ok_or(io::ErrorKind::NotFound)?.into())
    }

    /// The next capture, with the period that is wanted of it. Another tool's profile becomes one, of this `event` if it has several.
    pub fn next_capture(
        self: &Arc<Self>,
        event: Option<&str>,
        warn: fn(&str),
    ) -> anyhow::Result<(Capture, Period)> {
        let (period, mut files) = self.ask(News::WantsFiles)?;
        let file = File::from(files.pop().context("there is no capture")?);
        let start = start_of(&file)?;
        let Some(kind) = foreign::recognise(&start) else {
            ensure!(
                event.is_none(),
                "--event is for a perf.data or a pprof profile, which may have several; a capture has one"
            );
            let opened =
                mapped::open((&start, &file), || self.scratch(), warn).map_err(|cause| match cause
                    .downcast_ref()
                {
                    Some(Error::NotACapture) => anyhow!(
                        "{cause}, nor perf.data, a pprof profile, folded stacks or a .cpuprofile"
                    ),
                    _ => cause,
                });
            return Ok((opened?, period));
        };
        let written = file
            .metadata()
            .ok()
            .filter(|it| it.is_file())
            .and_then(|it| it.modified().ok());
        let context = unspool_import::Context {
            event,
            modified: written.unwrap_or_else(SystemTime::now),
            files: self.clone(),
            scratch: &|| Some(self.scratch().ok()?.0),
            warn,
        };
        Ok((
            mapped::map(&foreign::convert(
                kind,
                (&start, &file),
                || self.scratch(),
                &context,
            )?)?,
            period,
        ))
    }

    /// Opens a capture in any of its forms.
    pub fn open_capture(&self, file: &File, warn: fn(&str)) -> anyhow::Result<Capture> {
        mapped::open((&start_of(file)?, file), || self.scratch(), warn)
    }

    /// An empty file with no name, and how many bytes it may take.
    pub fn scratch(&self) -> anyhow::Result<(File, u64)> {
        let (room, mut files) = exchange(&self.lock(), &FromReader::Scratch)?;
        Ok((files.pop().context("there is no room")?.into(), room))
    }

    /// A time as the user's clock shows it.
    pub fn on_clock(&self, time: SystemTime) -> io::Result<String> {
        Ok(exchange(&self.lock(), &FromReader::OnClock(time))?.0)
    }

    /// Says something, and waits until it has been heard.
    pub fn tell(&self, news: News) -> io::Result<()> {
        self.ask::<()>(news).map(drop)
    }
}

fn start_of(file: &File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(foreign::RECOGNISED_BY)
        .read_to_end(&mut start)
        .map(|_| start)
}

fn exchange<T: DeserializeOwned>(
    channel: &Channel,
    message: &impl Serialize,
) -> io::Result<(T, Vec<OwnedFd>)> {
    channel.send(message, &[])?;
    let answer = channel.receive_attached::<Option<T>>()?;
    answer
        .and_then(|(answer, files)| Some((answer?, files)))
        .ok_or_else(|| io::Error::other("unspool has gone"))
}

impl FileSource for FileBroker {
    fn open(&self, wish: &Wish) -> io::Result<(File, Vec<u8>)> {
        let (answer, mut files) = exchange::<Result<Vec<u8>, OpenFailure>>(
            &self.lock(),
            &FromReader::Open(wish.clone()),
        )?;
        let path = answer.map_err(|refusal| match refusal {
            OpenFailure::System(code) => io::Error::from_raw_os_error(code),
            OpenFailure::Unfit(cause) => io::Error::new(io::ErrorKind::InvalidData, cause),
            OpenFailure::Other(cause) => io::Error::other(cause),
        })?;
        Ok((files.pop().ok_or(io::ErrorKind::NotFound)?.into(), path))
    }

    fn download(&self, order: &Order, accepts: &mut dyn FnMut(File) -> bool) -> Vec<String> {
        let channel = self.lock();
        let mut offer = exchange(&channel, &FromReader::Download(order.clone()));
        loop {
            match offer {
                Ok((Offer::File, mut files)) => {
                    offer = exchange(&channel, &files.pop().is_some_and(|it| accepts(it.into())))
                }
                Ok((Offer::End(warnings), _)) => return warnings,
                Err(cause) => return vec![format!("cannot ask debuginfod: {cause}")],
            }
        }
    }

    fn users(&self) -> Vec<u32> {
        self.users.clone()
    }
}

/// Whether the reader of our output has gone, as after `| head`.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let is_broken = |it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe;
    (error.chain()).any(|cause| cause.downcast_ref().is_some_and(is_broken))
}

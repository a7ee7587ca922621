//! The file broker's side: starting a reader, and opening files for it.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, anyhow, bail};
use nix::sys::signal::Signal::{self, *};
use serde::Serialize;
use unspool_broker::protocol::Channel;
use unspool_symbolize::{Debuginfod, FileSource, OwnFiles, Wish};

use crate::privacy::Privacy;
use crate::protocol::{FromReader, NAME, News, Offer, Refusal, brief};

/// All that it gets of the environment.
const VARIABLES: [&str; 7] = [
    "NO_COLOR",
    "CLICOLOR",
    "CLICOLOR_FORCE",
    "TERM",
    "CI",
    "SUDO_UID",
    "RUST_BACKTRACE",
];
/// It ends with its file broker and not before, and a file that is too large is an error of writing.
pub const IGNORED: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ];

/// A running reader. Dropping this kills it.
pub struct Reader {
    child: RefCell<Child>,
    channel: Channel,
    files: OwnFiles,
    /// What a time in the user's words stands for. By default, nothing.
    pub clock: fn(&str) -> Option<std::time::SystemTime>,
    /// Of the source that it has been given.
    pub privacy: RefCell<Privacy>,
}

/// What came of one of the reader's requests.
pub enum Turn {
    /// It has had its answer.
    Served,
    /// It waits for the [answer](Reader::answer).
    Told(News),
    /// Its job is over.
    Done,
}

impl Reader {
    /// Starts one, which shares our standard error.
    pub fn start(
        job: impl IntoIterator<Item = OsString>,
        (input, output): (Stdio, Stdio),
        debuginfod: Option<Debuginfod>,
    ) -> anyhow::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let number = theirs.as_fd().as_raw_fd();
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(NAME)
            .arg(number.to_string())
            .args(job)
            .stdin(input)
            .stdout(output);
        let variables = VARIABLES
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(variables);
        unspool_sys::fd::pass_to_child(&mut command, vec![number]);
        unspool_sys::child::ignore_signals(&mut command, IGNORED.map(|it| it as i32).into());
        Ok(Self {
            child: command
                .spawn()
                .context("cannot start the process that reads captures")?
                .into(),
            channel,
            files: OwnFiles(debuginfod),
            clock: |_| None,
            privacy: RefCell::default(),
        })
    }

    /// Takes one request.
    pub fn turn(&self) -> anyhow::Result<Turn> {
        match self.channel.receive()? {
            Some(FromReader::Open(wish)) => match self.files.open(&wish) {
                Ok((file, path)) => {
                    if matches!(wish, Wish::Source(_)) {
                        self.privacy
                            .borrow_mut()
                            .add(&file, OsStr::from_bytes(&path).as_ref());
                    }
                    self.answer(&Ok::<_, Refusal>(path), &[file.into()])?
                }
                Err(cause) => self.answer(&Err::<Vec<u8>, _>(refusal(&cause)), &[])?,
            },
            Some(FromReader::Download(order)) => {
                let warnings = self.files.download(&order, &mut |file| {
                    self.answer(&Offer::File, &[file.into()]).is_ok()
                        && matches!(self.channel.receive(), Ok(Some(true)))
                });
                self.answer(&Offer::End(warnings), &[])?;
            }
            Some(FromReader::OnClock(time)) => self.answer(&crate::on_clock(time), &[])?,
            Some(FromReader::Clock(text)) => self.answer(&(self.clock)(&text), &[])?,
            Some(FromReader::Tell(news)) => return Ok(Turn::Told(news)),
            Some(FromReader::Done(None)) => return Ok(Turn::Done),
            Some(FromReader::Done(Some(cause))) => bail!(cause),
            None => {
                let mut child = self.child.borrow_mut();
                let _ = child.kill();
                let status = child.wait().map_or("no status".into(), |it| it.to_string());
                bail!("the process that reads the capture ended early ({status})");
            }
        }
        Ok(Turn::Served)
    }

    /// Serves it until it has something to tell, or is done.
    pub fn news(&self) -> anyhow::Result<Option<News>> {
        loop {
            match self.turn()? {
                Turn::Served => {}
                Turn::Told(news) => return Ok(Some(news)),
                Turn::Done => return Ok(None),
            }
        }
    }

    /// Serves it to the end of its job.
    pub fn finish(&self) -> anyhow::Result<()> {
        self.news()?.map_or(Ok(()), |_| Err(Self::out_of_turn()))
    }

    /// Serves it until it asks for its next file, and gives it this one.
    pub fn give(&self, file: std::fs::File) -> anyhow::Result<()> {
        match self.news()? {
            Some(News::WantsFiles) => self.answer(&(), &[file.into()]),
            _ => Err(Self::out_of_turn()),
        }
    }

    /// The error for a message that was not due.
    pub fn out_of_turn() -> anyhow::Error {
        anyhow!("the process that reads the capture broke its protocol")
    }

    /// Its errors are not I/O errors, which could be taken for those of our own output.
    pub fn answer(&self, message: &impl Serialize, attached: &[OwnedFd]) -> anyhow::Result<()> {
        // An empty message would mean the end.
        let sent = self.channel.send(&Some(message), attached);
        sent.map_err(|cause| anyhow!("the process that reads the capture ended early ({cause})"))
    }
}

fn refusal(cause: &io::Error) -> Refusal {
    match (cause.raw_os_error(), cause.kind()) {
        (Some(code), _) => Refusal::System(code),
        (_, io::ErrorKind::InvalidData) => Refusal::Unfit(brief(cause)),
        _ => Refusal::Other(brief(cause)),
    }
}

impl AsFd for Reader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = self.child.get_mut().kill();
        let _ = self.child.get_mut().wait();
    }
}

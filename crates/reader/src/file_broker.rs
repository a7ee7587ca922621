//! The file broker's side: starting a reader, and opening files for it.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Stdio};

use anyhow::{Context, anyhow, bail};
use serde::Serialize;
use unspool_broker::protocol::Channel;
use unspool_symbolize::{Debuginfod, FileSource, OwnFiles, Wish};

use crate::privacy::Privacy;
use crate::protocol::{FromReader, NAME, News, Offer, OpenFailure};
use crate::{Period, own_copy};

/// All that it gets of the environment.
const VARIABLES: &str = "NO_COLOR CLICOLOR CLICOLOR_FORCE TERM CI HOME SUDO_UID RUST_BACKTRACE";

/// A running reader. Dropping this kills it.
pub struct Reader {
    child: RefCell<Child>,
    channel: Channel,
    files: OwnFiles,
    /// Of the source that it has been given.
    pub privacy: RefCell<Privacy>,
}

impl Reader {
    /// Starts one, which shares our standard error.
    pub fn start(
        job: impl IntoIterator<Item = OsString>,
        output: Stdio,
        debuginfod: Option<Debuginfod>,
    ) -> anyhow::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let number = theirs.as_fd().as_raw_fd();
        let mut command = own_copy(NAME);
        command.arg(number.to_string()).args(job).stdout(output);
        let variable = |name| Some((name, std::env::var_os(name)?));
        let variables = VARIABLES.split(' ').filter_map(variable);
        command.env_clear().envs(variables);
        // A large profile's tables are read at random, and huge pages spare most misses of the TLB.
        command.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
        unspool_sys::fd::pass_to_child(&mut command, vec![number]);
        let child = command.spawn().map(RefCell::new);
        Ok(Self {
            child: child.context("cannot start the process that reads captures")?,
            channel,
            files: OwnFiles(debuginfod),
            privacy: RefCell::default(),
        })
    }

    fn open(&self, wish: &Wish) -> anyhow::Result<()> {
        let (file, path) = match self.files.open(wish) {
            Ok(opened) => opened,
            Err(cause) => return self.answer(&Err::<Vec<u8>, OpenFailure>(cause.into()), &[]),
        };
        if matches!(wish, Wish::Source(_)) {
            let path = OsStr::from_bytes(&path).as_ref();
            self.privacy.borrow_mut().add(&file, path);
        }
        self.answer(&Ok::<_, OpenFailure>(path), &[file.into()])
    }

    /// Serves it until it has something to tell and waits for the [answer](Self::answer), or is done.
    pub fn news(&self) -> anyhow::Result<Option<News>> {
        while let Some(message) = self.channel.receive()? {
            match message {
                FromReader::Open(wish) => self.open(&wish)?,
                FromReader::Download(order) => {
                    let warnings = self.files.download(&order, &mut |file| {
                        self.answer(&Offer::File, &[file.into()]).is_ok()
                            && matches!(self.channel.receive(), Ok(Some(true)))
                    });
                    self.answer(&Offer::End(warnings), &[])?;
                }
                FromReader::Scratch => {
                    let (file, room) = crate::scratch::create()?;
                    self.answer(&room, &[file.into()])?;
                }
                FromReader::OnClock(time) => self.answer(&crate::on_clock(time), &[])?,
                FromReader::Tell(news) => return Ok(Some(news)),
                FromReader::Done(None) => return Ok(None),
                FromReader::Done(Some(cause)) => bail!(cause),
            }
        }
        let mut child = self.child.borrow_mut();
        let _ = child.kill();
        let status = child.wait().map_or("no status".into(), |it| it.to_string());
        bail!("the process that reads the capture ended early ({status})")
    }

    /// Serves it to the end of its job.
    pub fn finish(&self) -> anyhow::Result<()> {
        self.news()?.map_or(Ok(()), |_| Err(Self::out_of_turn()))
    }

    /// Serves it until it asks for its next files.
    pub fn await_wish(&self) -> anyhow::Result<()> {
        let wants_files = matches!(self.news()?, Some(News::WantsFiles));
        wants_files.then_some(()).ok_or_else(Self::out_of_turn)
    }

    /// Gives it its next capture, of which it is to show this period.
    pub fn give_capture(&self, file: File, period: Period) -> anyhow::Result<()> {
        self.await_wish()?;
        self.answer(&period, &[file.into()])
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

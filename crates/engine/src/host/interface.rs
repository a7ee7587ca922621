//! What a host does for the engine.

use std::any::Any;
use std::fs::File;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use nix::poll::PollFlags;
use serde::de::DeserializeOwned;
use unspool_broker::protocol::{self, Denial, FileRequest};

/// The files that a request has brought.
pub type Answer = Result<Vec<File>, Denial>;

/// What gives a job its files.
pub trait Opener {
    /// Blocks until it has the answer.
    fn open(&self, request: &FileRequest) -> Answer;

    /// Answers several in order. It may leave the last ones out.
    fn open_all(&self, requests: &[FileRequest], take: &mut dyn FnMut(Answer)) {
        requests.iter().for_each(|it| take(self.open(it)));
    }
}

/// Work that may block.
pub type Job = Box<dyn FnOnce(&dyn Opener) + Send>;

/// What a job reads, as far as that tells which other jobs would stall with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// One process's files in `/proc`.
    Process(i32),
    /// Many processes at once.
    Crowd,
    /// A mapped file.
    File {
        /// Its file system.
        device: u64,
        /// Its number there.
        inode: u64,
    },
    /// Symbols that no sample waits for.
    EarlySymbols,
    /// The symbols among which functions to probe are sought.
    Symbols,
    /// The probes of one name or one process, which are being taken away.
    Probes(u16),
    /// What processes have read and have in memory.
    Usage,
    /// The `mountinfo` that is held open.
    Mounts,
    /// Lists of threads or cgroups, and the stacks of threads that are waiting.
    Listing,
}

/// What a short wait for a job has seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// This job has finished.
    Finished,
    /// Another job has finished, so no time may have passed.
    OfAnother,
    /// No job has finished.
    None,
}

/// Why a recording ends.
pub enum EndCause {
    /// The capture is to be finished. It says why if that is earlier than its owner wanted.
    Finish(Option<String>),
    /// Nobody reads the capture any more.
    ReaderGone,
    /// Writing the capture has failed.
    Unwritable(io::Error),
}

/// What has ended a sleep.
#[derive(Default)]
pub struct Waking {
    /// Why the recording is to end, if it is.
    pub ending: Option<EndCause>,
    /// Whether it is to be paused from now on, if the client has said.
    pub pauses: Option<bool>,
    /// The state of each descriptor that was watched.
    pub watched: Vec<PollFlags>,
    /// Whether all that has happened is that the reader takes frames again.
    pub is_only_room: bool,
}

/// What runs the engine's jobs, takes its capture and tells it when to end.
pub trait Host {
    /// Whether a job on `resource` would start at once, and is not known to stall.
    fn can_start(&mut self, resource: Resource) -> bool;

    /// Starts a job if it can, and gives a number for [`Self::await_job`].
    fn start(&mut self, resource: Resource, job: Job) -> Option<usize>;

    /// Waits for a few milliseconds at most.
    fn await_job(&mut self, number: usize) -> Progress;

    /// Takes as many bytes of the capture as it can without waiting, and says how many.
    fn send(&mut self, frames: &[u8]) -> io::Result<usize>;

    /// Marks the capture as finished.
    fn close(&mut self, end_time: u64) -> io::Result<()>;

    /// Sleeps until the time is up, a descriptor is readable, or there is a reason to end. If
    /// `has_backlog`, room for more frames ends it too.
    fn sleep(&mut self, time: Duration, watched: &[BorrowedFd<'_>], has_backlog: bool) -> Waking;

    /// Waits a while for room for more frames, and heeds nothing else.
    fn await_room(&mut self) {}

    /// Hears that the engine is alive.
    fn beat(&mut self) {}

    /// Whether the reader takes one frame at a time, and forgets the rest when it stops.
    fn takes_packets(&self) -> bool {
        false
    }
}

/// A job that has been started.
pub struct Ticket<T> {
    pub number: usize,
    /// A channel for each type would be a tenth of this crate's code.
    result: Receiver<Box<dyn Any + Send>>,
    of: PhantomData<T>,
}

impl<T: 'static> Ticket<T> {
    /// The job's result, once, if it is there.
    pub fn take(&self) -> Option<T> {
        Some(*self.result.try_recv().ok()?.downcast().ok()?)
    }

    /// The job's result, however long it takes. Only another job may wait like this.
    pub fn wait(self) -> Option<T> {
        Some(*self.result.recv().ok()?.downcast().ok()?)
    }
}

/// Starts a job that has a result.
pub fn submit<T: Send + 'static>(
    host: &mut dyn Host,
    resource: Resource,
    job: impl FnOnce(&dyn Opener) -> T + Send + 'static,
) -> Option<Ticket<T>> {
    let (deliver, result) = mpsc::sync_channel(1);
    let job = Box::new(move |opener: &dyn Opener| drop(deliver.send(Box::new(job(opener)) as _)));
    let number = host.start(resource, job)?;
    let of = PhantomData;
    Some(Ticket { number, result, of })
}

/// The answer to a request for one file.
pub fn open_one(opener: &dyn Opener, request: &FileRequest) -> Result<File, Denial> {
    opener.open(request)?.pop().ok_or(Denial::NoSuchFile)
}

/// The answer to a request for a list.
pub fn open_list<T: DeserializeOwned>(opener: &dyn Opener, request: &FileRequest) -> Option<T> {
    /// Enough for all the threads that a kernel can have.
    const MAX_SIZE: u64 = 64 << 20;
    let (file, mut bytes) = (open_one(opener, request).ok()?, Vec::new());
    file.take(MAX_SIZE).read_to_end(&mut bytes).ok()?;
    protocol::decode(&bytes).ok()
}

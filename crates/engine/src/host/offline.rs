//! The host of records that are all there already.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use unspool_broker::FileServer;
use unspool_broker::protocol::FileRequest;

use super::interface::{Answer, EndCause, Host, Job, Opener, Progress, Resource, Waking};

/// Runs each job at once on the engine's own thread, and ends the recording at its first sleep.
pub struct Offline<O, W> {
    /// What gives the files.
    pub opener: O,
    /// Where the capture goes.
    pub output: W,
}

/// The broker's rules, without its process.
impl Opener for Arc<FileServer> {
    fn open(&self, request: &FileRequest) -> Answer {
        Ok(self.answer(request)?.into_iter().map(File::from).collect())
    }
}

impl<O: Opener, W: Write> Host for Offline<O, W> {
    fn can_start(&mut self, _: Resource) -> bool {
        true
    }

    fn start(&mut self, _: Resource, job: Job) -> Option<usize> {
        job(&self.opener);
        Some(0)
    }

    fn await_job(&mut self, _: usize) -> Progress {
        Progress::Finished
    }

    fn send(&mut self, frames: &[u8]) -> io::Result<usize> {
        self.output.write_all(frames).map(|()| frames.len())
    }

    fn close(&mut self, _: u64) -> io::Result<()> {
        self.output.flush()
    }

    fn sleep(&mut self, _: Duration, _: &[BorrowedFd<'_>], _: bool) -> Waking {
        Waking {
            ending: Some(EndCause::Finish(None)),
            ..Waking::default()
        }
    }
}

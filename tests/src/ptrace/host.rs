//! The offline host, for records that are still being written.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use unspool_broker::FileServer;
use unspool_engine::{EndCause, Host, Job, Offline, Progress, Resource, Waking};

/// In a capture's header.
const END_TIME_OFFSET: u64 = 80;

pub(super) struct Following {
    pub offline: Offline<Arc<FileServer>, File>,
    /// A message wakes the engine. The recording ends when the sender is dropped.
    pub news: Receiver<()>,
}

impl Host for Following {
    fn can_start(&mut self, resource: Resource) -> bool {
        self.offline.can_start(resource)
    }

    fn start(&mut self, resource: Resource, job: Job) -> Option<usize> {
        self.offline.start(resource, job)
    }

    fn await_job(&mut self, number: usize) -> Progress {
        self.offline.await_job(number)
    }

    fn send(&mut self, frames: &[u8]) -> io::Result<usize> {
        self.offline.send(frames)
    }

    fn close(&mut self, end_time: u64) -> io::Result<()> {
        (self.offline.output).write_all_at(&end_time.to_ne_bytes(), END_TIME_OFFSET)
    }

    fn sleep(&mut self, time: Duration, _: &[BorrowedFd<'_>], _: bool) -> Waking {
        let is_over = self.news.recv_timeout(time) == Err(RecvTimeoutError::Disconnected);
        Waking {
            ending: is_over.then_some(EndCause::Finish(None)),
            ..Waking::default()
        }
    }
}

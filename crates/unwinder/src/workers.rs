//! Workers that do all that can block: asking the broker, and reading files.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Barrier};

use nix::sys::eventfd::{EfdFlags, EventFd};
use unspool_broker::protocol::Channel;

/// The most overdue jobs on one device. Later ones are refused, which keeps workers free for others.
const MAX_OVERDUE_PER_DEVICE: usize = 2;
const STACK_SIZE: usize = 1 << 20;

type Work = Box<dyn FnOnce(&Channel) + Send>;

/// What a job reads, as far as that tells which other jobs would stall with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Process(i32),
    /// Many processes at once.
    Crowd,
    File {
        device: u64,
        inode: u64,
    },
    /// Symbols that no sample waits for. They take one worker at most.
    EarlySymbols,
    /// The `mountinfo` that is held open.
    Mounts,
    /// The stacks of threads that are waiting.
    Waiting,
}

struct Worker {
    work: Sender<Work>,
    busy_with: Option<Subject>,
}

pub(crate) struct Workers {
    workers: Vec<Worker>,
    idle_again: Receiver<usize>,
    bell: Arc<EventFd>,
}

impl Workers {
    /// Starts a worker for each lane, and returns once each is past the system calls of starting.
    pub fn start(lanes: Vec<Channel>) -> io::Result<Self> {
        let bell = Arc::new(EventFd::from_flags(
            EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
        )?);
        let started = Arc::new(Barrier::new(lanes.len() + 1));
        let (report_idle, idle_again) = mpsc::channel();
        let mut workers = Vec::new();
        for (index, lane) in lanes.into_iter().enumerate() {
            let (work, jobs) = mpsc::channel::<Work>();
            let (bell, started, report_idle) =
                (Arc::clone(&bell), Arc::clone(&started), report_idle.clone());
            std::thread::Builder::new()
                .name("fetch".into())
                .stack_size(STACK_SIZE)
                .spawn(move || {
                    started.wait();
                    for job in jobs {
                        job(&lane);
                        let _ = report_idle.send(index);
                        let _ = bell.write(1);
                    }
                })?;
            workers.push(Worker {
                work,
                busy_with: None,
            });
        }
        started.wait();
        Ok(Self {
            workers,
            idle_again,
            bell,
        })
    }

    /// Takes note of finished jobs.
    fn collect(&mut self) {
        for index in self.idle_again.try_iter() {
            self.workers[index].busy_with = None;
        }
    }

    /// Silences the descriptor, which becomes readable whenever a job ends.
    pub fn acknowledge(&self) {
        let _ = self.bell.read();
    }

    /// Whether a job on `subject` would start at once, and is not known to stall.
    pub fn can_take(&mut self, subject: Subject) -> bool {
        self.collect();
        let busy = || self.workers.iter().filter_map(|worker| worker.busy_with);
        let same_device = |other: &Subject| matches!((*other, subject), (Subject::File { device: a, .. }, Subject::File { device: b, .. }) if a == b);
        busy().count() < self.workers.len()
            && busy().all(|other| other != subject)
            && busy().filter(same_device).count() < MAX_OVERDUE_PER_DEVICE
    }

    /// Starts a job, if [`Self::can_take`] allows it.
    pub fn submit<T: Send + 'static>(
        &mut self,
        subject: Subject,
        job: impl FnOnce(&Channel) -> T + Send + 'static,
    ) -> Option<Ticket<T>> {
        if !self.can_take(subject) {
            return None;
        }
        let index = self
            .workers
            .iter()
            .position(|worker| worker.busy_with.is_none())?;
        let (deliver, result) = mpsc::sync_channel(1);
        self.workers[index]
            .work
            .send(Box::new(move |lane| drop(deliver.send(job(lane)))))
            .ok()?;
        self.workers[index].busy_with = Some(subject);
        Some(Ticket {
            worker: index,
            result,
        })
    }

    /// Whether the worker of a ticket is free again, and so has done its job.
    pub fn has_finished<T>(&mut self, ticket: &Ticket<T>) -> bool {
        self.collect();
        self.workers[ticket.worker].busy_with.is_none()
    }
}

impl AsFd for Workers {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

/// A job that has been started.
pub(crate) struct Ticket<T> {
    worker: usize,
    result: Receiver<T>,
}

impl<T> Ticket<T> {
    /// The job's result, once, if it is there.
    pub fn take(&self) -> Option<T> {
        self.result.try_recv().ok()
    }

    /// The job's result, however long it takes. Only another job may wait like this.
    pub fn wait(self) -> Option<T> {
        self.result.recv().ok()
    }
}

//! The threads that do all that can block: asking the broker, and reading files.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Barrier};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use unspool_broker::protocol::{Channel, Denial, FileRequest};

use crate::host::interface::{Answer, Job, Opener, Progress, Resource};

/// While an event waits for a job, the rings are relieved this often.
const RELIEF_MS: u16 = 4;
/// The most overdue jobs on one device. Later ones are refused, which keeps workers free for others.
const MAX_OVERDUE_PER_DEVICE: usize = 2;
const STACK_SIZE: usize = 1 << 20;

fn receive(channel: &Channel) -> io::Result<Answer> {
    let files = |fds: Vec<_>| fds.into_iter().map(File::from).collect();
    Ok(channel.answer()?.map(files))
}

impl Opener for Channel {
    fn open(&self, request: &FileRequest) -> Answer {
        let answer = self.send(request, &[]).and_then(|()| receive(self));
        answer.unwrap_or(Err(Denial::NoSuchFile))
    }

    /// Sends all the requests before it waits for the first answer.
    fn open_all(&self, requests: &[FileRequest], take: &mut dyn FnMut(Answer)) {
        let sent = requests.iter().take_while(|it| self.send(it, &[]).is_ok());
        (0..sent.count())
            .map_while(|_| receive(self).ok())
            .for_each(take);
    }
}

struct Worker {
    work: Sender<Job>,
    busy_with: Option<Resource>,
}

pub(super) struct Workers {
    workers: Vec<Worker>,
    idle_again: Receiver<usize>,
    bell: Arc<EventFd>,
}

impl Workers {
    /// Starts a worker for each channel, and returns once each is past the system calls of starting.
    pub fn start(channels: Vec<Channel>) -> io::Result<Self> {
        let bell = Arc::new(EventFd::from_flags(
            EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
        )?);
        let started = Arc::new(Barrier::new(channels.len() + 1));
        let (report_idle, idle_again) = mpsc::channel();
        let mut workers = Vec::new();
        for (index, channel) in channels.into_iter().enumerate() {
            let (work, jobs) = mpsc::channel::<Job>();
            let (bell, started, report_idle) =
                (Arc::clone(&bell), Arc::clone(&started), report_idle.clone());
            std::thread::Builder::new()
                .name("fetch".into())
                .stack_size(STACK_SIZE)
                .spawn(move || {
                    started.wait();
                    for job in jobs {
                        job(&channel);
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

    pub fn can_start(&mut self, resource: Resource) -> bool {
        self.collect();
        let busy = || self.workers.iter().filter_map(|worker| worker.busy_with);
        let device = |it: Resource| match it {
            Resource::File { device, .. } => Some(device),
            _ => None,
        };
        let same_device =
            |&other: &Resource| device(other).is_some() && device(other) == device(resource);
        busy().count() < self.workers.len()
            && busy().all(|other| other != resource)
            && busy().filter(same_device).count() < MAX_OVERDUE_PER_DEVICE
    }

    /// Gives the number of the worker that has taken the job.
    pub fn give(&mut self, resource: Resource, job: Job) -> Option<usize> {
        self.can_start(resource).then_some(())?;
        let index = self.workers.iter().position(|it| it.busy_with.is_none())?;
        self.workers[index].work.send(job).ok()?;
        self.workers[index].busy_with = Some(resource);
        Some(index)
    }

    pub fn await_job(&mut self, worker: usize) -> Progress {
        let bell = PollFd::new(self.bell.as_fd(), PollFlags::POLLIN);
        let has_rung = poll(&mut [bell], RELIEF_MS) == Ok(1) && self.bell.read().is_ok();
        self.collect();
        match self.workers[worker].busy_with {
            None => Progress::Finished,
            Some(_) if has_rung => Progress::OfAnother,
            Some(_) => Progress::None,
        }
    }
}

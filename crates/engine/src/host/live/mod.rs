//! The host of a recording that is going on: it asks the broker, and streams to the client.

mod outlet;
mod workers;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags, poll, ppoll};
use unspool_broker::protocol::{Channel, HEARTBEAT, StopOrder, UnwinderStatus};

use super::interface::{EndCause, Host, Job, Progress, Resource, Waking};
use crate::error::{Error, Step};
use outlet::Outlet;
use workers::Workers;

pub(crate) struct Live {
    workers: Workers,
    outlet: Outlet,
    /// Ends the recording by becoming readable. Without it, the end of the output's input does.
    stop: Option<OwnedFd>,
    control: Arc<Channel>,
    last_heartbeat: Instant,
}

impl Live {
    /// Starts a thread for each channel to the broker.
    pub fn new(
        control: Arc<Channel>,
        channels: Vec<Channel>,
        output: OwnedFd,
        stop: Option<OwnedFd>,
    ) -> Result<Self, Error> {
        Ok(Self {
            outlet: Outlet::new(output).during("cannot use the capture's descriptor")?,
            workers: Workers::start(channels).during("cannot start threads")?,
            stop,
            control,
            last_heartbeat: Instant::now(),
        })
    }

    fn hear_broker(&self) -> EndCause {
        EndCause::Finish(match self.control.receive() {
            Ok(Some(StopOrder { failure })) => failure,
            _ => Some("the daemon or program that started the recording went away".into()),
        })
    }
}

impl Host for Live {
    fn can_start(&mut self, resource: Resource) -> bool {
        self.workers.can_start(resource)
    }

    fn start(&mut self, resource: Resource, job: Job) -> Option<usize> {
        self.workers.give(resource, job)
    }

    fn await_job(&mut self, number: usize) -> Progress {
        self.workers.await_job(number)
    }

    fn send(&mut self, frames: &[u8]) -> io::Result<usize> {
        self.outlet.send(frames)
    }

    fn close(&mut self, end_time: u64) -> io::Result<()> {
        self.outlet.close(end_time)
    }

    fn sleep(&mut self, time: Duration, watched: &[BorrowedFd<'_>], has_backlog: bool) -> Waking {
        let mut wanted = PollFlags::empty();
        wanted.set(PollFlags::POLLOUT, has_backlog);
        let shut_down = PollFlags::from_bits_retain(libc::POLLRDHUP);
        wanted.set(
            shut_down | PollFlags::POLLIN,
            self.stop.is_none() && self.outlet.is_socket(),
        );
        let stop = self.stop.as_ref().map(AsFd::as_fd);
        let others = [self.control.as_fd()].into_iter().chain(stop);
        let mut fds = vec![PollFd::new(self.outlet.as_fd(), wanted)];
        fds.extend(
            (others.chain(watched.iter().copied())).map(|it| PollFd::new(it, PollFlags::POLLIN)),
        );
        let ready = ppoll(&mut fds, Some(time.into()), None).unwrap_or(0);

        let state = |fd: &PollFd<'_>| fd.revents().unwrap_or(PollFlags::empty());
        let (own, watched) = fds.split_at(fds.len() - watched.len());
        let is_stopped = own.get(2).is_some_and(|it| !state(it).is_empty());
        let ending = match own[0].revents() {
            Some(seen) if seen.intersects(PollFlags::POLLHUP | PollFlags::POLLERR) => {
                Some(EndCause::ReaderGone)
            }
            // nix has no name for `POLLRDHUP`, and gives `None` when it is set.
            None => Some(EndCause::Finish(None)),
            _ if is_stopped => Some(EndCause::Finish(None)),
            _ => (!state(&own[1]).is_empty()).then(|| self.hear_broker()),
        };
        Waking {
            ending,
            pauses: state(&own[0])
                .contains(PollFlags::POLLIN)
                .then(|| self.outlet.hear())
                .flatten(),
            watched: watched.iter().map(state).collect(),
            is_only_room: ready == 1 && state(&own[0]) == PollFlags::POLLOUT,
        }
    }

    fn await_room(&mut self) {
        let room = PollFd::new(self.outlet.as_fd(), PollFlags::POLLOUT);
        let _ = poll(&mut [room], 100_u16);
    }

    fn beat(&mut self) {
        if self.last_heartbeat.elapsed() >= HEARTBEAT {
            self.last_heartbeat = Instant::now();
            // If the broker is gone, the next sleep finds out.
            let _ = self.control.send(&UnwinderStatus::Alive, &[]);
        }
    }

    fn takes_packets(&self) -> bool {
        self.outlet.takes_packets()
    }
}

//! Sleeping, waiting for workers, and showing that we are alive meanwhile.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::libc;
use nix::poll::{PollFd, PollFlags, poll, ppoll};
use unspool_broker::protocol::{Channel, HEARTBEAT, Status, Stop};

use super::{Ending, Flow};
use crate::clock::{self, SECOND, Stopwatch};
use crate::workers::{Subject, Ticket};

/// A sample waits this long for a file. Later samples get the file when it comes.
const MAX_WAIT: u64 = SECOND;
/// While a sample waits, the rings are relieved this often.
const RELIEF_MS: u16 = 4;
/// While the arena is waited on, nothing else is heard.
const LONGEST_DEAF_SLEEP: Duration = Duration::from_millis(10);
/// The last frames are given up if the reader takes none of them for this long.
const MAX_FLUSH_STALL: u64 = 10 * SECOND;

fn happened(fd: &PollFd<'_>, flags: PollFlags) -> bool {
    fd.revents().is_some_and(|seen| seen.intersects(flags))
}

impl Flow {
    pub fn send(&mut self) {
        if !self.is_writable() {
            return self.tracker.output.discard();
        }
        match self.tracker.output.send() {
            Ok(()) => {}
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
                ) =>
            {
                self.end(Ending::ReaderGone)
            }
            Err(error) => self.end(Ending::Unwritable(error)),
        }
    }

    pub fn pulse(&mut self) {
        if self.tracker.output.has_batch() {
            self.send();
        }
        self.arena.iter().for_each(|it| it.beat());
        let now = clock::now();
        self.attend_to_cpus_if_due(now);
        if now - self.last_heartbeat >= HEARTBEAT.as_nanos() as u64 {
            self.last_heartbeat = now;
            // If the broker is gone, the next sleep finds out.
            let _ = self
                .control
                .as_ref()
                .map(|control| control.send(&Status::Alive, &[]));
        }
    }

    /// Sleeps until there is enough to read, or a reason to end, and no longer than until `latest`.
    pub fn sleep(&mut self, latest: u64) {
        let (now, has_samples) = (clock::now(), self.tracker.accounts.totals.written > 0);
        let sleep = self.pace.next_sleep(now, has_samples);
        let wake_at = latest.min(now + u64::from(sleep.milliseconds) * 1_000_000);
        if let Some(arena) = &self.arena {
            arena.sleep(Duration::from_nanos(wake_at.saturating_sub(now)).min(LONGEST_DEAF_SLEEP));
            self.poll_once(Duration::ZERO, false);
            return;
        }
        while self.ending.is_none() {
            let timeout = Duration::from_nanos(wake_at.saturating_sub(clock::now()));
            // A reader that has made room is no reason to read the rings early.
            if !self.poll_once(timeout, sleep.watches_events) || timeout.is_zero() {
                break;
            }
            self.send();
        }
    }

    /// Returns whether all that happened is that the output has room again.
    fn poll_once(&mut self, timeout: Duration, watches_events: bool) -> bool {
        let output = &self.tracker.output;
        let closed = PollFlags::POLLHUP | PollFlags::POLLERR;
        let shut_down = PollFlags::from_bits_retain(libc::POLLRDHUP);
        let mut wanted = PollFlags::empty();
        wanted.set(PollFlags::POLLOUT, output.backlog() > 0);
        wanted.set(shut_down, self.stop.is_none() && output.is_socket());
        let signals = [
            self.stop.as_ref().map(AsFd::as_fd),
            self.control.as_deref().map(AsFd::as_fd),
            self.events.news.as_ref().map(AsFd::as_fd),
        ];
        let readable = |fd| PollFd::new(fd, PollFlags::POLLIN);
        let mut fds = vec![PollFd::new(output.as_fd(), wanted)];
        fds.extend(
            signals
                .iter()
                .flatten()
                .copied()
                .chain(self.events.watched().filter(|_| watches_events))
                .map(readable),
        );
        let ready = ppoll(&mut fds, Some(timeout.into()), None).unwrap_or(0);

        let (reader, mut rest) = (&fds[0], fds[1..].iter());
        let [stopped, told, has_news] = signals.map(|fd| {
            fd.and_then(|_| rest.next())
                .is_some_and(|fd| happened(fd, PollFlags::all()))
        });
        let ended: Vec<bool> = rest.map(|event| happened(event, closed)).collect();
        let only_room = ready == 1 && reader.revents() == Some(PollFlags::POLLOUT);
        // nix has no name for `POLLRDHUP`, and gives `None` when it is set.
        let (gone, asked) = (happened(reader, closed), reader.revents().is_none());
        self.events.unwatch(&ended);
        if has_news {
            self.attend_to_cpus();
        }
        if gone {
            self.end(Ending::ReaderGone);
        } else if stopped || asked {
            self.end(Ending::Finish(None));
        } else if let Some(control) = self.control.as_ref().filter(|_| told) {
            let failure = match control.receive() {
                Ok(Some(Stop { failure })) => failure,
                _ => Some("the daemon or program that started the recording went away".into()),
            };
            self.end(Ending::Finish(failure));
        }
        only_room
    }

    /// Waits for a job for up to `limit` nanoseconds, or as long as records can be put aside.
    pub fn wait_for<T>(&mut self, ticket: &Ticket<T>, limit: u64) -> Option<T> {
        let mut stopwatch = Stopwatch::start();
        loop {
            let rang = poll(
                &mut [PollFd::new(self.workers.as_fd(), PollFlags::POLLIN)],
                RELIEF_MS,
            ) == Ok(1);
            if rang {
                self.workers.acknowledge();
            }
            // What the job saw in `/proc` must be no newer than the records that have been seen.
            let is_over = self.workers.has_finished(ticket) || stopwatch.waited() >= limit;
            let result = is_over.then(|| ticket.take()).flatten();
            self.merger
                .look_ahead(|record| self.tracker.preview(record));
            let has_room = rang || self.merger.make_room();
            if is_over || !has_room {
                return result;
            }
            self.pulse();
        }
    }

    /// Has a worker do a job, and waits for it. A job that is overdue comes back as its ticket.
    pub fn try_fetch<T: Send + 'static>(
        &mut self,
        subject: Subject,
        job: impl FnOnce(&Channel) -> T + Send + 'static,
    ) -> Result<T, Option<Ticket<T>>> {
        let ticket = self.workers.submit(subject, job).ok_or(None)?;
        self.wait_for(&ticket, MAX_WAIT).ok_or(Some(ticket))
    }

    /// Sends all that is queued, for as long as the reader keeps taking it.
    pub fn flush(&mut self) {
        let mut progress = (usize::MAX, Stopwatch::start());
        loop {
            self.send();
            self.pulse();
            let backlog = self.tracker.output.backlog();
            if backlog == 0 {
                return;
            } else if backlog < progress.0 {
                progress = (backlog, Stopwatch::start());
            } else if progress.1.waited() > MAX_FLUSH_STALL {
                let cause = format!("its reader took nothing for {} s", MAX_FLUSH_STALL / SECOND);
                self.end(Ending::Unwritable(std::io::Error::other(cause)));
            }
            let _ = poll(
                &mut [PollFd::new(self.tracker.output.as_fd(), PollFlags::POLLOUT)],
                100u16,
            );
        }
    }
}

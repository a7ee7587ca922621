//! Waiting. Records come in and frames go out meanwhile, whatever is waited for.

use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use unspool_broker::protocol::FileRequest;

use crate::host::{self, EndCause, Host, Opener, Progress, Resource, Ticket};
use crate::pipeline::Pipeline;
use crate::rings::{Pace, Rings};
use crate::time::{self, SECOND, Stopwatch};

/// An event waits this long for a file. Later ones get the file when it comes.
const MAX_WAIT: u64 = SECOND;
/// A page of a stack may be in swap, or on a file system that has stalled.
const MAX_LISTING_WAIT: u64 = 3 * SECOND;
/// While a producer is waited on, nothing else is heard.
const LONGEST_DEAF_SLEEP: Duration = Duration::from_millis(10);
/// The last frames are given up if the reader takes none of them for this long.
const MAX_FLUSH_STALL: u64 = 10 * SECOND;

/// A source's other end, which waits for us when it runs out of room.
pub(crate) trait Producer {
    /// Hears that we are alive.
    fn beat(&self);

    /// Sleeps until it has enough to read.
    fn sleep(&self, timeout: Duration);
}

/// All that goes on while an event waits.
pub(crate) struct Context {
    pub pipeline: Pipeline,
    pub rings: Rings,
    pub host: Box<dyn Host>,
    pub pace: Pace,
    pub producer: Option<Rc<dyn Producer>>,
    pub ending: Option<EndCause>,
}

impl Context {
    /// A capture that cannot be written matters more than why it was to be finished.
    pub fn end(&mut self, ending: EndCause) {
        let is_graver = self.is_writable() && !matches!(ending, EndCause::Finish(_));
        if self.ending.is_none() || is_graver {
            self.ending = Some(ending);
        }
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.ending, None | Some(EndCause::Finish(_)))
    }

    pub fn send(&mut self) {
        let is_writable = self.is_writable();
        let sent = self.pipeline.sinks.out.send(|frames| match is_writable {
            true => self.host.send(frames),
            false => Ok(frames.len()),
        });
        match sent.map_err(|error| (error.kind(), error)) {
            Ok(()) => {}
            Err((ErrorKind::BrokenPipe | ErrorKind::ConnectionReset, _)) => {
                self.end(EndCause::ReaderGone)
            }
            Err((_, error)) => self.end(EndCause::Unwritable(error)),
        }
    }

    /// Shows that we are alive. Call it now and then in any long task.
    pub fn pulse(&mut self) {
        if self.pipeline.sinks.out.has_batch() {
            self.send();
        }
        self.producer.iter().for_each(|it| it.beat());
        self.host.beat();
        // A batch can be long after a suspend, when every process wakes.
        if self.rings.is_due_for_cpus(time::now()) {
            self.attend_to_cpus();
        }
    }

    /// Sends all that is queued, for as long as the reader keeps taking it.
    pub fn flush(&mut self) {
        let mut progress = (usize::MAX, Stopwatch::start());
        loop {
            self.send();
            self.pulse();
            let backlog = self.pipeline.sinks.out.backlog();
            if backlog == 0 {
                return;
            } else if backlog < progress.0 {
                progress = (backlog, Stopwatch::start());
            } else if progress.1.waited() > MAX_FLUSH_STALL {
                let cause = format!("its reader took nothing for {} s", MAX_FLUSH_STALL / SECOND);
                self.end(EndCause::Unwritable(io::Error::other(cause)));
            }
            self.host.await_room();
        }
    }

    /// Sleeps until there is enough to read, or a reason to end, and no longer than until `latest`.
    /// Says whether the recording is to be paused from now on, if the client has said.
    pub fn sleep(&mut self, latest: u64) -> Option<bool> {
        let (now, has_samples) = (time::now(), self.pipeline.sinks.accounts.totals.written > 0);
        let sleep = self.pace.next_sleep(now, has_samples);
        let mut wake_at = latest.min(now + u64::from(sleep.milliseconds) * 1_000_000);
        if let Some(producer) = &self.producer {
            let timeout = Duration::from_nanos(std::mem::take(&mut wake_at).saturating_sub(now));
            producer.sleep(timeout.min(LONGEST_DEAF_SLEEP));
        }
        while self.ending.is_none() {
            let timeout = Duration::from_nanos(wake_at.saturating_sub(time::now()));
            let watched = self.rings.watched(sleep.watches_events);
            let has_backlog = self.pipeline.sinks.out.is_behind;
            let waking = self.host.sleep(timeout, &watched, has_backlog);
            if self.rings.heed(&waking.watched) {
                self.attend_to_cpus();
            }
            waking.ending.into_iter().for_each(|it| self.end(it));
            // A reader that has made room is no reason to read the rings early.
            if !waking.is_only_room || timeout.is_zero() {
                return waking.pauses;
            }
            self.send();
        }
        None
    }

    /// Has the CPUs that have come online sampled.
    pub fn attend_to_cpus(&mut self) {
        match self.rings.attend_to_cpus() {
            Ok(missed) => {
                let total = &mut self.pipeline.sinks.accounts.totals.missed_cpu_time;
                *total = total.saturating_add(missed);
            }
            Err(cause) => {
                let why = format!("a CPU that came online cannot be sampled: {cause}");
                self.end(EndCause::Finish(Some(why)));
            }
        }
    }

    pub fn submit<T: Send + 'static>(
        &mut self,
        resource: Resource,
        job: impl FnOnce(&dyn Opener) -> T + Send + 'static,
    ) -> Option<Ticket<T>> {
        host::submit(&mut *self.host, resource, job)
    }

    /// Waits for a job for up to `limit` nanoseconds, or as long as records can be put aside.
    pub fn wait_for<T: 'static>(&mut self, ticket: &Ticket<T>, limit: u64) -> Option<T> {
        let mut stopwatch = Stopwatch::start();
        loop {
            let progress = self.host.await_job(ticket.number);
            // What the job saw in `/proc` must be no newer than the records that have been seen.
            let is_over = progress == Progress::Finished || stopwatch.waited() >= limit;
            let result = is_over.then(|| ticket.take()).flatten();
            let (merger, upcoming) = (&mut self.rings.merger, &mut self.pipeline.table.upcoming);
            merger.look_ahead(|record| upcoming.add(record));
            let has_room = progress != Progress::None || merger.make_room();
            if is_over || !has_room {
                return result;
            }
            self.pulse();
        }
    }

    /// Starts a job, and waits for it. One that is overdue comes back as its ticket.
    pub fn try_fetch<T: Send + 'static>(
        &mut self,
        resource: Resource,
        job: impl FnOnce(&dyn Opener) -> T + Send + 'static,
    ) -> Result<T, Option<Ticket<T>>> {
        let ticket = self.submit(resource, job).ok_or(None)?;
        self.wait_for(&ticket, MAX_WAIT).ok_or(Some(ticket))
    }

    /// Runs a job that reads of many tasks. One that is stuck keeps all later ones out.
    pub fn list<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&dyn Opener) -> T + Send + 'static,
    ) -> Option<T> {
        let ticket = self.submit(Resource::Listing, job)?;
        self.wait_for(&ticket, MAX_LISTING_WAIT)
    }

    /// Makes a request whose answer is such a list.
    pub fn request_list<T: DeserializeOwned + Send + 'static>(
        &mut self,
        request: FileRequest,
    ) -> Option<T> {
        self.list(move |opener| host::open_list(opener, &request))?
    }
}

//! Getting the stacks of threads that are waiting now, and so send nothing through the rings.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use unspool_bpf::waits::Depot;
use unspool_broker::protocol::{self, Channel, Look, Request};
use unspool_perf::Layout;
use unspool_perf::record::{Record, Task};

use crate::clock::{self, SECOND};
use crate::fetcher::Fetcher;
use crate::flow::Flow;
use crate::workers::Subject;

/// One job reads so many threads, or so many bytes of stacks.
const THREADS_PER_JOB: usize = 256;
const BYTES_PER_JOB: usize = 4 << 20;
/// Enough for a list of all the threads that a kernel can have.
const MAX_ANSWER: u64 = 64 << 20;
/// A page of a stack may be in swap, or on a file system that has stalled.
const MAX_STALL: u64 = 3 * SECOND;

fn fetch<T: Send + 'static>(
    flow: &mut Flow,
    job: impl FnOnce(&Channel) -> T + Send + 'static,
) -> Option<T> {
    // One that is stuck keeps all later ones out, so no two share the depot.
    let ticket = flow.workers.submit(Subject::Waiting, job)?;
    flow.wait_for(&ticket, MAX_STALL)
}

/// Makes a request whose answer is a file of data.
pub(crate) fn ask<T: DeserializeOwned + Send + 'static>(
    flow: &mut Flow,
    request: Request,
) -> Option<T> {
    fetch(flow, move |lane| {
        let mut bytes = Vec::new();
        let file = File::from(lane.ask(&request).ok()?.ok()?.pop()?);
        file.take(MAX_ANSWER).read_to_end(&mut bytes).ok()?;
        protocol::decode(&bytes).ok()
    })?
}

/// Has the watch follow the threads that are older than the recording.
pub(crate) fn list_threads(flow: &mut Flow, began: u64) {
    let threads: Option<Vec<(i32, i32)>> = ask(flow, Request::Threads);
    flow.tracker.accounts.totals.lacks_last_waits |= threads.is_none();
    for (pid, tid) in threads.into_iter().flatten() {
        flow.tracker
            .watch
            .iter_mut()
            .for_each(|it| it.add_old(Task { pid, tid }, began));
    }
}

/// Looks at some of the threads that have fallen asleep, and returns whether there were any.
pub(crate) fn look(flow: &mut Flow, fetcher: &mut Fetcher) -> bool {
    let unseen = flow.tracker.watch.as_mut().map(|it| it.take_unseen());
    let Some(threads) = unseen.filter(|it| !it.is_empty()) else {
        return false;
    };
    let looks: Option<Vec<Option<Look>>> = ask(flow, Request::Looks(threads.clone()));
    let stamp = clock::stamp(clock::now(), -1);
    for (tid, look) in threads.into_iter().zip(looks.into_iter().flatten()) {
        if let Some(watch) = &mut flow.tracker.watch {
            watch.saw(tid, look);
        }
        fetcher.persist(flow, |tracker, give_up| {
            tracker.rehearse_wait(tid, stamp, give_up)
        });
    }
    true
}

/// Ends the waits that the watch still has.
pub(crate) fn end_all(flow: &mut Flow, fetcher: &mut Fetcher, time: u64) {
    for task in flow
        .tracker
        .watch
        .as_ref()
        .map(|it| it.all())
        .unwrap_or_default()
    {
        let stamp = clock::stamp(time, task.pid);
        flow.tracker.settle_run(task.tid, stamp);
        fetcher.persist(flow, |tracker, give_up| {
            tracker.end_wait(task.tid, stamp, give_up)
        });
    }
}

/// One of BPF's passes over the waiting threads.
pub struct Scan {
    /// Where it leaves each one's records.
    pub depot: Arc<Depot>,
    /// Its iterator.
    pub pass: File,
}

impl Scan {
    /// The next threads' records, and itself if there are more.
    fn read(mut self) -> io::Result<(Vec<Vec<u8>>, Option<Self>)> {
        let (mut parcels, mut size) = (Vec::new(), 0);
        while parcels.len() < THREADS_PER_JOB && size < BYTES_PER_JOB {
            let Some(parcel) = self.depot.next(&mut self.pass)? else {
                return Ok((parcels, None));
            };
            size += parcel.len();
            parcels.push(parcel);
        }
        Ok((parcels, Some(self)))
    }

    /// Handles the next threads, and gives itself back if there are more.
    pub(crate) fn advance(self, flow: &mut Flow, fetcher: &mut Fetcher) -> Option<Self> {
        let Some(Ok((parcels, rest))) = fetch(flow, move |_| self.read()) else {
            flow.tracker.accounts.totals.lacks_last_waits = true;
            return None;
        };
        for parcel in parcels {
            let Record::Sample(sample) = Record::decode(&Layout::of_depot(), &parcel) else {
                flow.tracker.accounts.totals.dropped_malformed += 1;
                continue;
            };
            let stamp = clock::stamp(sample.wait.map_or(0, |it| it.arrived), sample.task.pid);
            fetcher.persist(flow, |tracker, give_up| {
                tracker.offer(&sample, stamp, give_up)
            });
        }
        fetcher.end_batch();
        rest
    }
}

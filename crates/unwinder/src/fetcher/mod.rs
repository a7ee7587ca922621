//! Getting what a record needs from `/proc` and from files, through the workers.

mod ask;
mod introduce;
mod runtimes;
mod satisfy;

use std::sync::Arc;

use crate::files::{Fetched, Key};
use crate::flow::Flow;
use crate::track::mounts::LastMounts;
use crate::track::{Need, Tracker};
use crate::workers::{Subject, Ticket};
use ask::Inquiry;
pub(crate) use runtimes::read_dump;

/// The most fetches for one record: a few for each frame of the deepest stack.
pub(crate) const MAX_ATTEMPTS: u32 = 4096;

#[derive(Default)]
pub(crate) struct Fetcher {
    last_mounts: Arc<LastMounts>,
    inquiry: Inquiry,
    /// Files that were slow to come.
    overdue: Vec<(Key, u64, Ticket<Fetched>)>,
    has_overdue_placements: bool,
}

impl Fetcher {
    /// Has a sample that is not from the rings handled, with all that it needs.
    pub fn persist(
        &mut self,
        flow: &mut Flow,
        handle: impl FnMut(&mut Tracker, bool) -> Result<(), Need>,
    ) {
        self.insist(flow, handle);
        flow.pulse();
    }

    /// As [`Self::persist`], for a caller that shows by itself that we are alive.
    #[inline]
    pub fn insist(
        &mut self,
        flow: &mut Flow,
        mut handle: impl FnMut(&mut Tracker, bool) -> Result<(), Need>,
    ) {
        let mut attempts = 0;
        while let Err(need) = handle(&mut flow.tracker, attempts >= MAX_ATTEMPTS) {
            attempts += 1;
            self.satisfy(flow, need);
        }
    }

    /// Forgets the answers that were fetched early, which the next batch's records may outdate.
    pub fn end_batch(&mut self) {
        self.inquiry = Inquiry::default();
    }

    /// Lets go of the mount namespace that is held open.
    pub fn forget_mounts(&self, flow: &mut Flow) {
        if !self.last_mounts.is_empty() {
            let mounts = Arc::clone(&self.last_mounts);
            flow.workers
                .submit(Subject::Mounts, move |_| mounts.forget());
        }
    }
}

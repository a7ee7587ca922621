//! Records coming in and frames going out, which must go on whatever else is waited for.

mod pace;
mod wait;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use unspool_broker::protocol::Channel;
use unspool_capture::Stamp;
use unspool_perf::Merger;

use crate::clock;
use crate::start::events::EventSet;
use crate::track::Tracker;
use crate::workers::Workers;
pub(crate) use pace::Pace;

pub(crate) enum Ending {
    /// The capture is to be finished. It says why if that is earlier than its owner wanted.
    Finish(Option<String>),
    ReaderGone,
    Unwritable(std::io::Error),
}

pub(crate) struct Flow {
    pub merger: Merger,
    pub tracker: Tracker,
    pub events: EventSet,
    pub workers: Workers,
    pub pace: Pace,
    pub stop: Option<OwnedFd>,
    pub control: Option<Arc<Channel>>,
    pub ending: Option<Ending>,
    pub last_heartbeat: u64,
}

impl Flow {
    pub fn begin_batch(&mut self) {
        self.tracker.now = clock::now();
        self.merger
            .begin_batch(|record| self.tracker.preview(record));
        if self.merger.is_half_full() {
            self.pace.saw_flood(self.tracker.now);
        }
        self.tracker.walker.warm_up();
    }

    /// The kernel reports loss only in front of its next record, which may never come.
    pub fn count_unreported_loss(&mut self, stamp: Stamp) {
        let Tracker {
            accounts, output, ..
        } = &mut self.tracker;
        accounts.totals.dropped_malformed += self.merger.corruptions();
        let reported = accounts.totals.lost_in_kernel;
        match self.events.lost().map(|lost| lost.saturating_sub(reported)) {
            Some(0) => {}
            Some(rest) if self.merger.loss_ahead() => accounts.lost_in_kernel(output, stamp, rest),
            // Linux 7.3 also counts the ticks that its timer missed, of which the rings never tell.
            Some(skipped) => accounts.skipped_by_kernel(output, stamp, skipped),
            None => accounts.totals.uncounted_loss = self.merger.loss_ahead(),
        }
    }

    /// A capture that cannot be written matters more than why it was to be finished.
    pub fn end(&mut self, ending: Ending) {
        if matches!(
            (&self.ending, &ending),
            (None, _)
                | (
                    Some(Ending::Finish(_)),
                    Ending::ReaderGone | Ending::Unwritable(_)
                )
        ) {
            self.ending = Some(ending);
        }
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.ending, None | Some(Ending::Finish(_)))
    }
}

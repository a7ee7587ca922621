//! Records coming in and frames going out, which must go on whatever else is waited for.

mod hotplug;
mod loss;
mod pace;
mod wait;

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use unspool_broker::protocol::Channel;
use unspool_perf::Merger;

use crate::clock;
use crate::preload::Arena;
use crate::start::events::EventSet;
use crate::track::Tracker;
use crate::workers::Workers;
pub(crate) use hotplug::Hotplug;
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
    pub hotplug: Hotplug,
    /// Where a preloaded library writes, which wakes us by other means than a descriptor.
    pub arena: Option<Rc<Arena>>,
    pub stop: Option<OwnedFd>,
    pub control: Option<Arc<Channel>>,
    pub ending: Option<Ending>,
    pub last_heartbeat: u64,
    /// For how many more batches gaps are doubted.
    pub doubted_batches: u8,
    pub broker_knows_runtimes: bool,
}

impl Flow {
    pub fn begin_batch(&mut self) {
        self.tracker.now = clock::now();
        self.merger
            .begin_batch(|record| self.tracker.preview(record));
        if self.merger.is_half_full() {
            self.pace.saw_flood(self.tracker.now);
        }
        self.judge_gaps();
        if std::mem::take(&mut self.hotplug.lacks_records) {
            self.tracker.loss_epoch = self.tracker.loss_epoch.wrapping_add(1);
        }
        self.tracker.walker.warm_up();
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

    /// Writes the totals of the recording, or of an interval.
    pub fn close_accounts(&mut self, time: u64) {
        let Tracker {
            accounts, output, ..
        } = &mut self.tracker;
        if let Some(Ending::Finish(failure)) = &self.ending {
            accounts.totals.failure.clone_from(failure);
        }
        accounts.close(output, time);
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.ending, None | Some(Ending::Finish(_)))
    }
}

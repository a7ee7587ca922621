//! Reading them in batches, and counting what they have lost.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, poll};
use unspool_bpf::hints::Hints;
use unspool_broker::protocol::CpuNews;
use unspool_capture::{Description, Target, Totals, Unit};
use unspool_perf::Merger;
use unspool_perf::events::Renewal;

use super::events::EventSet;
use super::loss::RingLoss;
use crate::processes::ProcessTable;
use crate::time;

/// The gap in which a record was lost has ended this many batches after its count was read.
const BATCHES_OF_A_GAP: u8 = 4;
/// The rings are read again after so many messages about CPUs.
const MAX_NEWS_AT_ONCE: usize = 1024;
/// Within a long batch. A sleep hears of them by itself.
const LOOK_AT_CPUS_EVERY: u64 = 20_000_000;

pub(crate) struct Rings {
    pub merger: Merger,
    pub loss: RingLoss,
    pub events: EventSet,
    hints: Option<Arc<Hints>>,
    /// Whether each thread has events of its own, or the CPUs' are shared out by BPF.
    has_own_events: bool,
    picks_tasks: bool,
    /// What the events had counted, and the weight that BPF had lost, when that was last asked.
    counted: u64,
    lost_weight: u64,
    /// For how many more batches gaps may hide records of tasks, and not only samples.
    doubted_batches: u8,
    gap_edges: u32,
    /// Whether code may have been mapped unseen since the batch began, on a CPU that has come online.
    has_missed_records: bool,
    next_look_at_cpus: u64,
}

impl Rings {
    pub fn new(
        mut merger: Merger,
        events: EventSet,
        hints: Option<Arc<Hints>>,
        description: &Description,
        now: u64,
    ) -> Self {
        if let Some(hints) = &hints {
            merger.share_room(hints);
            hints.begin(now);
        }
        let clock = description
            .event()
            .filter(|it| it.unit == Unit::Nanoseconds);
        let period = clock.and(description.events.iter().map(|it| it.period).min());
        Self {
            merger,
            loss: RingLoss::new(period, events.lost_side_band()),
            events,
            hints,
            has_own_events: description.target == Some(Target::Processes)
                && !description.picks_tasks,
            picks_tasks: description.picks_tasks,
            counted: 0,
            lost_weight: 0,
            doubted_batches: 0,
            gap_edges: 0,
            has_missed_records: false,
            next_look_at_cpus: 0,
        }
    }

    pub fn start(&self) -> io::Result<()> {
        self.events.start()
    }

    /// Gives the time at which they have stopped.
    pub fn stop(&mut self) -> u64 {
        self.events.news = None;
        self.events.stop();
        let time = time::now();
        self.hints.iter().for_each(|it| it.end(time));
        time
    }

    /// Whether their times can be set against those of files.
    pub fn is_monotonic(&self) -> bool {
        self.events.is_monotonic()
    }

    /// What tells that a CPU has come online, and then what tells that a ring is filling.
    pub fn watched(&self, with_events: bool) -> Vec<BorrowedFd<'_>> {
        let news = self.events.news.iter().map(AsFd::as_fd);
        news.chain(self.events.watched().filter(|_| with_events))
            .collect()
    }

    /// Takes the states of those, and says whether there is [news of CPUs](Self::attend_to_cpus).
    pub fn heed(&mut self, states: &[PollFlags]) -> bool {
        let (news, events) = states.split_at(states.len().min(self.events.news.iter().len()));
        let has_ended = |it: &PollFlags| it.intersects(PollFlags::POLLHUP | PollFlags::POLLERR);
        self.events
            .unwatch(&Vec::from_iter(events.iter().map(has_ended)));
        news.iter().any(|it| !it.is_empty())
    }

    pub fn is_due_for_cpus(&mut self, now: u64) -> bool {
        let is_due = now >= self.next_look_at_cpus;
        if is_due {
            self.next_look_at_cpus = now + LOOK_AT_CPUS_EVERY;
        }
        is_due
    }

    /// Takes the broker's new events for the CPUs that have come online, and gives the time that
    /// was missed on those. After an error, nothing would count that time.
    pub fn attend_to_cpus(&mut self) -> io::Result<u64> {
        let mut all = 0;
        for _ in 0..MAX_NEWS_AT_ONCE {
            let Some(channel) = self.events.news.take() else {
                break;
            };
            if poll(&mut [PollFd::new(channel.as_fd(), PollFlags::POLLIN)], 0_u8) != Ok(1) {
                self.events.news = Some(channel);
                break;
            }
            let missed = match channel.receive_attached()? {
                Some((CpuNews::Missed(time), _)) => {
                    self.has_missed_records = true;
                    time
                }
                Some((CpuNews::Renewed { cpu, since, has }, events)) => {
                    let mut events = events.into_iter();
                    let [sampler, side_band, bpf_output] =
                        has.map(|it| it.then(|| events.next()).flatten());
                    let renewal = Renewal {
                        sampler,
                        side_band,
                        bpf_output,
                    };
                    self.has_missed_records |= self.events.is_told_by(&renewal);
                    self.events.renew(cpu, renewal)?;
                    time::now().saturating_sub(since)
                }
                // The control socket says why.
                None => break,
            };
            all = missed.saturating_add(all);
            self.events.news = Some(channel);
        }
        Ok(all)
    }

    /// Starts a batch of all that has been written so far.
    pub fn begin_batch(&mut self, table: &mut ProcessTable) {
        self.next_look_at_cpus = table.now + LOOK_AT_CPUS_EVERY;
        self.merger.begin_batch(|record| table.upcoming.add(record));
        if std::mem::take(&mut self.has_missed_records) {
            table.doubt_all();
        }
        // A ring that is too full for a sample mostly has room for small records. Mappings are
        // doubted only if it had not.
        let Some(known) = self.loss.side_band else {
            return;
        };
        self.doubted_batches = self.doubted_batches.saturating_sub(1);
        if self.merger.loss_ahead() {
            let lost = self.events.lost_side_band();
            if lost != Some(known) {
                (self.loss.side_band, self.doubted_batches) = (lost, BATCHES_OF_A_GAP);
                // The gap may have begun while it was still harmless.
                table.doubt_all();
            }
        }
    }

    fn doubts_gaps(&self) -> bool {
        self.loss.side_band.is_none() || self.doubted_batches > 0
    }

    /// Whether a span in which records of tasks may have been lost has just begun or ended.
    #[inline]
    pub fn is_at_edge_of_gap(&mut self) -> bool {
        let edges = self.merger.gap_edges();
        std::mem::replace(&mut self.gap_edges, edges) != edges && self.doubts_gaps()
    }

    /// Whether records of tasks may be missing between the next one and the present.
    pub fn may_lack_records(&self) -> bool {
        self.merger.loss_ahead()
            && (self.doubts_gaps() || self.events.lost_side_band() != self.loss.side_band)
    }

    /// What the events have counted since this was last asked.
    pub fn count(&mut self) -> Option<u64> {
        let all = match self.picks_tasks {
            true => self.events.count_of_side_band(),
            false => self.events.count(),
        }?;
        Some(all.saturating_sub(std::mem::replace(&mut self.counted, all)))
    }

    /// Enters what was lost in an interval's totals, which have the sources' counts already.
    pub fn account(&mut self, totals: &mut Totals, is_last: bool) {
        totals.tasks =
            u64::from(self.has_own_events) * (totals.tasks + self.events.threads() as u64);
        let lost = self.hints.as_ref().map_or(0, |it| it.lost_weight());
        let new = lost.saturating_sub(std::mem::replace(&mut self.lost_weight, lost));
        totals.lost_weight = totals.lost_weight.saturating_add(new);
        totals.crashes =
            (self.hints.as_ref()).and_then(|it| self.picks_tasks.then(|| it.crashes()));
        // A gap that is still open is told by the ring itself, later.
        if is_last || !self.merger.loss_ahead() {
            self.count_unreported_loss(totals);
        }
        totals.lost_records = self.loss.other_records();
        totals.loss_is_estimate = self.loss.is_estimate();
    }

    /// The kernel reports loss only in front of its next record, which may never come.
    fn count_unreported_loss(&mut self, totals: &mut Totals) {
        let loss = &mut self.loss;
        totals.dropped_malformed += self.merger.corruptions();
        loss.side_band = self.events.lost_side_band();
        let Some(lost) = self.events.lost() else {
            return totals.uncounted_loss = self.merger.loss_ahead();
        };
        let rest = (lost + loss.side_band.unwrap_or(0)).saturating_sub(loss.reported);
        if self.merger.loss_ahead() {
            let time = totals
                .cpu_time
                .and_then(|it| loss.time_left(it, totals.written));
            loss.add(rest, time);
        } else {
            // Linux 7.3 also counts the ticks that its timer missed, of which the rings never tell.
            totals.skipped_by_kernel = rest;
        }
    }
}

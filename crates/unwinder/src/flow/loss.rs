//! What the gaps in the rings have cost, by the kernel's own counts.

use super::Flow;

/// The gap in which a record was lost has ended this many batches after its count was read.
const BATCHES_OF_A_GAP: u8 = 4;

impl Flow {
    /// A ring that is too full for a sample mostly has room for small records. Mappings are doubted
    /// only if it had not.
    pub(super) fn judge_gaps(&mut self) {
        let tracker = &mut self.tracker;
        let Some(known) = tracker.accounts.ring_loss.side_band else {
            return;
        };
        self.doubted_batches = self.doubted_batches.saturating_sub(1);
        if self.merger.loss_ahead() {
            let lost = self.events.lost_side_band();
            if lost != Some(known) {
                tracker.accounts.ring_loss.side_band = lost;
                // The gap may have begun while it was still harmless.
                tracker.loss_epoch = tracker.loss_epoch.wrapping_add(1);
                self.doubted_batches = BATCHES_OF_A_GAP;
            }
        }
        tracker.doubts_gaps = self.doubted_batches > 0;
    }

    /// Whether records of mappings or tasks may be missing between the next one and the present.
    pub fn may_lack_records(&self) -> bool {
        let known = self.tracker.accounts.ring_loss.side_band;
        self.merger.loss_ahead()
            && (self.tracker.doubts_gaps || self.events.lost_side_band() != known)
    }

    /// The kernel reports loss only in front of its next record, which may never come.
    pub fn count_unreported_loss(&mut self) {
        let accounts = &mut self.tracker.accounts;
        let (totals, loss) = (&mut accounts.totals, &mut accounts.ring_loss);
        totals.dropped_malformed += self.merger.corruptions();
        loss.side_band = self.events.lost_side_band();
        let Some(lost) = self.events.lost() else {
            return totals.uncounted_loss = self.merger.loss_ahead();
        };
        let rest = (lost + loss.side_band.unwrap_or(0)).saturating_sub(loss.reported);
        if self.merger.loss_ahead() {
            let time = totals
                .cpu_time
                .and_then(|time| loss.time_left(time, totals.written));
            loss.add(rest, time);
        } else {
            // Linux 7.3 also counts the ticks that its timer missed, of which the rings never tell.
            totals.skipped_by_kernel = rest;
        }
    }
}

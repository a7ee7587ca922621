//! Counting what became of every sample.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_capture::{Fault, Loss, StackEnd, Stamp, Totals};

use super::buffer::Buffer;
use crate::event::{Plain, SampleValue};
use crate::processes::{Mapping, ProcessChange};

/// The most pairs of a file and a reason that are counted.
const MAX_FAULTS: usize = 1024;

pub(crate) struct Accounts {
    pub totals: Totals,
    /// The counts that earlier intervals have had.
    closed: Totals,
    /// Samples dropped since the capture last said so.
    unreported_drops: u64,
    /// Samples that came while their file was overdue noted no function.
    has_missed_a_file: bool,
    faults: FxHashMap<(u16, Rc<[u8]>), u64>,
}

impl Accounts {
    pub fn new() -> Self {
        let faults = FxHashMap::with_capacity_and_hasher(MAX_FAULTS, Default::default());
        Self {
            totals: Totals::default(),
            closed: Totals::default(),
            unreported_drops: 0,
            has_missed_a_file: false,
            faults,
        }
    }

    pub fn change(&mut self, change: &ProcessChange<'_>) {
        self.totals.tasks += u64::from(matches!(change, ProcessChange::Forked(..)));
    }

    #[inline]
    pub fn sample(&mut self, value: &SampleValue) {
        match value {
            SampleValue::Measures(parts) => {
                self.totals.written += parts.iter().flatten().count() as u64
            }
            SampleValue::Allocation(_) => self.totals.reported += 1,
            SampleValue::Survivor(_) | SampleValue::TaskWait(..) | SampleValue::Held(_) => {}
        }
    }

    #[inline(always)]
    pub fn plain(&mut self, plain: Plain<'_>) {
        self.totals.reported += u64::from(match plain {
            Plain::Call {
                is_entry, remarks, ..
            } => is_entry && !remarks.is_implied,
            other => matches!(other, Plain::Allocation(..)),
        });
    }

    pub fn drop_for_slow_reader(&mut self, value: &SampleValue) {
        let parts = match value {
            SampleValue::Measures([None, None]) => return,
            SampleValue::Measures(parts) => &parts[..],
            _ => &[],
        };
        let weights = parts.iter().filter_map(|it| it.as_ref()?.weight);
        self.totals.lost_weight = weights.fold(self.totals.lost_weight, |sum, it| {
            sum.saturating_add(it.get())
        });
        self.totals.dropped_slow_reader += 1;
        self.unreported_drops += 1;
    }

    /// Tells the reader of the samples that have gone missing since it was last told.
    pub fn report_losses(&mut self, output: &mut Buffer, time: u64, all_in_kernel: u64) {
        let lost = all_in_kernel.saturating_sub(self.totals.lost_in_kernel);
        if lost > 0 {
            self.totals.lost_in_kernel += lost;
            output.write(|writer| writer.loss(Stamp::at(time as i64), Loss::InKernel(lost)));
        }
        let count = std::mem::take(&mut self.unreported_drops);
        if count > 0 {
            output.write(|writer| writer.loss(Stamp::at(time as i64), Loss::SlowReader(count)));
        }
    }

    /// Notes the file in which a stack stopped. The table never grows.
    #[inline]
    pub fn blame<'a>(&mut self, end: StackEnd, mapping: impl FnOnce() -> Option<&'a Mapping>) {
        use StackEnd::{BadUnwindInfo, FileNotAvailable, NoMapping, NoUnwindInfo};
        let is_fault = matches!(
            end,
            NoMapping | NoUnwindInfo | BadUnwindInfo | FileNotAvailable
        );
        let Some(mapping) = is_fault.then(mapping).flatten() else {
            return;
        };
        self.has_missed_a_file |= end == FileNotAvailable;
        let key = (end.code(), Rc::clone(&mapping.path));
        if let Some(count) = self.faults.get_mut(&key) {
            *count += 1;
        } else if self.faults.len() < MAX_FAULTS {
            self.faults.insert(key, 1);
        }
    }

    pub fn bundled_names(&mut self, of_all_files: bool) {
        self.totals.has_all_names =
            Some(!std::mem::take(&mut self.has_missed_a_file) && of_all_files);
    }

    /// Makes room in a full table by forgetting its rarer half.
    pub fn prune_faults(&mut self) {
        if self.faults.len() == MAX_FAULTS {
            let mut counts: Vec<u64> = self.faults.values().copied().collect();
            let median = *counts.select_nth_unstable(MAX_FAULTS / 2).1;
            self.faults.retain(|_, count| *count > median);
        }
    }

    /// Writes the totals of an interval.
    pub fn close(&mut self, output: &mut Buffer, time: u64) {
        let mut totals = self.totals.clone();
        totals.combine(
            &std::mem::replace(&mut self.closed, self.totals.clone()),
            u64::saturating_sub,
        );
        self.totals.shortfalls.clear();
        if let skipped @ 1.. = totals.skipped_by_kernel {
            output.write(|writer| writer.loss(Stamp::at(time as i64), Loss::InKernel(skipped)));
        }
        let fault = |((code, path), samples): ((u16, Rc<[u8]>), u64)| {
            Fault::new(StackEnd::from_code(code), samples, path.to_vec())
        };
        totals.faults = self.faults.drain().map(fault).collect();
        totals
            .faults
            .sort_by(|a, b| (b.samples, &a.path).cmp(&(a.samples, &b.path)));
        output.write(|writer| writer.totals(Stamp::at(time as i64), &totals));
    }
}

//! The one way into the capture for a sample of any source.

use unspool_capture::{Measure, StackEnd, Stamp, Survivor};

use unspool_perf::record::Block;

use super::Tracker;

/// A sample whose stack has been walked.
pub(crate) struct Sample<'a> {
    /// Its time, CPU and process.
    pub stamp: Stamp,
    pub tid: i32,
    /// Its event, weight and state.
    pub measure: Measure,
    /// The allocation that it stands for instead.
    pub block: Option<Block>,
    /// Innermost first, with context markers: the kernel's frames, and then the user's.
    pub stack: &'a [u64],
    /// Where the user's frames start, after their marker.
    pub user_start: usize,
    pub end: StackEnd,
}

impl Tracker {
    /// Notes the code that is to be named, and writes the frame.
    #[inline]
    pub(super) fn write_sample(&mut self, sample: &Sample<'_>) {
        let &Sample {
            stamp,
            tid,
            measure,
            stack,
            end,
            ..
        } = sample;
        let (kernel, user) = stack.split_at(sample.user_start);
        if let Some(kernel_hits) = &mut self.kernel_hits {
            kernel_hits.note(kernel);
        }
        self.note_code(stamp.pid, user);
        let totals = &mut self.accounts.totals;
        if let Some(Block {
            address,
            bytes,
            count,
            survived_for,
        }) = sample.block
        {
            if let Some(age) = survived_for {
                let survivor = Survivor::new(address, bytes, age);
                return self
                    .output
                    .write(|writer| writer.survivor(stamp, tid, survivor, end, stack));
            }
            totals.reported += 1;
            let amount = (bytes as i64, count);
            return self.output.write(|writer| {
                writer.counted_allocation(stamp, tid, address, amount, end, stack)
            });
        }
        totals.written += 1;
        self.output
            .write(|writer| writer.measured_sample(stamp, tid, end, stack, measure));
    }

    #[inline]
    pub(super) fn note_code(&mut self, pid: i32, user: &[u64]) {
        if let Some(notes) = &mut self.notes
            && let Some(process) = self.processes.get_mut(&pid)
        {
            let layout = *process.layout.get_or_insert_with(|| notes.new_layout());
            notes.stack(layout, user, &self.files, |address| process.hit_at(address));
        }
    }
}

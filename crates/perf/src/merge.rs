//! One stream, in time order, from the rings of all CPUs.
//!
//! A sample must not be taken before the mmap record that it depends on, which may be in another
//! ring. So a batch looks at every ring twice. What the first look finds is due; its causes were
//! written before it, so the second look has found them all. This needs no clock and no delay.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use unspool_bpf::hints::Hints;

use crate::fleeting::Fleeting;
use crate::queue::{MappedRing, Queue};
use crate::record::Record;

/// The most bytes of records that wait on the heap while the reader is held up.
const MAX_SPILLED_BYTES: usize = 64 << 20;

/// The next record of the stream.
#[derive(Debug)]
pub struct TimedRecord<'a> {
    /// The record.
    pub record: Record<'a>,
    /// Its time, or that of the record before it in its ring if it has none.
    pub time: u64,
    /// The time of the record before it in its ring, or 0.
    pub previous_time: u64,
    /// The CPU of its ring.
    pub cpu: i32,
}

struct Input {
    queue: Queue,
    /// How many records this batch must still take.
    due: usize,
    /// The time of the last record taken. Times never go back within a ring.
    time: u64,
    /// The batch in which this ring's present gap was reached.
    gap_since: Option<u64>,
}

impl Input {
    #[inline]
    fn front_time(&self) -> u64 {
        self.queue.front_time().unwrap_or(0).max(self.time)
    }
}

/// Reads records in place, in batches.
pub struct Merger {
    inputs: Vec<Input>,
    fronts: BinaryHeap<Reverse<(u64, usize)>>,
    due: usize,
    batch: u64,
    gap_edges: u32,
    fleeting: Option<Fleeting>,
}

impl Merger {
    /// Takes over the rings.
    pub fn new(rings: Vec<MappedRing>) -> Self {
        let input = |ring| Input {
            queue: Queue::new(ring),
            due: 0,
            time: 0,
            gap_since: None,
        };
        Self {
            fronts: BinaryHeap::with_capacity(rings.len()),
            inputs: rings.into_iter().map(input).collect(),
            due: 0,
            batch: 0,
            gap_edges: 0,
            fleeting: None,
        }
    }

    /// From now on, leaves out the processes that begin and end within a batch with no sample and
    /// no child.
    pub fn pass_over_fleeting(&mut self) {
        self.fleeting = Some(Fleeting::default());
    }

    fn survey(&mut self) {
        let Some(fleeting) = &mut self.fleeting else {
            return;
        };
        fleeting.clear();
        self.inputs
            .iter_mut()
            .for_each(|it| it.queue.begin_survey());
        for Input { queue, .. } in &mut self.inputs {
            queue.survey(fleeting);
            if queue.loss_ahead() {
                queue.keep_last_run(fleeting);
            }
        }
        (self.inputs.iter_mut()).for_each(|it| it.queue.end_survey(fleeting));
    }

    /// Keeps the program that fills the rings told of their room.
    pub fn share_room(&mut self, hints: &Arc<Hints>) {
        for Input { queue, .. } in &mut self.inputs {
            queue.hints = Some(Arc::clone(hints));
            queue.release();
        }
    }

    /// Starts a batch of all that has been written so far.
    ///
    /// Here and in [`Self::look_ahead`], `preview` sees each record that is not a sample once,
    /// some time before its turn.
    pub fn begin_batch(&mut self, mut preview: impl FnMut(Record<'_>)) {
        self.batch += 1;
        self.due = 0;
        self.survey();
        for input in &mut self.inputs {
            input.queue.scan(&mut preview);
            input.due = input.queue.pending;
            self.due += input.due;
        }
        self.fronts.clear();
        for (index, input) in self.inputs.iter_mut().enumerate() {
            input.queue.scan(&mut preview);
            if input.queue.pending > 0 {
                self.fronts.push(Reverse((input.front_time(), index)));
                if input.gap_since.is_none() && input.queue.at_gap() {
                    input.gap_since = Some(self.batch);
                    self.gap_edges = self.gap_edges.wrapping_add(1);
                }
            }
        }
    }

    /// Changes when a span in which records were lost begins or ends.
    #[inline]
    pub fn gap_edges(&self) -> u32 {
        self.gap_edges
    }

    /// The time of the batch's next record.
    #[inline]
    pub fn next_time(&self) -> Option<u64> {
        Some(self.fronts.peek().filter(|_| self.due > 0)?.0.0)
    }

    /// The batch's next record. It stays the next until [`Self::advance`].
    #[inline]
    pub fn peek(&mut self) -> Option<TimedRecord<'_>> {
        let &Reverse((time, index)) = self.fronts.peek().filter(|_| self.due > 0)?;
        let Input {
            queue,
            time: previous_time,
            ..
        } = &mut self.inputs[index];
        Some(TimedRecord {
            time,
            previous_time: *previous_time,
            cpu: queue.cpu,
            record: queue.front(),
        })
    }

    /// Moves past the record that [`Self::peek`] gave.
    #[inline]
    pub fn advance(&mut self) {
        let Some(mut front) = self.fronts.peek_mut() else {
            return;
        };
        let Reverse((time, index)) = *front;
        let input = &mut self.inputs[index];
        input.time = time;
        input.queue.pop();
        if input.due > 0 {
            input.due -= 1;
            self.due -= 1;
        }
        let gap_since = input.queue.at_gap().then_some(self.batch);
        if gap_since.is_some() || input.gap_since.is_some() {
            input.gap_since = gap_since;
            self.gap_edges = self.gap_edges.wrapping_add(1);
        }
        if input.queue.pending > 0 {
            *front = Reverse((input.front_time(), index));
        } else {
            PeekMut::pop(front);
        }
    }

    /// Gives the batch's room back to the kernel.
    pub fn end_batch(&mut self) {
        for input in &mut self.inputs {
            input.queue.release();
            // A CPU that has gone idle does not report its loss, but has had room for a whole batch.
            if input.queue.pending == 0 && input.gap_since.is_some_and(|batch| batch < self.batch) {
                input.gap_since = None;
                self.gap_edges = self.gap_edges.wrapping_add(1);
            }
        }
    }

    /// Previews what has been written since the batch began.
    pub fn look_ahead(&mut self, mut preview: impl FnMut(Record<'_>)) {
        self.inputs
            .iter_mut()
            .for_each(|input| input.queue.scan(&mut preview));
    }

    /// Keeps the rings from overflowing while the next record has to wait, by moving records to
    /// the heap. Returns whether there is room to go on waiting.
    pub fn make_room(&mut self) -> bool {
        let mut spilled: usize = self
            .inputs
            .iter()
            .map(|input| input.queue.spilled_bytes())
            .sum();
        for Input { queue, .. } in &mut self.inputs {
            let before = queue.spilled_bytes();
            queue.spill(MAX_SPILLED_BYTES.saturating_sub(spilled));
            spilled += queue.spilled_bytes() - before;
        }
        spilled < MAX_SPILLED_BYTES
    }

    /// Shows every record that has been previewed and not yet taken.
    pub fn for_each_pending(&mut self, mut visit: impl FnMut(Record<'_>)) {
        for input in &mut self.inputs {
            input.queue.for_each_pending(&mut visit);
        }
    }

    /// Shows the records that this batch has yet to take, ring by ring, with their times.
    pub fn for_each_due(&mut self, mut visit: impl FnMut(u64, Record<'_>)) {
        for input in &mut self.inputs {
            input.queue.peruse(input.due, |_| true, &mut visit);
        }
    }

    /// Whether the records that have been seen fill half of any ring.
    pub fn is_half_full(&self) -> bool {
        self.inputs.iter().any(|input| input.queue.fills(2))
    }

    /// Whether records may be missing between the next one and the present.
    pub fn loss_ahead(&self) -> bool {
        self.inputs.iter().any(|input| input.queue.loss_ahead())
    }

    /// How often a ring held bytes that frame no record, since this was last asked.
    pub fn corruptions(&mut self) -> u64 {
        self.inputs
            .iter_mut()
            .map(|input| std::mem::take(&mut input.queue.corruptions))
            .sum()
    }
}

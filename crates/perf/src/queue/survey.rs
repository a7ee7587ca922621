//! Leaving the records of [fleeting](crate::fleeting) processes unread. Each is touched once, for
//! its pid.

use std::ops::Range;

use unspool_sys::perf::bindings::{
    PERF_RECORD_COMM, PERF_RECORD_EXIT, PERF_RECORD_FORK, PERF_RECORD_LOST, PERF_RECORD_MMAP2,
    PERF_RECORD_SAMPLE,
};

use super::{Queue, Run};
use crate::fleeting::Fleeting;
use crate::record::{self, MapRecord, Record, Word};

/// The header, two pairs of ids, and a time.
const TASK_RECORD_SIZE: usize = 32;

fn ids(word: Word) -> [i32; 2] {
    let (halves, _) = word.as_chunks();
    [halves[0], halves[1]].map(i32::from_ne_bytes)
}

impl Queue {
    /// Notes how far the ring has been written. All that came before an exit up to there is in the
    /// rings by the time of the survey.
    pub fn begin_survey(&mut self) {
        self.settled = self.refresh();
        self.runs.clear();
    }

    /// Tells `fleeting` of the records that have not been taken.
    pub fn survey(&mut self, fleeting: &mut Fleeting) -> Option<()> {
        // Those that have been scanned already will be read, and need the rest of their process.
        self.peruse(
            self.pending,
            |_| true,
            |_, record| match record {
                Record::Sample(sample) => fleeting.need(sample.task.pid),
                Record::Fork { parent, .. } => fleeting.need(parent),
                Record::Comm { task, .. } | Record::Map(MapRecord { task, .. }) => {
                    fleeting.need(task.pid)
                }
                _ => {}
            },
        );
        let (head, mut position) = (self.refresh(), self.scanned);
        while position < head {
            let (kind, mut size) = record::kind_and_size(self.ring_word(position)?);
            let is_plain = matches!(
                kind,
                PERF_RECORD_FORK | PERF_RECORD_EXIT | PERF_RECORD_COMM | PERF_RECORD_MMAP2
            );
            if !is_plain || size < TASK_RECORD_SIZE || !size.is_multiple_of(8) {
                size = self.survey_other(position, fleeting)?;
            } else if position + size as u64 <= head {
                self.survey_plain(kind, position..position + size as u64, fleeting)?;
            }
            position += size as u64;
        }
        Some(())
    }

    #[inline]
    fn survey_plain(
        &mut self,
        kind: u32,
        positions: Range<u64>,
        fleeting: &mut Fleeting,
    ) -> Option<()> {
        let word = |index: u64| self.ring_word(positions.start + 8 * index);
        let [pid, parent] = ids(word(1)?);
        let time = || word(3).map(u64::from_ne_bytes);
        match kind {
            PERF_RECORD_FORK => fleeting.fork(parent, pid, time()?),
            PERF_RECORD_EXIT if positions.end <= self.settled => fleeting.exit(pid, time()?),
            PERF_RECORD_EXIT => fleeting.need(pid),
            _ => {}
        }
        match self.runs.last_mut() {
            Some(run) if (run.pid, run.positions.end) == (pid, positions.start) => {
                run.positions.end = positions.end;
            }
            _ => self.runs.push(Run { pid, positions }),
        }
        Some(())
    }

    /// Gives the record's size, if it is whole.
    #[inline(never)]
    fn survey_other(&mut self, position: u64, fleeting: &mut Fleeting) -> Option<usize> {
        let header = self.ring_header(position).filter(|it| !it.is_open)?;
        if header.kind == PERF_RECORD_SAMPLE {
            let bytes = Self::contiguous(&self.ring, &mut self.scratch, position, header.size);
            if let Record::Sample(sample) = Record::decode(&self.layout, bytes) {
                fleeting.need(sample.task.pid);
            }
        } else if header.kind == PERF_RECORD_LOST {
            self.keep_last_run(fleeting);
        }
        Some(header.size)
    }

    /// The length of a gap is counted from the last record that is read.
    pub fn keep_last_run(&self, fleeting: &mut Fleeting) {
        self.runs.last().inspect(|run| fleeting.need(run.pid));
    }

    /// Has the records of those processes passed over.
    pub fn end_survey(&mut self, fleeting: &Fleeting) {
        for run in self.runs.drain(..).filter(|it| fleeting.has(it.pid)) {
            match self.holes.back_mut() {
                Some(hole) if hole.end == run.positions.start && hole.end > self.scanned => {
                    hole.end = run.positions.end;
                }
                _ => self.holes.push_back(run.positions),
            }
        }
    }
}

//! The records of one ring, in order, and the gaps that overflow left among them.

mod survey;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use unspool_bpf::hints::Hints;
use unspool_sys::perf::bindings::{PERF_RECORD_LOST, PERF_RECORD_SAMPLE};
use unspool_sys::ring::PerfRing;

use crate::bpf_sample;
use crate::layout::Layout;
use crate::record::{self, HEADER_SIZE, Record, Word};

const MAX_RECORD_SIZE: usize = 1 << 16;
/// Of a copy, most of which is never read, and of a payload, which has only what a stack has.
const PREFETCHED_BYTES: [usize; 2] = [768, 6 << 10];
/// Room that the kernel needs beside a record, to report loss in front of it.
const LOSS_RECORD_ROOM: usize = 128;

/// A ring to read.
#[derive(Debug)]
pub struct MappedRing {
    /// The mapped ring.
    pub ring: PerfRing,
    /// The layout of its records.
    pub layout: Layout,
    /// Its CPU, or -1.
    pub cpu: i32,
}

/// The records of one payload count as one.
#[derive(Clone, Copy)]
struct RecordHeader {
    kind: u32,
    size: usize,
    /// Whether it is a payload whose last record may yet come.
    is_open: bool,
}

impl RecordHeader {
    /// `word` gives the word at an offset from the record's start.
    #[inline]
    fn read(layout: &Layout, word: impl Fn(usize) -> Option<Word>) -> Option<Self> {
        let single = |start| {
            let (kind, size) = record::kind_and_size(word(start)?);
            (size >= HEADER_SIZE && size.is_multiple_of(8)).then_some((kind, size))
        };
        let continues =
            |start: usize| bpf_sample::continues(layout.bpf_output?, |offset| word(start + offset));
        let (kind, mut size) = single(0)?;
        let mut is_open = continues(0) == Some(true);
        while is_open && word(size).is_some() {
            let next = single(size).zip(continues(size));
            (size, is_open) = next.map_or((size, false), |((_, more), open)| (size + more, open));
        }
        Some(Self {
            kind,
            size,
            is_open,
        })
    }

    #[inline]
    fn at_start_of(layout: &Layout, bytes: &[u8]) -> Option<Self> {
        Self::read(layout, |offset| bytes.get(offset..)?.first_chunk().copied())
    }
}

/// Records in a row that are all of one process.
struct Run {
    pid: i32,
    positions: Range<u64>,
}

pub(crate) struct Queue {
    ring: PerfRing,
    pub layout: Layout,
    pub cpu: i32,
    /// Records moved out of the ring to make room. They come before those still in it.
    spilled: Vec<u8>,
    spilled_next: usize,
    /// The ring's positions of the next record, and of the end of the whole records seen.
    next: u64,
    scanned: u64,
    /// The positions between those that are passed over, in order, and what it takes to find them.
    holes: VecDeque<Range<u64>>,
    runs: Vec<Run>,
    settled: u64,
    /// Holds a record that wraps around the ring's end.
    scratch: Vec<u8>,
    largest_record: usize,
    /// The ring was full at this position, and nothing has been written since.
    full_at: Option<u64>,
    /// Records seen and not yet taken, how many of those are not samples, and how many report loss.
    pub pending: usize,
    pending_others: usize,
    pending_losses: usize,
    /// How often bytes that frame no record were skipped.
    pub corruptions: u64,
    /// Where the program that fills the ring is told how much it may send.
    pub hints: Option<Arc<Hints>>,
}

impl Queue {
    pub fn new(MappedRing { ring, layout, cpu }: MappedRing) -> Self {
        let largest = layout.bpf_output.map_or(MAX_RECORD_SIZE, |_| ring.size());
        Self {
            next: ring.tail(),
            scanned: ring.tail(),
            ring,
            layout,
            cpu,
            spilled: Vec::new(),
            spilled_next: 0,
            holes: VecDeque::new(),
            runs: Vec::new(),
            settled: 0,
            scratch: Vec::with_capacity(largest),
            largest_record: 0,
            full_at: None,
            pending: 0,
            pending_others: 0,
            pending_losses: 0,
            corruptions: 0,
            hints: None,
        }
    }

    /// The position of the first record from `position` on that is to be read.
    #[inline]
    fn past_holes(&self, mut position: u64) -> u64 {
        let first = self.holes.partition_point(|it| it.start < position);
        for hole in self.holes.range(first..) {
            if hole.start != position {
                break;
            }
            position = hole.end;
        }
        position
    }

    /// Moves the front past the holes that it has reached.
    #[inline]
    fn leave_holes(&mut self) {
        while let Some(hole) = self.holes.pop_front_if(|it| it.start <= self.next) {
            self.next = self.next.max(hole.end.min(self.scanned));
        }
    }

    #[inline]
    fn ring_word(&self, position: u64) -> Option<Word> {
        self.ring.read(position, 8)?.0.try_into().ok()
    }

    #[inline]
    fn ring_header(&self, position: u64) -> Option<RecordHeader> {
        RecordHeader::read(&self.layout, |offset| {
            self.ring_word(position + offset as u64)
        })
    }

    #[inline]
    fn contiguous<'a>(
        ring: &'a PerfRing,
        scratch: &'a mut Vec<u8>,
        position: u64,
        size: usize,
    ) -> &'a [u8] {
        match ring.read(position, size).unwrap_or_default() {
            (whole, []) => whole,
            (first, second) => {
                scratch.clear();
                scratch.extend_from_slice(first);
                scratch.extend_from_slice(second);
                scratch
            }
        }
    }

    fn refresh(&mut self) -> u64 {
        let head = self.ring.refresh();
        let free = self.ring.size() - (head - self.ring.tail()) as usize;
        if free < self.largest_record + LOSS_RECORD_ROOM {
            self.full_at = Some(head);
        }
        head
    }

    /// Finds newly written records, and shows those that are not samples to `preview`.
    pub fn scan(&mut self, preview: &mut impl FnMut(Record<'_>)) {
        let head = self.refresh();
        let largest_before = self.largest_record;
        self.scanned = self.past_holes(self.scanned);
        while self.scanned < head {
            let whole = |header: &RecordHeader| header.size as u64 <= head - self.scanned;
            let header = self.ring_header(self.scanned).filter(whole);
            let Some(RecordHeader {
                kind,
                size,
                is_open,
            }) = header
            else {
                // Records have no marker to find the next one by, so all the rest is skipped.
                if self.pending == 0 {
                    self.corruptions += 1;
                    (self.next, self.scanned) = (head, head);
                }
                break;
            };
            if is_open {
                break;
            }
            if self
                .full_at
                .is_some_and(|position| position <= self.scanned)
            {
                self.full_at = None;
            }
            if kind != PERF_RECORD_SAMPLE {
                self.pending_others += 1;
                self.pending_losses += usize::from(kind == PERF_RECORD_LOST);
                let bytes = Self::contiguous(&self.ring, &mut self.scratch, self.scanned, size);
                preview(Record::decode(&self.layout, bytes));
            }
            self.largest_record = self.largest_record.max(size.min(MAX_RECORD_SIZE));
            self.scanned = self.past_holes(self.scanned + size as u64);
            self.pending += 1;
        }
        self.full_at.take_if(|position| *position < self.scanned);
        self.leave_holes();
        if self.largest_record != largest_before {
            self.refresh();
        }
    }

    #[inline]
    fn front_word(&self, offset: usize) -> Option<Word> {
        if self.spilled.is_empty() {
            self.ring_word(self.next + offset as u64)
        } else {
            self.spilled
                .get(self.spilled_next + offset..)?
                .first_chunk()
                .copied()
        }
    }

    #[inline]
    fn front_header(&self) -> Option<RecordHeader> {
        RecordHeader::read(&self.layout, |offset| self.front_word(offset))
            .filter(|_| self.pending > 0)
    }

    /// The time of the next record, if it has one.
    #[inline]
    pub fn front_time(&self) -> Option<u64> {
        let RecordHeader { kind, size, .. } = self.front_header()?;
        self.front_word(record::time_offset(&self.layout, kind, size)?)
            .map(u64::from_ne_bytes)
    }

    /// The next record.
    #[inline]
    pub fn front(&mut self) -> Record<'_> {
        let size = self.front_header().map_or(0, |header| header.size);
        let bytes = if self.spilled.is_empty() {
            Self::contiguous(&self.ring, &mut self.scratch, self.next, size)
        } else {
            self.spilled
                .get(self.spilled_next..self.spilled_next + size)
                .unwrap_or_default()
        };
        Record::decode(&self.layout, bytes)
    }

    /// Moves past the next record.
    #[inline]
    pub fn pop(&mut self) {
        let header = self.front_header();
        let (kind, size) = header.map_or((0, HEADER_SIZE), |it| (it.kind, it.size));
        self.pending = self.pending.saturating_sub(1);
        if kind != PERF_RECORD_SAMPLE {
            self.pending_others = self.pending_others.saturating_sub(1);
        }
        if kind == PERF_RECORD_LOST {
            self.pending_losses = self.pending_losses.saturating_sub(1);
        }
        if self.spilled.is_empty() {
            self.next = (self.next + size as u64).min(self.scanned);
            self.leave_holes();
            // Records are mostly of one size, so the start of the one after the next can be asked for
            // now. Just before a copy is the next one's last word: how much of its stack was copied.
            let most = PREFETCHED_BYTES[usize::from(self.layout.bpf_output.is_some())];
            self.prefetch(
                (self.next + size as u64).wrapping_sub(8),
                most.min(size + 8),
            );
            if self.next - self.ring.tail() >= self.ring.size() as u64 / 8 {
                self.release();
            }
        } else {
            self.spilled_next += size;
            if self.spilled_next >= self.spilled.len() {
                (self.spilled, self.spilled_next) = (Vec::new(), 0);
            }
        }
    }

    #[inline]
    fn prefetch(&self, position: u64, len: usize) {
        self.ring
            .read(position, len)
            .unwrap_or_default()
            .0
            .iter()
            .step_by(64)
            .for_each(unspool_sys::runtime::prefetch);
    }

    /// Gives the room of the records taken back to the kernel.
    pub fn release(&mut self) {
        let waiting = self.refresh() - self.next;
        self.ring.release(self.next);
        if let Some(room) = self.hints.as_ref().and_then(|it| it.room(self.cpu)) {
            // The last quarter is kept for small stacks, and for the records of mappings.
            let for_deep_stacks = self.ring.size() as u64 / 4 * 3;
            room.store(for_deep_stacks.saturating_sub(waiting), Relaxed);
        }
    }

    /// Whether records were, or may have been, lost just before the next one.
    #[inline]
    pub fn at_gap(&self) -> bool {
        self.loss_ahead()
            && match self.front_header() {
                Some(header) => header.kind == PERF_RECORD_LOST,
                None => self.full_at == Some(self.scanned),
            }
    }

    /// Whether there is a gap anywhere from here on.
    #[inline]
    pub fn loss_ahead(&self) -> bool {
        self.pending_losses > 0 || self.full_at.is_some()
    }

    pub fn spilled_bytes(&self) -> usize {
        self.spilled.len()
    }

    /// Whether the records that wait take at least one `part` of the ring.
    pub fn fills(&self, part: u64) -> bool {
        self.scanned - self.next >= self.ring.size() as u64 / part
    }

    /// Moves records to the heap if the ring is filling, up to about `budget` more bytes.
    pub fn spill(&mut self, budget: usize) {
        if !self.fills(4) {
            return;
        }
        let limit = self.spilled.len() + budget;
        while self.next < self.scanned && self.spilled.len() < limit {
            let Some(RecordHeader { size, .. }) = self.ring_header(self.next) else {
                break;
            };
            let bytes = Self::contiguous(&self.ring, &mut self.scratch, self.next, size);
            record::append_trimmed(&self.layout, bytes, &mut self.spilled);
            self.next = (self.next + size as u64).min(self.scanned);
            self.leave_holes();
        }
        self.release();
    }

    /// Shows every pending record that is not a sample, without taking it.
    pub fn for_each_pending(&mut self, visit: &mut impl FnMut(Record<'_>)) {
        let is_other = |kind| kind != PERF_RECORD_SAMPLE;
        self.peruse(self.pending_others, is_other, |_, record| visit(record));
    }

    /// Shows the first `count` pending records of the kinds wanted, each with its time or 0.
    pub fn peruse(
        &mut self,
        mut count: usize,
        is_wanted: impl Fn(u32) -> bool,
        mut visit: impl FnMut(u64, Record<'_>),
    ) {
        let mut show = |kind, bytes: &[u8]| {
            let time = record::time_offset(&self.layout, kind, bytes.len())
                .and_then(|offset| bytes[offset..].first_chunk());
            let time = time.map_or(0, |word| u64::from_ne_bytes(*word));
            visit(time, Record::decode(&self.layout, bytes));
        };
        let mut rest = self.spilled.get(self.spilled_next..).unwrap_or_default();
        while count > 0
            && let Some(header) = RecordHeader::at_start_of(&self.layout, rest)
            && let Some(bytes) = rest.split_off(..header.size)
        {
            if is_wanted(header.kind) {
                show(header.kind, bytes);
                count -= 1;
            }
        }
        let mut position = self.next;
        while count > 0
            && position < self.scanned
            && let Some(RecordHeader { kind, size, .. }) = self.ring_header(position)
        {
            if is_wanted(kind) {
                show(
                    kind,
                    Self::contiguous(&self.ring, &mut self.scratch, position, size),
                );
                count -= 1;
            }
            position = self.past_holes(position + size as u64);
        }
    }
}

//! Keeping the slow calls, and enough of the others to compare them with. The rest are only counted.

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;
use unspool_capture::{Span, SpanKind, Stamp};

use super::held::{Held, Lane};
use crate::sinks::buffer::Buffer;

/// So many of one name's other calls are kept, and as many again each time that their number grows e-fold.
const KEPT_OTHERS: u64 = 256;
/// A length that is only counted keeps so many of its bits, which is to within 0.8%.
const LENGTH_BITS: u32 = 7;
/// Further slow calls that do not end are only counted.
const MAX_STUCK: usize = 4096;

pub(super) struct SlowOnly {
    pub threshold: u64,
    pub held: Held,
    /// How many calls of each name were not slow.
    others: FxHashMap<u16, u64>,
    counts: FxHashMap<(u16, SpanKind, u64), u64>,
    /// The slow calls that have not ended, whose last wait may come after them.
    stuck: Vec<(Stamp, Span)>,
    dice: RandomState,
}

fn rounded(length: u64) -> u64 {
    let dropped = (u64::BITS - length.leading_zeros()).saturating_sub(LENGTH_BITS);
    length >> dropped << dropped | 1 << dropped >> 1
}

impl SlowOnly {
    pub fn new(threshold: u64) -> Self {
        let (others, counts, stuck, dice) = Default::default();
        Self {
            threshold,
            held: Held::new(),
            others,
            counts,
            stuck,
            dice,
        }
    }

    fn keeps(&mut self, span: Span) -> bool {
        span.length > self.threshold || {
            let seen = self.others.entry(span.name).or_default();
            *seen += 1;
            self.dice.hash_one(*seen) % *seen < KEPT_OTHERS
        }
    }

    fn release(&mut self, out: &mut Buffer, stamp: Stamp, span: Span) -> u64 {
        let lane = match span.task {
            0 => Lane::Thread(span.tid),
            task => Lane::Task(task),
        };
        let end = stamp.time as u64;
        self.held
            .release(out, stamp.pid, lane, end.saturating_sub(span.length)..end)
    }

    /// This and the next say how many samples they have written.
    pub fn take(&mut self, out: &mut Buffer, stamp: Stamp, span: Span) -> u64 {
        let is_stuck = span.kind == SpanKind::Unfinished
            && span.length > self.threshold
            && self.stuck.len() < MAX_STUCK;
        if is_stuck || span.kind == SpanKind::Call && self.keeps(span) {
            self.stuck.extend(is_stuck.then_some((stamp, span)));
            out.write(|writer| writer.span(stamp, span));
            return self.release(out, stamp, span);
        }
        let mut count =
            |kind, length| *self.counts.entry((span.name, kind, length)).or_default() += 1;
        match span.kind {
            SpanKind::Visit => self.held.add_visit(stamp, span),
            SpanKind::Call => count(SpanKind::Counted, rounded(span.length)),
            kind => count(kind, 0),
        }
        0
    }

    pub fn finish(&mut self, out: &mut Buffer, time: u64) -> u64 {
        for ((name, kind, length), mut count) in self.counts.drain() {
            while count > 0 {
                let mut span = Span::new(kind, name, -1, length);
                span.count = count.try_into().unwrap_or(u32::MAX);
                count -= u64::from(span.count);
                out.write(|writer| writer.span(Stamp::at(time as i64), span));
            }
        }
        let stuck = std::mem::take(&mut self.stuck).into_iter();
        stuck.map(|it| self.release(out, it.0, it.1)).sum()
    }
}

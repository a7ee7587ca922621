//! The numbers by which spans are named.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use unspool_capture::{Stamp, Timing};

use crate::sinks::buffer::Buffer;
use crate::span_words::MAX_FUNCTIONS;
use crate::time;

/// GTK has a few dozen.
const MAX_MARKS: usize = 1024;

/// The number of each name, by its timing.
#[derive(Default)]
pub(crate) struct SpanNames([IndexMap<String, u16, FxBuildHasher>; Timing::ALL.len()]);

impl SpanNames {
    /// A new one is written. None if there are too many.
    pub fn number(&mut self, out: &mut Buffer, timing: Timing, text: &str) -> Option<u16> {
        let next = self.0.iter().map(IndexMap::len).sum::<usize>() as u16;
        let (known, most) = (
            &mut self.0[timing as usize],
            if timing == Timing::Marks {
                MAX_MARKS
            } else {
                MAX_FUNCTIONS
            },
        );
        known.get(text).copied().or_else(|| {
            (known.len() < most).then(|| known.insert(text.into(), next))?;
            out.write(|writer| writer.span_name(Stamp::at(time::now() as i64), next, timing, text));
            Some(next)
        })
    }

    pub fn of(&self, timing: Timing) -> impl ExactSizeIterator<Item = (&str, u16)> {
        self.0[timing as usize].iter().map(|it| (&it.0[..], *it.1))
    }
}

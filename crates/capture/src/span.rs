//! Timed calls of a function, and the like.

use crate::bytes::Fields;

crate::named_enum! {
    /// How the calls of one name were timed.
    #[non_exhaustive]
    pub enum Timing {
        /// By probes at their start and their end.
        Probes = "probes",
        /// By the samples and the waits that have the function on their stacks.
        Samples = "samples",
        /// By the program, which has sent marks.
        Marks = "marks",
    }
}

crate::named_enum! {
    /// What a [`Span`] tells of.
    #[non_exhaustive]
    pub enum SpanKind {
        /// One call, whose samples are in the capture.
        Call = "call",
        /// Calls whose end was not seen. A length says for how long that was awaited.
        Unfinished = "unfinished",
        /// Calls of about this length, whose samples were left out.
        Counted = "counted",
        /// The thread's samples in this time are those of the task.
        Visit = "visit",
    }
}

/// A stretch of time that ends at its frame's stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// What it tells of.
    pub kind: SpanKind,
    /// The number of its [name](SpanName).
    pub name: u16,
    /// The thread in which it began.
    pub tid: i32,
    /// The number of its goroutine, or 0.
    pub task: u32,
    /// Nanoseconds.
    pub length: u64,
    /// How many calls it stands for.
    pub count: u32,
}

/// What the spans with one number are of.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SpanName {
    /// That number.
    pub number: u16,
    /// How they were timed.
    pub timing: Timing,
    /// The function, the pair of probes or the mark.
    pub text: String,
}

impl Span {
    /// One call of a thread's own.
    pub fn new(kind: SpanKind, name: u16, tid: i32, length: u64) -> Self {
        Self {
            kind,
            name,
            tid,
            task: 0,
            length,
            count: 1,
        }
    }

    pub(crate) fn decode(frame: Fields<'_>) -> Option<Self> {
        Some(Self {
            length: frame.u64(24)?,
            tid: frame.i32(32)?,
            task: frame.u32(36)?,
            count: frame.u32(40)?,
            name: frame.u16(44)?,
            kind: *SpanKind::ALL.get(usize::from(frame.u16(46)?))?,
        })
    }
}

impl SpanName {
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(text);
        let mut words = text.splitn(3, ' ');
        Some(Self {
            number: words.next()?.parse().ok()?,
            timing: Timing::from_name(words.next()?)?,
            text: words.next()?.into(),
        })
    }
}

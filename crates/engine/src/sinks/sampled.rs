//! What the sinks get of a sample.

use unspool_capture::{StackEnd, Stamp};

use crate::event::SampleValue;

/// A sample whose stack has been unwound.
pub(crate) struct Sampled<'a> {
    pub stamp: Stamp,
    pub tid: i32,
    pub cgroup: u64,
    pub value: &'a SampleValue,
    /// Innermost first, with context markers: the kernel's frames, and then the user's.
    pub stack: &'a [u64],
    /// Where the user's frames start, after their marker.
    pub user_start: usize,
    pub end: StackEnd,
    /// An address in the outermost native frame.
    pub last_native: Option<u64>,
    pub holds_gil: bool,
}

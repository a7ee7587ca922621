//! Where a greenlet's stack begins.
//!
//! Greenlets share their thread's stack, and move their parts of it to the heap and back. So what lies
//! beyond a greenlet's first frame is another's.

use std::ops::Range;

use crate::Walked;

const LIBRARY: &[u8] = b"_greenlet.";

/// The depth of the frame that has started the greenlet, if the sample is in one.
///
/// `outermost` is the anchor of its last group of Python frames, and `own` has the addresses of CPython's code.
pub fn root(sample: &Walked<'_>, outermost: u64, own: &Range<u64>) -> Option<usize> {
    let is_greenlets = |address: u64| {
        let path = (sample.path_at)(address).unwrap_or_default();
        path.rsplit(|&it| it == b'/')
            .next()
            .is_some_and(|it| it.starts_with(LIBRARY))
    };
    let mut frames = sample.frames.iter().zip(sample.stack_pointers);
    frames.position(|(&pc, &sp)| sp > outermost && !own.contains(&pc) && is_greenlets(pc))
}

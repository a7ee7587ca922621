//! What the probe is told of CPython 3.12 and later.

use unspool_bpf::hints::{Hints, Hop};

/// The addresses under which the hints are kept. No code is there.
pub const HEAD_HINT: u64 = 32;
pub const BUILD_HINT: u64 = 34;

/// The bits of the second hint. Its lowest two quarters are the members of [`Interpreters`].
pub const IS_FREE_THREADED: u64 = 1 << 32;
pub const HAS_COPIES: u64 = 1 << 33;
/// From 3.15 on, no value of `pthread_setspecific` leads to a thread's state.
pub const HAS_NO_KEY: u64 = 1 << 34;

/// The runtime's list of its interpreters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interpreters {
    /// The address of the word that points at the newest.
    pub head: u64,
    /// Of an interpreter: the one before, and its newest thread.
    pub next: u16,
    pub threads: u16,
}

pub fn teach(hints: &Hints, program: u64, list: Interpreters, bits: u64) {
    let build = bits | u64::from(list.threads) << 16 | u64::from(list.next);
    hints.teach(program, HEAD_HINT, Hop::of_word(list.head));
    hints.teach(program, BUILD_HINT, Hop::of_word(build));
}

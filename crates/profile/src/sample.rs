//! One sample, wait, block or stretch of a call.

use std::num::NonZero;

use unspool_capture::{StackEnd, State};
use unspool_symbolize::FunctionKind;

use crate::Amount;

/// What a thread has to do with CPython's global interpreter lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Gil {
    #[default]
    None,
    Held,
    Awaited,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct StackSample {
    /// Nanoseconds from the start of the recording; of a wait, to its end.
    pub time: u64,
    pub weight: u64,
    pub thread: u32,
    /// The node of its innermost frame.
    pub stack: u32,
    pub end: StackEnd,
    pub state: State,
    pub gil: Gil,
    /// One more than an index into the code's wakers.
    pub waker: Option<NonZero<u32>>,
    /// See [`Amount::count`]. Of a trace, each sample is a stretch between two entries or exits.
    pub count: u32,
    /// Of a block: when it was freed or its program ended, and whether it is among those that are measured.
    pub until: u64,
    pub is_live: bool,
    /// Whether it is `count` blocks that have been added up, and has no time at which it was live.
    pub is_sum: bool,
}

impl StackSample {
    pub fn amount(&self) -> Amount {
        Amount {
            weight: self.weight,
            samples: if self.is_sum { self.count.into() } else { 1 },
            count: self.count.into(),
            runnable: self.weight * u64::from(self.state == State::Runnable),
            blocked: self.weight * u64::from(self.state == State::Blocked),
        }
    }

    pub fn is_wait(&self) -> bool {
        self.state != State::Running
    }

    pub fn kind_of_wait(&self) -> FunctionKind {
        match self.state {
            State::Runnable => FunctionKind::Runnable,
            _ => FunctionKind::Blocked,
        }
    }

    pub fn start(&self) -> u64 {
        let length = self.weight * u64::from(self.is_wait());
        self.time.saturating_sub(length)
    }
}

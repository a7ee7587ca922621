//! One sample, wait, block or stretch of a call.

use std::num::NonZero;
use std::ops::Range;

use unspool_capture::{Awaited, StackEnd, State, Waker};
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

/// What a blocked thread waited for, as its [measure](unspool_capture::Measure) has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WaitCause {
    pub waker: Option<Waker>,
    pub awaited: Awaited,
    pub futex: u64,
    pub owner: Option<i32>,
    /// The first waker of a relay, and the time of its wake.
    pub relay: Option<(i32, u64)>,
}

impl WaitCause {
    pub const NONE: Self = Self {
        waker: None,
        awaited: Awaited::Unknown,
        futex: 0,
        owner: None,
        relay: None,
    };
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
    /// Of a wait: one more than an index into the code's causes.
    pub cause: Option<NonZero<u32>>,
    /// See [`Amount::count`]. Of a trace, each sample is a stretch between two entries or exits.
    pub count: u32,
    /// Of a block: when it was freed or its program ended. Of a wait: its [length](Self::length).
    pub until: u64,
    /// Whether a block was never freed.
    pub is_live: bool,
    /// Whether it is `count` blocks or samples that have been added up, and has no time of its own.
    pub is_sum: bool,
    /// Whether a block was freed within a millisecond, and whether `realloc` had grown it yet again.
    pub is_brief: bool,
    pub is_regrown: bool,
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

    /// Of a block.
    pub fn is_live_at(&self, time: u64) -> bool {
        (self.time..self.until).contains(&time)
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

    /// How long a wait itself lasted, if the capture says. A short one weighs more, and a filter may leave less.
    pub fn length(&self) -> Option<u64> {
        Some(self.until).filter(|&it| self.is_wait() && it > 0)
    }

    /// The time that it covers for certain. A tick covers none.
    pub fn extent(&self) -> Range<u64> {
        let length = self.length().unwrap_or(u64::MAX);
        self.start().max(self.time.saturating_sub(length))..self.time
    }

    /// Whether it stands for no time but its own.
    pub fn is_exact(&self) -> bool {
        self.length().is_some_and(|it| it >= self.weight)
    }

    pub fn start(&self) -> u64 {
        let length = self.weight * u64::from(self.is_wait());
        self.time.saturating_sub(length)
    }
}

//! How much of a profile something has.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

use unspool_account::brief;
use unspool_capture::{State, Unit};

/// Some samples and what they weigh, in the profile's unit. Shares and order go by weight.
///
/// Sums saturate, since a capture can state any weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount {
    /// What they weigh together.
    pub weight: u64,
    /// How many they are.
    pub samples: u64,
    /// The allocations or calls that they stand for; else as many as they are.
    pub count: u64,
    /// The part of the weight that was spent waiting for a CPU.
    pub runnable: u64,
    /// The part that was spent blocked.
    pub blocked: u64,
}

impl Amount {
    /// The weight in each of [`State::ALL`].
    pub fn by_state(self) -> [u64; 3] {
        let waiting = self.runnable.saturating_add(self.blocked);
        let running = self.weight.saturating_sub(waiting);
        [running, self.runnable, self.blocked]
    }

    fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            weight: each(self.weight, other.weight),
            samples: each(self.samples, other.samples),
            count: each(self.count, other.count),
            runnable: each(self.runnable, other.runnable),
            blocked: each(self.blocked, other.blocked),
        }
    }

    /// Its part of `whole`, from 0 to 1.
    pub fn share_of(self, whole: Self) -> f64 {
        self.weight as f64 / whole.weight.max(1) as f64
    }
}

/// Times [by state](Amount::by_state) in words: `1.20 s running, 300 ms blocked`.
pub fn in_states(times: [u64; 3]) -> String {
    let parts = State::ALL.into_iter().zip(times).filter(|it| it.1 > 0);
    let words = parts.map(|(state, time)| brief(Unit::Nanoseconds, time) + " " + state.name());
    Vec::from_iter(words).join(", ")
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

/// What a function, a line or a branch has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The samples in which it is innermost.
    pub own: Amount,
    /// Those in which it is on the stack, once each however often it recurs.
    pub total: Amount,
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            own: a.own + b.own,
            total: a.total + b.total,
        })
    }
}

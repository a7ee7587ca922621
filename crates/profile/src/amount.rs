//! How much of a profile something has.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

/// Some samples and what they weigh, in the profile's unit. Shares and order go by weight.
///
/// Sums saturate, since a capture can state any weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount {
    /// What they weigh together.
    pub weight: u64,
    /// How many they are.
    pub samples: u64,
}

impl Amount {
    /// Its part of `whole`, from 0 to 1.
    pub fn share_of(self, whole: Self) -> f64 {
        self.weight as f64 / whole.weight.max(1) as f64
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            weight: self.weight.saturating_add(other.weight),
            samples: self.samples.saturating_add(other.samples),
        }
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            weight: self.weight.saturating_sub(other.weight),
            samples: self.samples.saturating_sub(other.samples),
        }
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

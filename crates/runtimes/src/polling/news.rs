//! What an inspector says of its polls.

use serde::{Deserialize, Serialize};

use crate::tasks::TaskFrame;

/// In a poll's frames, this follows those that one call of the interpreter runs.
pub const GROUP_END: u32 = u32::MAX;

/// A thread's frames, as they were at one or more reads in a row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Poll {
    /// An address in its native stack, by which its samples are known.
    pub anchor: u64,
    /// Their numbers, innermost first.
    pub frames: Vec<u32>,
    /// Whether it is known to have been running its language, as one that holds the GIL is.
    pub is_active: bool,
    /// Whether its innermost frames changed while they were read, and are missing.
    pub is_torn: bool,
    /// The times of the first read and of the last.
    pub from: u64,
    pub until: u64,
}

impl Poll {
    pub fn distance(&self, time: u64) -> u64 {
        (self.from.saturating_sub(time)).max(time.saturating_sub(self.until))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum PollNews {
    /// They are numbered in the order in which they come.
    Frame(TaskFrame),
    /// It takes the place of one that has come with the same start.
    Poll(Poll),
    /// Nothing more has been read.
    End,
}

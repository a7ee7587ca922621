//! The measures of a profile of allocations.

use std::time::Duration;

use crate::Amount;

unspool_capture::named_enum! {
    /// Which of the allocations a profile is of.
    #[derive(Default)]
    pub enum Memory {
        /// All.
        #[default]
        Allocated = "allocated",
        /// Those that were live when the most bytes were.
        Peak = "peak",
        /// Those that were never freed.
        Leaked = "leaked",
    }
}

/// The sums over the allocations of the selected threads and times.
#[derive(Clone, Copy, Debug)]
pub struct Heap {
    /// The one that the profile is of.
    pub measure: Memory,
    /// For each measure.
    pub amounts: [Amount; 3],
    /// When the peak was, from the start of the recording.
    pub peak_time: Duration,
}

impl Memory {
    /// What follows a number of bytes.
    pub fn in_words(self) -> &'static str {
        ["allocated", "live at the peak", "never freed"][self as usize]
    }
}

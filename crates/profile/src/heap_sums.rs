//! The three ways to add up allocations.

use std::time::Duration;

use crate::Amount;
use crate::sample::StackSample;

unspool_capture::named_enum! {
    /// Which of the allocations a profile is of.
    #[derive(Default)]
    pub enum HeapMeasure {
        /// All.
        #[default]
        Allocated = "allocated",
        /// Those that were live when the most bytes were.
        Peak = "peak": "live at the peak",
        /// Those that were never freed.
        Leaked = "leaked": "never freed",
    }
}

/// The sums over the allocations of the selected threads and times.
#[derive(Clone, Copy, Debug)]
pub struct HeapSums {
    /// The one that the profile is of.
    pub measure: HeapMeasure,
    /// For each measure.
    pub amounts: [Amount; 3],
    /// When the peak was, from the start of the recording.
    pub peak_time: Duration,
}

impl HeapSums {
    /// Whether a block is among those of a measure.
    pub(crate) fn counts(&self, block: &StackSample, measure: HeapMeasure) -> bool {
        match measure {
            HeapMeasure::Allocated => true,
            HeapMeasure::Peak => {
                (block.time..block.until).contains(&(self.peak_time.as_nanos() as u64))
            }
            HeapMeasure::Leaked => block.is_live,
        }
    }
}

use std::time::Duration;

use unspool_account::{Account, Warning};
use unspool_capture::{StackEnd, Totals};

/// What a recording has yielded so far.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    /// By our own clock, which starts late and stops early on a busy machine.
    pub(crate) elapsed: Duration,
    pub(crate) account: Account,
}

impl Statistics {
    /// How long it has been sampling.
    pub fn elapsed(&self) -> Duration {
        (self.account.elapsed()).map_or(self.elapsed, Duration::from_nanos)
    }

    /// The samples that have arrived, or the allocations or calls in a recording of those.
    pub fn samples(&self) -> u64 {
        self.account.ends.samples()
    }

    /// Those whose stack ends for this reason.
    pub fn ending_with(&self, end: StackEnd) -> u64 {
        self.account.ends.count(end)
    }

    /// The share of whole stacks, from 0 to 1, among the samples that have a user stack. In a
    /// wall-clock recording it is one of time.
    pub fn whole_share(&self) -> Option<f64> {
        self.account.telling_ends().whole_share()
    }

    /// The samples that are known to be missing.
    pub fn lost(&self) -> u64 {
        self.account.lost()
    }

    /// The unwinder's closing account. A recording that was cut short may have none.
    pub fn totals(&self) -> Option<&Totals> {
        self.account.totals.as_ref()
    }

    /// How the recording was made, and what its samples weigh.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// What the capture lacks, once the recording has ended. Show them beside any profile of it.
    pub fn warnings(&self) -> Vec<Warning> {
        self.account.warnings()
    }
}

#[cfg(test)]
mod tests {
    use unspool_capture::{Capture, Loss, Stamp, Writer, metadata_id};

    use super::*;

    #[test]
    fn samples_without_a_user_stack_are_left_out_of_the_share() {
        use StackEnd::{CopyRanOut, NoUserStack, Whole};
        let mut writer = Writer::new(Vec::new(), 0).unwrap();
        writer
            .metadata(Stamp::at(1), metadata_id::RECORDING, "")
            .unwrap();
        for end in [Whole, Whole, Whole, CopyRanOut, NoUserStack] {
            writer
                .measured_sample(Stamp::at(1), 1, end, &[1], Default::default())
                .unwrap();
        }
        writer.loss(Stamp::at(2), Loss::InKernel(7)).unwrap();
        let mut totals = Totals::default();
        totals.lost_in_kernel = 7;
        writer.totals(Stamp::at(5001), &totals).unwrap();
        let capture = Capture::from_bytes(writer.into_inner()).unwrap();
        let mut counted = Statistics::default();
        assert_eq!(counted.whole_share(), None);
        capture
            .frames()
            .for_each(|frame| counted.account.add(&frame));
        assert_eq!((counted.samples(), counted.lost()), (5, 7));
        assert_eq!(counted.whole_share(), Some(0.75));
        assert_eq!(counted.elapsed(), Duration::from_micros(5));
    }
}

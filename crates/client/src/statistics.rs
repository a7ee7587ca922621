use std::time::Duration;

use unspool_capture::{Body, Frame, Loss, StackEnd, Totals, metadata_id};

/// What a recording has yielded so far.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    pub(crate) elapsed: Duration,
    /// Samples by the code of their [`StackEnd`].
    by_end: [u64; StackEnd::ALL.len()],
    lost: u64,
    /// The unwinder's clock at the start.
    began: Option<i64>,
    totals: Option<Totals>,
}

impl Statistics {
    pub(crate) fn add(&mut self, frame: &Frame<'_>) {
        if let Body::Sample(sample) = frame.body {
            self.by_end[usize::from(sample.end.code())] += 1;
        } else if let Some(loss) = Loss::from_frame(frame) {
            self.lost = self.lost.saturating_add(loss.samples());
        } else if let Some(totals) = Totals::from_frame(frame) {
            self.lost = totals.lost();
            self.totals = Some(totals);
            // Our own clock starts late and stops early on a busy machine.
            if let Some(began) = self.began {
                self.elapsed =
                    Duration::from_nanos(frame.stamp.time.saturating_sub(began).max(0) as u64);
            }
        } else if matches!(frame.body, Body::Metadata(it) if it.id == metadata_id::RECORDING.as_bytes())
        {
            self.began = Some(frame.stamp.time);
        }
    }

    /// How long it has been sampling.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The samples that have arrived.
    pub fn samples(&self) -> u64 {
        self.by_end.iter().sum()
    }

    /// Those whose stack ends for this reason.
    pub fn ending_with(&self, end: StackEnd) -> u64 {
        self.by_end[usize::from(end.code())]
    }

    /// The share of whole stacks, from 0 to 1, among the samples that have a user stack.
    pub fn whole_share(&self) -> Option<f64> {
        let with_stack = self.samples() - self.ending_with(StackEnd::NoUserStack);
        (with_stack > 0).then(|| self.ending_with(StackEnd::Whole) as f64 / with_stack as f64)
    }

    /// The samples that are known to be missing.
    pub fn lost(&self) -> u64 {
        self.lost
    }

    /// The unwinder's closing account. A recording that was cut short may have none.
    pub fn totals(&self) -> Option<&Totals> {
        self.totals.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use unspool_capture::{Capture, Stamp, Writer};

    use super::*;

    #[test]
    fn samples_without_a_user_stack_are_left_out_of_the_share() {
        use StackEnd::{CopyRanOut, NoUserStack, Whole};
        let mut writer = Writer::new(Vec::new(), 0).unwrap();
        writer
            .metadata(Stamp::at(1), metadata_id::RECORDING, "")
            .unwrap();
        for end in [Whole, Whole, Whole, CopyRanOut, NoUserStack] {
            writer.sample(Stamp::at(1), 1, end, &[1]).unwrap();
        }
        writer.loss(Stamp::at(2), Loss::InKernel(7)).unwrap();
        let mut totals = Totals::default();
        totals.lost_in_kernel = 7;
        writer.totals(Stamp::at(5001), &totals).unwrap();
        let capture = Capture::from_bytes(writer.into_inner()).unwrap();
        let mut counted = Statistics::default();
        assert_eq!(counted.whole_share(), None);
        capture.frames().for_each(|frame| counted.add(&frame));
        assert_eq!((counted.samples(), counted.lost()), (5, 7));
        assert_eq!(counted.whole_share(), Some(0.75));
        assert_eq!(counted.elapsed(), Duration::from_micros(5));
    }
}

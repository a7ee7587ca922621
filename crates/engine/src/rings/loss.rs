//! Which of the records that full rings lost were samples. A ring counts all kinds as one.

pub(crate) struct RingLoss {
    /// The nanoseconds between samples, if they come by a clock.
    period: Option<u64>,
    /// What the rings have reported.
    pub reported: u64,
    /// How many of those can have been samples.
    most_samples: u64,
    /// The other records that were lost, where the kernel counts those apart.
    pub side_band: Option<u64>,
}

impl RingLoss {
    pub fn new(period: Option<u64>, side_band: Option<u64>) -> Self {
        Self {
            period,
            reported: 0,
            most_samples: 0,
            side_band,
        }
    }

    /// A ring lost `count` records in so many nanoseconds of CPU time, or in an unknown time.
    pub fn add(&mut self, count: u64, span: Option<u64>) {
        let ticks = span
            .zip(self.period)
            .and_then(|(span, period)| span.checked_div(period));
        let samples = ticks.map_or(count, |ticks| count.min(ticks.saturating_add(1)));
        self.reported = self.reported.saturating_add(count);
        self.most_samples = self.most_samples.saturating_add(samples);
    }

    /// The side band's count is the newer of the two, so until the end this may lag.
    pub fn samples(&self) -> u64 {
        let by_count = |others| self.reported.saturating_sub(others);
        self.side_band.map_or(self.most_samples, by_count)
    }

    pub fn other_records(&self) -> u64 {
        self.side_band.unwrap_or(self.reported - self.most_samples)
    }

    pub fn is_estimate(&self) -> bool {
        self.side_band.is_none() && self.reported > 0
    }

    /// What is left of `cpu_time` after these samples and the lost ones.
    pub fn time_left(&self, cpu_time: u64, samples: u64) -> Option<u64> {
        let known = self
            .period?
            .saturating_mul(samples.saturating_add(self.samples()));
        Some(cpu_time.saturating_sub(known))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_more_samples_are_lost_than_were_due() {
        let counts = |side_band| {
            let mut loss = RingLoss::new(Some(1000), side_band);
            loss.add(26_283, Some(299_500));
            loss.add(2, Some(50_000));
            (loss.samples(), loss.other_records(), loss.is_estimate())
        };
        assert_eq!(counts(None), (302, 25_983, true));
        assert_eq!(counts(Some(26_000)), (285, 26_000, false));
    }
}

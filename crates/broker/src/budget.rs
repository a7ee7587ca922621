//! How many messages an unwinder may send.

use std::time::Instant;

/// Enough to meet 10,000 running processes at once, each with several files.
const BURST: f64 = 50_000.0;
/// More than a large machine starts long-lived processes in a second.
const PER_SECOND: f64 = 5_000.0;

pub(crate) struct RequestBudget {
    left: f64,
    refilled: Instant,
}

impl RequestBudget {
    pub fn new(now: Instant) -> Self {
        Self {
            left: BURST,
            refilled: now,
        }
    }

    /// Pays for one message, if there is enough left.
    pub fn spend(&mut self, now: Instant) -> bool {
        let earned = now.saturating_duration_since(self.refilled).as_secs_f64() * PER_SECOND;
        self.left = (self.left + earned).min(BURST);
        self.refilled = now;
        let enough = self.left >= 1.0;
        self.left -= f64::from(u8::from(enough));
        enough
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_burst_runs_out_and_time_refills_it() {
        let start = Instant::now();
        let mut budget = RequestBudget::new(start);
        let mut spend_all = |now| (0..1_000_000).filter(|_| budget.spend(now)).count();
        assert_eq!(spend_all(start), 50_000);
        assert_eq!(spend_all(start + Duration::from_secs(2)), 10_000);
        assert_eq!(spend_all(start + Duration::from_secs(3600)), 50_000);
    }
}

//! How long single waits were.

use crate::sample::StackSample;

/// The lengths of some waits, in nanoseconds. Short ones are sampled, so where they count these are estimates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tail {
    /// How many there were.
    pub count: u64,
    /// Whether any of them stands for others.
    pub is_estimate: bool,
    /// Half were no longer than this.
    pub median: u64,
    /// 99 in 100 were no longer than this.
    pub p99: u64,
    /// None that was seen was longer.
    pub longest: u64,
}

impl Tail {
    /// None unless each is a wait whose length is known.
    pub(crate) fn of(waits: &[&StackSample]) -> Option<Self> {
        let stands_for = |it: &&StackSample| {
            let length = it.length()?;
            Some((length, (it.weight as f64 / length as f64).max(1.0)))
        };
        let mut all: Vec<_> = waits.iter().map(stands_for).collect::<Option<_>>()?;
        all.sort_unstable_by_key(|it| it.0);
        let mut count = 0.0;
        for (_, up_to_here) in &mut all {
            count += *up_to_here;
            *up_to_here = count;
        }
        let at = |share: f64| Some(all.get(all.partition_point(|it| it.1 < share * count))?.0);
        Some(Self {
            count: count.round() as u64,
            is_estimate: !waits.iter().all(|it| it.is_exact()),
            median: at(0.5)?,
            p99: at(0.99)?,
            longest: all.last()?.0,
        })
    }
}

#[cfg(test)]
mod tests {
    use unspool_capture::State;

    use super::*;

    fn tail(waits: &[(u64, u64)]) -> Option<Tail> {
        let wait = |&(until, weight): &(u64, u64)| StackSample {
            state: State::Blocked,
            until,
            weight,
            ..StackSample::default()
        };
        Tail::of(&Vec::from_iter(
            Vec::from_iter(waits.iter().map(wait)).iter(),
        ))
    }

    #[test]
    fn a_short_wait_counts_for_all_that_it_stands_for() {
        let it = tail(&[(10, 1000), (5000, 5000), (900_000, 900_000)]).unwrap();
        assert_eq!(
            (it.count, it.median, it.p99, it.longest),
            (102, 10, 5000, 900_000)
        );
        assert!(it.is_estimate && !tail(&[(5000, 5000)]).unwrap().is_estimate);
    }

    #[test]
    fn an_unknown_length_gives_no_figures() {
        assert_eq!([tail(&[(0, 1000), (5000, 5000)]), tail(&[])], [None; 2]);
    }
}

//! How long calls took.

/// A histogram has at most so many rows.
const MAX_BINS: u32 = 14;

/// Of some calls, in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lengths {
    /// How many there are.
    pub count: u64,
    /// Their sum.
    pub total: u64,
    /// Half were no longer than this.
    pub median: u64,
    /// Nine in ten were no longer than this.
    pub p90: u64,
    /// 99 in 100 were no longer than this.
    pub p99: u64,
    /// None was longer.
    pub longest: u64,
    /// From each length on, and below the next, how many there are. The lengths go 1, 2, 5, 10 and so on.
    pub histogram: Vec<(u64, u64)>,
}

/// The number of the last of the round lengths that is not above this one.
fn bin_of(length: u64) -> u32 {
    let decade = length.max(1).ilog10();
    3 * decade
        + [2, 5]
            .into_iter()
            .filter(|&it| length / 10_u64.pow(decade) >= it)
            .count() as u32
}

fn start_of(bin: u32) -> u64 {
    10_u64.pow(bin / 3) * [1, 2, 5][bin as usize % 3]
}

impl Lengths {
    /// Each is a length, and how many calls had it.
    pub(crate) fn of(mut all: Vec<(u64, u64)>) -> Self {
        all.sort_unstable();
        let (Some(&(shortest, _)), Some(&(longest, _))) = (all.first(), all.last()) else {
            return Self::default();
        };
        let count: u64 = all.iter().map(|it| it.1).sum();
        let at = |percent: u128| {
            let mut below = 0;
            let reaches = |it: &&(u64, u64)| {
                below += u128::from(it.1);
                100 * below >= u128::from(count) * percent
            };
            all.iter().find(reaches).map_or(longest, |it| it.0)
        };
        let first = bin_of(shortest).max(bin_of(longest).saturating_sub(MAX_BINS - 1));
        let mut histogram = Vec::from_iter((first..=bin_of(longest)).map(|it| (start_of(it), 0)));
        histogram[0].0 *= u64::from(shortest >= start_of(first));
        all.iter()
            .for_each(|it| histogram[bin_of(it.0).saturating_sub(first) as usize].1 += it.1);
        let total = all
            .iter()
            .map(|it| it.0.saturating_mul(it.1))
            .fold(0, u64::saturating_add);
        Self {
            count,
            total,
            median: at(50),
            p90: at(90),
            p99: at(99),
            longest,
            histogram,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_length_at_its_rank() {
        let it = Lengths::of(vec![(900, 1), (100, 89), (199, 1), (200, 9)]);
        assert_eq!(
            (it.count, it.median, it.p90, it.p99, it.longest),
            (100, 100, 199, 200, 900)
        );
        assert_eq!(it.histogram, [(100, 90), (200, 9), (500, 1)]);
    }

    #[test]
    fn the_first_row_takes_all_that_has_none() {
        let it = Lengths::of(vec![(0, 3), (u64::MAX, 1)]);
        assert_eq!(
            (it.histogram.len(), it.histogram[0]),
            (MAX_BINS as usize, (0, 3))
        );
    }
}

//! How much time probes may take from a program.

use rustc_hash::FxHashMap;

use crate::time::SECOND;

/// Of each thread's time and each CPU's, probes may take this many percent, by their cost in a tight loop.
const SHARE: u64 = 8;
/// And this much more at once.
const BURST: u64 = SECOND / 100;
/// With more, all are forgotten.
const MAX_ACCOUNTS: usize = 1 << 16;

#[derive(Default)]
struct Account {
    time: u64,
    debt: u64,
}

pub(super) struct Budget {
    /// In nanoseconds.
    cost_of_hit: u64,
    /// By a thread's id, or the complement of a CPU's number.
    accounts: FxHashMap<i32, Account>,
    /// The hits of each name, since about a second ago, and since when.
    hits: FxHashMap<u16, u64>,
    since: u64,
}

impl Budget {
    pub fn new(cost_of_call: u64) -> Self {
        let (accounts, hits) = Default::default();
        Self {
            cost_of_hit: cost_of_call / 2,
            accounts,
            hits,
            since: 0,
        }
    }

    /// Counts a hit. If that is one too many, gives the name that has the most, with its hits in a second.
    pub fn spend(&mut self, name: u16, payers: [i32; 2], time: u64) -> Option<(u16, u64)> {
        if self.accounts.len() >= MAX_ACCOUNTS {
            self.accounts.clear();
        }
        if time.saturating_sub(self.since) > SECOND {
            (self.since, _) = (time, self.hits.clear());
        }
        *self.hits.entry(name).or_default() += 1;
        let debts = payers.map(|payer| {
            let account = self.accounts.entry(payer).or_default();
            let earned = time
                .saturating_sub(std::mem::replace(&mut account.time, time))
                .saturating_mul(SHARE)
                / 100;
            account.debt = account.debt.saturating_sub(earned) + self.cost_of_hit;
            account.debt
        });
        debts
            .iter()
            .any(|&it| it > BURST)
            .then(|| self.accounts.clear())?;
        let (&name, &count) = self.hits.iter().max_by_key(|it| it.1)?;
        self.hits.remove(&name);
        Some((
            name,
            count * SECOND / time.saturating_sub(self.since).max(1),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hits_that_come_too_fast_for_long_cost_a_name_its_probes() {
        let run = |gap: u64| {
            let mut budget = Budget::new(2000);
            (0..200_000)
                .find_map(|at| budget.spend(u16::from(at % 8 > 0), [7, !0], 5 * SECOND + at * gap))
        };
        assert_eq!(run(15_000), None);
        let (name, rate) = run(10_000).unwrap();
        assert_eq!((name, rate / 1000), (1, 87));
    }
}

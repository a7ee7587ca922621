//! How long the CPUs were not idle. A CPU's own clock runs on while it is.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::clock::{self, SECOND};

/// The unit of `/proc/stat`.
const TICK: u64 = SECOND / 100;
/// Room for a CPU's line, which has ten numbers.
const MAX_LINE: usize = 224;
/// Interrupts that wake an idle CPU are neither idle time nor sampled. They are taken to fill at
/// most one part in this many.
const WAKING_PART: u64 = 33;

pub(crate) struct BusyTime {
    stat: File,
    /// In order.
    cpus: Vec<i32>,
    /// The time, and the idle time, at the start.
    start: (u64, u64),
}

/// One CPU's time since the machine started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticks {
    pub busy: u64,
    /// Waiting for input counts too.
    pub idle: u64,
}

/// The ticks of these CPUs, if all are listed.
fn parse(stat: &[u8], cpus: &[i32]) -> Option<Vec<Ticks>> {
    let of_line = |line: &str| {
        let mut words = line.strip_prefix("cpu")?.split(' ');
        cpus.binary_search(&words.next()?.parse().ok()?).ok()?;
        // The guests' time, which follows, is part of the user's.
        let numbers: Vec<u64> = words
            .take(8)
            .map(|word| word.parse().ok())
            .collect::<Option<_>>()?;
        let idle = numbers.get(3)?.checked_add(*numbers.get(4)?)?;
        Some(Ticks {
            busy: numbers.into_iter().fold(0, u64::saturating_add) - idle,
            idle,
        })
    };
    let all: Vec<_> = String::from_utf8_lossy(stat)
        .lines()
        .filter_map(of_line)
        .collect();
    (all.len() == cpus.len()).then_some(all)
}

/// As `/proc/stat` has them now.
pub(crate) fn read_ticks(stat: &File, cpus: &[i32]) -> Option<Vec<Ticks>> {
    let mut text = vec![0; MAX_LINE * (cpus.len() + 1)];
    let len = stat.read_at(&mut text, 0).ok()?;
    parse(&text[..len], cpus)
}

impl BusyTime {
    pub fn start(cpus: Vec<i32>) -> Option<Self> {
        let (stat, start) = (File::open("/proc/stat").ok()?, (0, 0));
        let mut this = Self { stat, cpus, start };
        this.start = this.read()?;
        Some(this)
    }

    fn read(&self) -> Option<(u64, u64)> {
        let all = read_ticks(&self.stat, &self.cpus)?;
        let idle = all.iter().map(|it| it.idle).fold(0, u64::saturating_add);
        Some((clock::now(), idle.saturating_mul(TICK)))
    }

    /// The nanoseconds since the start or the last lap, and by how many they may be too high.
    pub fn lap(&mut self) -> Option<(u64, u64)> {
        let ((now, idle), cpus) = (self.read()?, self.cpus.len() as u64);
        let capacity = (now - self.start.0) * cpus;
        let busy = capacity.saturating_sub(idle.saturating_sub(self.start.1));
        self.start = (now, idle);
        Some((busy, capacity / WAKING_PART + 2 * TICK * cpus))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_is_that_of_our_cpus_and_all_must_be_there() {
        let stat = b"cpu  9 9 9 900 90 9\ncpu0 1 2 3 400 50 6\ncpu2 1 2 3 7000 8 6\nintr 2 5";
        let [first, second] = [(12, 450), (12, 7008)].map(|(busy, idle)| Ticks { busy, idle });
        assert_eq!(parse(stat, &[0, 2]), Some(vec![first, second]));
        assert_eq!(parse(stat, &[2]), Some(vec![second]));
        assert_eq!(parse(stat, &[0, 1]), None);
    }
}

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

/// The ticks that these CPUs spent idle or waiting for input, if all are listed.
fn idle_ticks(stat: &[u8], cpus: &[i32]) -> Option<u64> {
    let of_line = |line: &str| {
        let mut words = line.strip_prefix("cpu")?.split(' ');
        cpus.binary_search(&words.next()?.parse().ok()?).ok()?;
        let mut numbers = words.skip(3).map(|word| word.parse::<u64>().ok());
        numbers.next()??.checked_add(numbers.next()??)
    };
    let all: Vec<_> = String::from_utf8_lossy(stat)
        .lines()
        .filter_map(of_line)
        .collect();
    (all.len() == cpus.len()).then(|| all.into_iter().fold(0, u64::saturating_add))
}

impl BusyTime {
    pub fn start(cpus: Vec<i32>) -> Option<Self> {
        let (stat, start) = (File::open("/proc/stat").ok()?, (0, 0));
        let mut this = Self { stat, cpus, start };
        this.start = this.read()?;
        Some(this)
    }

    fn read(&self) -> Option<(u64, u64)> {
        let mut text = vec![0; MAX_LINE * (self.cpus.len() + 1)];
        let len = self.stat.read_at(&mut text, 0).ok()?;
        let idle = idle_ticks(&text[..len], &self.cpus)?;
        Some((clock::now(), idle.saturating_mul(TICK)))
    }

    /// The nanoseconds since the start, and by how many they may be too high.
    pub fn stop(&self) -> Option<(u64, u64)> {
        let ((now, idle), cpus) = (self.read()?, self.cpus.len() as u64);
        let capacity = (now - self.start.0) * cpus;
        let busy = capacity.saturating_sub(idle.saturating_sub(self.start.1));
        Some((busy, capacity / WAKING_PART + 2 * TICK * cpus))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_is_that_of_our_cpus_and_all_must_be_there() {
        let stat = b"cpu  9 9 9 900 90 9\ncpu0 1 2 3 400 50 6\ncpu2 1 2 3 7000 8 6\nintr 2 5";
        assert_eq!(idle_ticks(stat, &[0, 2]), Some(7458));
        assert_eq!(idle_ticks(stat, &[2]), Some(7008));
        assert_eq!(idle_ticks(stat, &[0, 1]), None);
    }
}

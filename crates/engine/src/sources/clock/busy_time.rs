//! How long the CPUs were not idle. A CPU's own clock runs on while it is.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::time::{self, SECOND};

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
    /// The time, and each CPU's ticks, at the start.
    start: (u64, Vec<Option<Ticks>>),
}

/// One CPU's time since the machine started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ticks {
    pub busy: u64,
    /// Waiting for input counts too.
    pub idle: u64,
}

/// The ticks of these CPUs. One that is offline is not listed.
fn parse(stat: &[u8], cpus: &[i32]) -> Vec<Option<Ticks>> {
    let of_line = |line: &str| {
        let mut words = line.strip_prefix("cpu")?.split(' ');
        let at = cpus.binary_search(&words.next()?.parse().ok()?).ok()?;
        // The instances' time, which follows, is part of the user's.
        let numbers: Vec<u64> = words
            .take(8)
            .map(|word| word.parse().ok())
            .collect::<Option<_>>()?;
        let idle = numbers.get(3)?.checked_add(*numbers.get(4)?)?;
        let busy = numbers.into_iter().fold(0, u64::saturating_add) - idle;
        Some((at, Ticks { busy, idle }))
    };
    let mut all = vec![None; cpus.len()];
    for (at, ticks) in String::from_utf8_lossy(stat).lines().filter_map(of_line) {
        all[at] = Some(ticks);
    }
    all
}

/// As `/proc/stat` has them now.
pub(crate) fn read_ticks(stat: &File, cpus: &[i32]) -> Option<Vec<Option<Ticks>>> {
    let mut text = vec![0; MAX_LINE * (cpus.len() + 1)];
    let len = stat.read_at(&mut text, 0).ok()?;
    Some(parse(&text[..len], cpus))
}

/// One CPU's busy nanoseconds in a lap of `elapsed`. Idle time is exact and busy time only sampled,
/// so the first is used, unless the CPU may have been offline, which is neither.
fn busy_between(start: Ticks, end: Ticks, elapsed: u64, was_away: bool) -> u64 {
    let [busy, idle] = [(start.busy, end.busy), (start.idle, end.idle)]
        .map(|(start, end)| end.saturating_sub(start).saturating_mul(TICK));
    match was_away {
        true => busy.min(elapsed),
        false => elapsed.saturating_sub(idle),
    }
}

impl BusyTime {
    pub fn start(cpus: Vec<i32>) -> Option<Self> {
        let stat = File::open("/proc/stat").ok()?;
        let start = (time::now(), read_ticks(&stat, &cpus)?);
        Some(Self { stat, cpus, start })
    }

    /// The nanoseconds since the start or the last lap, and by how many they may be too high.
    ///
    /// A CPU that is offline at either end is left out. `has_returns` says that some CPU has come
    /// online meanwhile.
    pub fn lap(&mut self, has_returns: bool) -> Option<(u64, u64)> {
        let end = (time::now(), read_ticks(&self.stat, &self.cpus)?);
        let (began, start) = std::mem::replace(&mut self.start, end);
        let elapsed = self.start.0 - began;
        let (mut busy, mut cpus) = (0, 0);
        for (start, end) in start
            .iter()
            .zip(&self.start.1)
            .filter_map(|(a, b)| a.zip(*b))
        {
            busy += busy_between(start, end, elapsed, has_returns);
            cpus += 1;
        }
        (cpus > 0).then(|| (busy, cpus * (elapsed / WAKING_PART + 2 * TICK)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_is_that_of_our_cpus_that_are_online() {
        let stat = b"cpu  9 9 9 900 90 9\ncpu0 1 2 3 400 50 6\ncpu2 1 2 3 7000 8 6\nintr 2 5";
        let [first, second] = [(12, 450), (12, 7008)].map(|(busy, idle)| Ticks { busy, idle });
        assert_eq!(parse(stat, &[0, 2]), [Some(first), Some(second)]);
        assert_eq!(parse(stat, &[2]), [Some(second)]);
        assert_eq!(parse(stat, &[0, 1]), [Some(first), None]);
    }
}

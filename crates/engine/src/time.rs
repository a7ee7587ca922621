//! Times in nanoseconds of `CLOCK_MONOTONIC`, as records and frames have them.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use unspool_capture::Stamp;

pub(crate) const SECOND: u64 = 1_000_000_000;

fn read(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

pub(crate) fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC)
}

/// The nanoseconds from 1970 to a monotonic time that is not long ago.
pub(crate) fn unix_time(time: u64) -> u64 {
    read(ClockId::CLOCK_REALTIME).saturating_sub(now().saturating_sub(time))
}

/// The monotonic time of a file's timestamp. It is 0 before boot, and `None` in the future.
pub(crate) fn from_wall_time(nanoseconds: i128) -> Option<u64> {
    let age = i128::from(read(ClockId::CLOCK_REALTIME)) - nanoseconds;
    (age >= 0).then(|| (i128::from(now()) - age).max(0) as u64)
}

/// A stamp for a frame about a process.
pub(crate) fn stamp(time: u64, pid: i32) -> Stamp {
    Stamp {
        time: time as i64,
        cpu: -1,
        pid,
    }
}

/// Measures a wait. Time in which this process was stopped hardly counts, since whatever it
/// waits for may have been stopped with it.
pub(crate) struct Stopwatch {
    last: u64,
    waited: u64,
}

impl Stopwatch {
    /// No single sleep of a wait is nearly this long.
    const LONGEST_STEP: u64 = SECOND / 2;

    pub fn start() -> Self {
        Self {
            last: now(),
            waited: 0,
        }
    }

    /// Call it after each sleep.
    pub fn waited(&mut self) -> u64 {
        let before = std::mem::replace(&mut self.last, now());
        self.waited += (self.last - before).min(Self::LONGEST_STEP);
        self.waited
    }
}

//! Relates a capture's times to this machine's files.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

use crate::{CaptureIndex, FileSource, Wish, files};

/// A header gives the wall time in whole seconds, rounded down.
pub const WALL_TIME_ERROR: Duration = Duration::from_millis(1100);

impl CaptureIndex<'_> {
    /// The wall time at a time of the capture. It is up to [`WALL_TIME_ERROR`] early.
    pub(crate) fn wall_time(&self, time: i64) -> Option<SystemTime> {
        let start = self.header.system_time()?;
        let since = time.checked_sub(self.header.start_time)?;
        let distance = Duration::from_nanos(since.unsigned_abs());
        match since {
            ..0 => start.checked_sub(distance),
            _ => start.checked_add(distance),
        }
    }

    /// Whether the kernel that runs now made the capture, so that its addresses and pids hold.
    pub(crate) fn is_from_this_boot(&self, files: &dyn FileSource) -> bool {
        let description = self.account.description.as_ref();
        if let Some(id) = description.and_then(|it| it.boot_id.as_ref()) {
            return files::read(files, &Wish::BootId).trim_ascii() == id.as_bytes();
        }
        // Failing that, the two monotonic clocks must have started at the same moment.
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from);
        let by_capture = self.wall_time(now.as_nanos() as i64);
        let error = by_capture.and_then(|it| it.elapsed().ok());
        error.is_some_and(|it| it < 2 * WALL_TIME_ERROR)
    }
}

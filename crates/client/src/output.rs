//! Appending to a capture file.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::Error;

#[derive(Debug)]
pub(crate) struct CaptureFile {
    path: PathBuf,
    file: File,
    written: u64,
    has_failed: bool,
}

impl CaptureFile {
    /// Takes an empty file, a pipe or a device.
    pub fn new((path, file): (PathBuf, File)) -> Self {
        Self {
            path,
            file,
            written: 0,
            has_failed: false,
        }
    }

    /// Adds whole frames: all of them, or none.
    pub fn append(&mut self, frames: &[u8]) -> Result<(), Error> {
        if self.has_failed {
            return Ok(());
        }
        if let Err(cause) = self.file.write_all(frames) {
            self.has_failed = true;
            // The reader copes with half a frame too.
            let _ = self.file.set_len(self.written);
            return Err(Error::writing(&self.path)(cause));
        }
        self.written += frames.len() as u64;
        Ok(())
    }

    /// Fills in the header's end time, whose lack marks a capture that could not be written.
    pub fn finish(mut self) -> Result<(), Error> {
        let is_regular = self.file.metadata().is_ok_and(|it| it.is_file());
        if !is_regular || self.written == 0 || self.has_failed {
            return Ok(());
        }
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from);
        let now = now.unwrap_or_default().as_nanos() as i64;
        unspool_capture::set_end_time(&mut self.file, now).map_err(Error::writing(&self.path))
    }
}

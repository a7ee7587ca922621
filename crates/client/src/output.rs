//! Appending to a capture file, which is compressed if its name asks for that.

use std::fs::File;
use std::io::{Cursor, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use unspool_capture::{Codec, Compressor, HEADER_LEN, set_end_time};

use crate::Error;

#[derive(Debug)]
pub(crate) struct CaptureFile {
    path: PathBuf,
    file: File,
    compressor: Option<Compressor>,
    header: Option<[u8; HEADER_LEN]>,
    written: u64,
    has_failed: bool,
}

impl CaptureFile {
    /// Takes an empty file, a pipe or a device.
    pub fn new((path, file): (PathBuf, File)) -> Self {
        Self {
            compressor: Codec::for_path(&path).map(Compressor::new),
            path,
            file,
            header: None,
            written: 0,
            has_failed: false,
        }
    }

    /// Writes all of these, or none.
    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if self.has_failed {
            return Ok(());
        }
        if let Err(cause) = self.file.write_all(bytes) {
            self.has_failed = true;
            // The reader copes with half a frame too.
            let _ = self.file.set_len(self.written);
            return Err(Error::writing(&self.path)(cause));
        }
        self.written += bytes.len() as u64;
        Ok(())
    }

    fn as_stored(&self, header: &[u8; HEADER_LEN]) -> Vec<u8> {
        let codec = self.compressor.as_ref().map(|it| it.codec);
        codec.map_or(header.into(), |it| it.header_member(header))
    }

    pub fn begin(&mut self, header: &[u8]) -> Result<(), Error> {
        let header = header.try_into().map_err(Error::writing(&self.path))?;
        self.header = Some(header);
        self.write(&self.as_stored(&header))
    }

    /// Adds whole frames. None is held back, so a kill loses no more than of a plain file.
    pub fn append(&mut self, frames: &[u8], is_last: bool) -> Result<(), Error> {
        let packed = self.compressor.as_mut().map(|it| it.pack(frames, is_last));
        let packed = packed.transpose().map_err(Error::writing(&self.path))?;
        self.write(packed.as_deref().unwrap_or(frames))
    }

    /// Fills in the header's end time, whose lack marks a capture that could not be written.
    pub fn finish(self) -> Result<(), Error> {
        let is_regular = self.file.metadata().is_ok_and(|it| it.is_file());
        let Some(mut header) = self.header.filter(|_| is_regular && !self.has_failed) else {
            return Ok(());
        };
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from);
        let now = now.unwrap_or_default().as_nanos() as i64;
        set_end_time(&mut Cursor::new(&mut header[..]), now).map_err(Error::writing(&self.path))?;
        let written = self.file.write_all_at(&self.as_stored(&header), 0);
        written.map_err(Error::writing(&self.path))
    }
}

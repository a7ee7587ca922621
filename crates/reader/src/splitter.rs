//! From the stream of a recording in intervals to a capture of each.

use std::io::{self, Read};
use std::time::SystemTime;

use unspool_capture::{Description, StreamReader, Totals, Writer, metadata_id, set_end_time};

use crate::series::MAX_INTERVAL;

/// It holds the interval that has begun.
#[derive(Default)]
pub struct Splitter {
    stream: StreamReader,
    capture: Vec<u8>,
    usual_size: usize,
    /// The totals of the last interval, unless another has begun.
    pub totals: Option<Totals>,
}

impl Splitter {
    /// Reads once, and gives each interval that is now whole to `take`. Says whether more may follow.
    pub fn read(
        &mut self,
        mut socket: impl Read,
        mut take: impl FnMut(Vec<u8>) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        let goes_on = self.stream.read_from(&mut socket)? > 0;
        while let Some(frame) = self.stream.next_frame()? {
            if let Some(description) = Description::from_frame(&frame) {
                (self.capture, self.totals) = (Vec::with_capacity(self.usual_size), None);
                Writer::since(
                    &mut self.capture,
                    frame.stamp.time,
                    description.began().unwrap_or(SystemTime::UNIX_EPOCH),
                )?;
            }
            anyhow::ensure!(
                self.capture.len() < MAX_INTERVAL,
                "an interval is over 1 GiB: lower --interval or -F"
            );
            self.capture.extend_from_slice(frame.raw);
            if let Some(text) = frame.metadata(metadata_id::TOTALS) {
                set_end_time(
                    &mut io::Cursor::new(&mut self.capture[..]),
                    frame.stamp.time,
                )?;
                (self.usual_size, self.totals) =
                    (self.capture.len() / 4 * 5, Some(Totals::parse(text)));
                take(std::mem::take(&mut self.capture))?;
            }
        }
        Ok(goes_on)
    }
}

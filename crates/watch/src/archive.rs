//! The reader's side of the folder. A file takes several intervals in one zstd frame, in which each has
//! the names and stacks of those before it to refer to. That spares a fifth of the bytes.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use anyhow::Context;
use unspool_capture::{Capture, Codec, Compressor};
use unspool_reader::{FileBroker, News};

use crate::rebase::Slots;

/// Whole files are removed, so one has at most this part of the time and of the bytes that are kept.
const PART: u32 = 12;
const MAX_INTERVALS: u128 = 30;
/// A file is ended once it holds so many plain bytes, since it is read into memory.
const MAX_PLAIN: usize = 6 << 20;

/// It takes half as long again as the usual one, and spares a twentieth.
const LEVEL: u8 = 5;

/// The file that is being added to.
struct OpenFile {
    compressor: Compressor,
    slots: Slots,
    intervals: u128,
    plain: usize,
    size: u64,
}

/// What writes intervals to the folder.
pub struct Archive {
    most_intervals: u128,
    largest: u64,
    open: Option<OpenFile>,
}

/// Gives the folder's size afterwards.
fn write(file_broker: &FileBroker, bytes: &[u8], continues: bool) -> anyhow::Result<u64> {
    let wish = News::WantsDraft(bytes.len() as u64, continues);
    let (refusal, mut files) = file_broker.ask::<Option<String>>(wish)?;
    let draft = files.pop().context(refusal.unwrap_or_default())?;
    let written = File::from(draft).write_all(bytes);
    let (failure, size): (Option<String>, u64) = file_broker.ask(News::Drafted(written.is_ok()))?.0;
    written?;
    failure.map_or(Ok(size), |cause| Err(anyhow::Error::msg(cause)))
}

impl Archive {
    /// One for a folder with these limits.
    pub fn new(interval: Duration, max_age: Duration, max_size: u64) -> Self {
        Self {
            most_intervals: ((max_age / PART).as_nanos() / interval.as_nanos().max(1))
                .min(MAX_INTERVALS),
            largest: max_size / u64::from(PART),
            open: None,
        }
    }

    /// Keeps an interval, and gives the folder's size afterwards.
    pub(crate) fn keep(
        &mut self,
        file_broker: &FileBroker,
        header: &[u8],
        capture: &Capture,
    ) -> anyhow::Result<u64> {
        // The open file may have been removed.
        let added = (self.open.take()).map(|it| self.add(file_broker, it, &[], capture));
        added.and_then(Result::ok).map(Ok).unwrap_or_else(|| {
            let new = OpenFile {
                compressor: Compressor::new(Codec::Zstd).at_level(LEVEL),
                slots: Slots::default(),
                intervals: 0,
                plain: 0,
                size: 0,
            };
            self.add(file_broker, new, header, capture)
        })
    }

    fn add(
        &mut self,
        file_broker: &FileBroker,
        mut file: OpenFile,
        header: &[u8],
        capture: &Capture,
    ) -> anyhow::Result<u64> {
        let bytes = [header, &file.slots.rebase(capture)?].concat();
        (file.intervals, file.plain) = (file.intervals + 1, file.plain + bytes.len());
        let is_last = file.intervals >= self.most_intervals
            || file.plain >= MAX_PLAIN
            || file.size >= self.largest;
        let packed = file.compressor.pack(&bytes, is_last)?;
        let size = write(file_broker, &packed, file.intervals > 1)?;
        file.size += packed.len() as u64;
        self.open = (!is_last).then_some(file);
        Ok(size)
    }

    /// Ends the open file's frame. Its intervals can be read without that too.
    pub(crate) fn close(&mut self, file_broker: &FileBroker) {
        if let Some(Ok(end)) = self.open.take().map(|mut it| it.compressor.pack(&[], true)) {
            let _ = write(file_broker, &end, true);
        }
    }
}

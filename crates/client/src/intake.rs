//! Reading a capture as it arrives, counting it and saving it. It needs no privilege.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use unspool_capture::{
    Body, CommandEnd, Frame, Map, Stamp, StreamReader, Subject, Writer, metadata_id,
};

use crate::family::Descendants;
use crate::output::CaptureFile;
use crate::{Error, Statistics};

/// The side of a recording that parses.
#[derive(Debug, Default)]
pub struct Intake {
    reader: StreamReader,
    output: Option<CaptureFile>,
    statistics: Statistics,
    family: Descendants,
    /// The frames that are about to be saved.
    batch: Vec<u8>,
    /// The command's pid, until the capture has been told of it.
    command: Option<u32>,
    /// Whether a stack has touched memory that a JIT may have filled.
    #[doc(hidden)]
    pub has_generated_code: bool,
}

impl Intake {
    /// The `output` is an empty file, with its name.
    pub fn new(output: Option<(PathBuf, File)>, command: Option<u32>) -> Self {
        Self {
            output: output.map(CaptureFile::new),
            family: Descendants::of(command),
            command,
            ..Self::default()
        }
    }

    /// What has arrived so far.
    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    /// Says how long the recording has lasted, in case the capture does not.
    pub fn set_elapsed(&mut self, elapsed: Duration) {
        self.statistics.elapsed = elapsed;
    }

    /// Takes what has arrived, and says whether more may follow.
    pub fn receive(
        &mut self,
        mut socket: impl Read,
        mut on_frame: Option<&mut dyn FnMut(Frame<'_>)>,
    ) -> Result<bool, Error> {
        let had_header = matches!(self.reader.header(), Ok(Some(_)));
        match self.reader.read_from(&mut socket) {
            Ok(0) => return Ok(false),
            Ok(_) => {}
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(Error::cut_short(cause)),
        }
        let header = self.reader.header().map_err(Error::cut_short)?;
        if let (false, Some((_, raw)), Some(output)) = (had_header, header, &mut self.output) {
            output.begin(raw)?;
        }
        let batch = &mut self.batch;
        batch.clear();
        let mut counted = self.statistics.clone();
        loop {
            if on_frame.is_none() && counted.account.preloaded() == Some(Subject::Calls) {
                let (frames, entries) = self.reader.take_calls();
                batch.extend_from_slice(frames);
                counted.account.add_calls(entries);
            }
            let Some(frame) = self.reader.next_frame().map_err(Error::cut_short)? else {
                break;
            };
            batch.extend_from_slice(frame.raw);
            if let Some(pid) = self.command.take() {
                let mut stamp = frame.stamp;
                stamp.pid = pid as i32;
                let _ = Writer::appending(&mut *batch).metadata(stamp, metadata_id::COMMAND, "");
                counted.account.command = Some(stamp.pid);
            }
            counted.account.add(&frame);
            self.family.add(&frame);
            self.has_generated_code |=
                matches!(frame.body, Body::Map(it) if Map::may_be_generated(it.path));
            on_frame.iter_mut().for_each(|it| it(frame));
        }
        if let Some(output) = &mut self.output {
            output.append(batch, false)?;
        }
        self.statistics = counted;
        Ok(true)
    }

    /// The command and its descendants, as far as the capture has not told of their end.
    pub fn survivors(&self) -> Vec<i32> {
        self.family.eldest()
    }

    /// Adds how the command has ended, if there is one, and finishes the file.
    pub fn finish(&mut self, end: Option<CommandEnd>) -> Result<(), Error> {
        let (account, mut frame) = (&mut self.statistics.account, Writer::appending(Vec::new()));
        if let Some((pid, end)) = account.command.zip(end) {
            let mut stamp = Stamp::at(account.stopped.or(account.began).unwrap_or_default());
            stamp.pid = pid;
            let _ = frame.metadata(stamp, metadata_id::COMMAND_END, end.to_text());
            account.command_end = Some(end);
        }
        self.output.take().map_or(Ok(()), |mut output| {
            output.append(&frame.into_inner(), true)?;
            output.finish()
        })
    }

    /// Whether the capture says that it is complete, unless it has no closing account.
    pub fn verdict(&self) -> Option<Result<(), Error>> {
        let failure = self.statistics.totals()?.failure.as_ref();
        Some(failure.map_or(Ok(()), |cause| Err(Error::cut_short(cause))))
    }
}

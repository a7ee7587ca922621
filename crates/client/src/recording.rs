//! A running recording: the loop from the unwinder's socket to the file and the caller.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use unspool_capture::{Frame, StreamReader};

use crate::command::Running;
use crate::output::Output;
use crate::stream::{Source, Stream};
use crate::{Error, ErrorKind, Handle, Route, Statistics};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// After the stop, an unwinder that sends nothing for this many intervals (a minute) is given up.
/// Its broker kills a hung one much sooner, unless the broker is gone too.
const MAX_SILENT_INTERVALS: u32 = 240;

/// Something that happened during a recording.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A frame of the capture has arrived.
    Frame(Frame<'a>),
    /// Comes four times a second.
    Progress(&'a Statistics),
    /// The command has ended. The last frames follow.
    CommandEnded(ExitStatus),
}

/// A recording that has started. Call [`run`](Self::run) soon: unread samples are dropped.
///
/// Dropping it abandons the recording. As with [`Child`], the command runs on.
#[derive(Debug)]
pub struct Recording {
    stream: Stream,
    reader: StreamReader,
    output: Option<Output>,
    command: Option<Running>,
    /// The pidfds of the living processes whose end is the recording's.
    watched: Vec<Arc<OwnedFd>>,
    handle: Handle,
    began: Instant,
    duration: Option<Duration>,
    statistics: Statistics,
}

fn cut_short(cause: impl std::fmt::Display) -> Error {
    let message = format!("the recording was cut short: {cause}");
    Error::new(ErrorKind::CutShort, message)
}

impl Recording {
    pub(crate) fn new(
        stream: Stream,
        output: Option<Output>,
        command: Option<Running>,
        watched: Vec<Arc<OwnedFd>>,
        handle: Handle,
        duration: Option<Duration>,
    ) -> Self {
        let mut statistics = Statistics::default();
        statistics.was_refused_kernel = !stream.kernel_frames && !stream.is_kernel_declined;
        Self {
            stream,
            reader: StreamReader::new(),
            output,
            command,
            watched,
            handle,
            began: Instant::now(),
            duration,
            statistics,
        }
    }

    /// The route that was taken: [`Route::Local`] or [`Route::Daemon`].
    pub fn route(&self) -> Route {
        match self.stream.source {
            Source::Local(_) => Route::Local,
            Source::Daemon { .. } => Route::Daemon,
        }
    }

    /// Whether time in the kernel is sampled too.
    pub fn has_kernel_frames(&self) -> bool {
        self.stream.kernel_frames
    }

    /// The command's process, if there is a command: for its pid, its pipes and its exit status.
    pub fn child(&mut self) -> Option<&mut Child> {
        self.command.as_mut().map(|command| &mut command.child)
    }

    /// What has arrived so far.
    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    /// Reads the capture to its end, saves it if there is an output file, and reports each event.
    ///
    /// After an error the file and the [`statistics`](Self::statistics) hold what came before it.
    /// The command may outlive the recording: wait for it through [`child`](Self::child).
    pub fn run(&mut self, mut on_event: impl FnMut(Event<'_>)) -> Result<(), Error> {
        let read = self.read_to_end(&mut on_event);
        // After a failure of ours, this tells the unwinder that nobody is reading.
        let _ = self.stream.socket.shutdown(Shutdown::Both);
        let saved = (self.output.take()).map_or(Ok(()), |mut output| output.finish());
        read.and_then(|()| self.verdict()).and(saved)
    }

    fn read_to_end(&mut self, on_event: &mut impl FnMut(Event<'_>)) -> Result<(), Error> {
        let mut next_progress = self.began + PROGRESS_INTERVAL;
        let mut silent_intervals = 0;
        while silent_intervals < MAX_SILENT_INTERVALS {
            let time_left = self.keep_time();
            let until_progress = next_progress.saturating_duration_since(Instant::now());
            if self.wait(until_progress.min(time_left), on_event)? {
                silent_intervals = 0;
                if !self.receive(on_event)? {
                    return Ok(());
                }
            }
            if Instant::now() >= next_progress {
                next_progress = Instant::now() + PROGRESS_INTERVAL;
                silent_intervals += u32::from(self.handle.is_stopped());
                self.keep_time();
                on_event(Event::Progress(&self.statistics));
            }
        }
        Err(cut_short("the unwinder did not finish when asked to"))
    }

    /// Advances the clock until the stop, stops when the time is up, and says how long is left.
    fn keep_time(&mut self) -> Duration {
        if self.handle.is_stopped() || self.statistics.totals().is_some() {
            return Duration::MAX;
        }
        self.statistics.elapsed = self.began.elapsed();
        let duration = self.duration.unwrap_or(Duration::MAX);
        let left = duration.saturating_sub(self.statistics.elapsed);
        if left.is_zero() {
            self.handle.stop();
        }
        left
    }

    /// Waits for data or for the end of a watched process, and says whether there is data.
    fn wait(
        &mut self,
        timeout: Duration,
        on_event: &mut impl FnMut(Event<'_>),
    ) -> Result<bool, Error> {
        let pidfds = self.watched.iter().map(|pidfd| pidfd.as_fd());
        let mut waiting: Vec<_> = std::iter::once(self.stream.socket.as_fd())
            .chain(pidfds)
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        // `poll` counts whole milliseconds, and would spin through the last fraction.
        let timeout = PollTimeout::try_from(timeout + Duration::from_millis(1));
        match poll(&mut waiting, timeout.unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(cause) => return Err(cut_short(cause)),
        }
        let ready: Vec<_> = waiting.iter().map(|fd| fd.any() != Some(false)).collect();
        let mut ended = ready[1..].iter();
        self.watched.retain(|_| ended.next() != Some(&true));
        if self.watched.is_empty() && ready.len() > 1 {
            self.keep_time();
            self.handle.stop();
            if let Some(Ok(status)) = self.child().map(Child::wait) {
                on_event(Event::CommandEnded(status));
            }
        }
        Ok(ready[0])
    }

    /// Takes what has arrived, and says whether more may follow.
    fn receive(&mut self, on_event: &mut impl FnMut(Event<'_>)) -> Result<bool, Error> {
        let had_header = matches!(self.reader.header(), Ok(Some(_)));
        match self.reader.read_from(&mut &*self.stream.socket) {
            Ok(0) => return Ok(false),
            Ok(_) => {}
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cut_short(cause)),
        }
        let header = self.reader.header().map_err(cut_short)?;
        if let (false, Some((_, raw)), Some(output)) = (had_header, header, &mut self.output) {
            output.append(raw)?;
        }
        let mut batch = Vec::with_capacity(self.reader.pending());
        let mut counted = self.statistics.clone();
        while let Some(frame) = self.reader.next_frame().map_err(cut_short)? {
            batch.extend_from_slice(frame.raw);
            counted.add(&frame);
            on_event(Event::Frame(frame));
        }
        if let Some(output) = &mut self.output {
            output.append(&batch)?;
        }
        self.statistics = counted;
        Ok(true)
    }

    /// Whether a stream that has ended is complete.
    fn verdict(&mut self) -> Result<(), Error> {
        let from_broker = match &mut self.stream.source {
            Source::Local(broker) => broker.failure(),
            Source::Daemon { .. } => None,
        };
        match (self.statistics.totals(), from_broker) {
            (Some(totals), _) => totals
                .failure
                .as_ref()
                .map_or(Ok(()), |cause| Err(cut_short(cause))),
            (None, Some(cause)) => Err(cut_short(cause)),
            (None, None) => Err(cut_short(
                "the unwinder was killed, or hung; the daemon's log has more (journalctl -u unspoold)",
            )),
        }
    }
}

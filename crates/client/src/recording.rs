//! A running recording: the loop from the unwinder's socket to the file and the caller.

use std::fs::File;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use unspool_capture::{CommandEnd, Fate, Frame};

use crate::command::RunningCommand;
use crate::draft::Draft;
use crate::stream::{Inflow, Provider};
use crate::{Error, Handle, Intake, Route, Statistics, Terminated};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// After the stop, an unwinder that sends nothing for this long is given up. Its broker kills a
/// hung one much sooner, unless the broker is gone too.
const MAX_SILENCE: Duration = Duration::from_secs(60);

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

/// How long a recording starts paused, and how long it lasts after that.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Schedule {
    pub delay: Option<Duration>,
    pub duration: Option<Duration>,
}

/// A recording that has started. Call [`run`](Self::run) soon: unread samples are dropped.
///
/// Dropping it abandons the recording. As with [`Child`], the command runs on.
#[derive(Debug)]
pub struct Recording {
    stream: Inflow,
    intake: Intake,
    draft: Option<Draft>,
    command: Option<RunningCommand>,
    /// That of a command whose end was the recording's.
    command_status: Option<ExitStatus>,
    /// The pidfds of the living processes whose end is the recording's.
    watched: Vec<Arc<OwnedFd>>,
    handle: Handle,
    began: Instant,
    /// Until it has come.
    resume_at: Option<Duration>,
    stop_at: Duration,
    progress_interval: Duration,
}

impl Recording {
    pub(crate) fn new(
        stream: Inflow,
        output: Option<(Draft, File)>,
        command: Option<RunningCommand>,
        watched: Vec<Arc<OwnedFd>>,
        handle: Handle,
        Schedule { delay, duration }: Schedule,
    ) -> Self {
        let (draft, file) = output.unzip();
        let output = draft.as_ref().map(|it| it.path.clone()).zip(file);
        Self {
            intake: Intake::new(output, command.as_ref().map(|it| it.child.id())),
            draft,
            stream,
            command,
            command_status: None,
            watched,
            handle,
            began: Instant::now(),
            resume_at: delay,
            stop_at: duration
                .unwrap_or(Duration::MAX)
                .saturating_add(delay.unwrap_or_default()),
            progress_interval: PROGRESS_INTERVAL,
        }
    }

    /// Spares a recording that nobody follows the wakings for [`Event::Progress`].
    #[doc(hidden)]
    pub fn slow_progress(&mut self) {
        self.progress_interval = MAX_SILENCE / 6;
    }

    /// The route that was taken: [`Route::Local`] or [`Route::Daemon`].
    pub fn route(&self) -> Route {
        match self.stream.backend {
            Provider::Local(_) => Route::Local,
            Provider::Daemon { .. } => Route::Daemon,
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
        self.intake.statistics()
    }

    /// Reads the capture to its end, saves it if there is an output file, and reports each event.
    ///
    /// After an error the file and the [`statistics`](Self::statistics) hold what came before it.
    /// The command may outlive the recording: wait for it through [`child`](Self::child).
    pub fn run(&mut self, mut on_event: impl FnMut(Event<'_>)) -> Result<(), Error> {
        let (socket, mut draft) = (Arc::clone(&self.stream.socket), self.draft.take());
        // With its name, a new file outlasts a kill of this program.
        let new = draft.as_mut().filter(|it| !it.would_replace());
        new.map_or(Ok(()), |it| it.commit(false))?;
        let read = self.watch(socket.as_fd(), &mut on_event, |intake, on_event| {
            intake.receive(&*socket, Some(&mut |frame| on_event(Event::Frame(frame))))
        });
        let end = self.command_end(&self.intake.survivors());
        let saved = self.intake.finish(end);
        read?;
        self.conclude(self.intake.verdict()).and(saved)?;
        draft.map_or(Ok(()), |mut it| it.commit(false))
    }

    /// What has become of the command, given [`Intake::survivors`].
    #[doc(hidden)]
    pub fn command_end(&mut self, survivors: &[i32]) -> Option<CommandEnd> {
        let command = self.command.as_mut()?;
        // The unwinder may have seen the end first.
        let unseen = (!self.handle.is_stopped()).then(|| command.child.try_wait().ok()?);
        let Some(status) = self.command_status.or(unseen.flatten()) else {
            return Some(CommandEnd::new(Fate::Running, []));
        };
        let fate = status.signal().map(Fate::Killed);
        let fate = fate.or(status.code().map(Fate::Exited))?;
        let left = command.origin.running(survivors);
        Some(CommandEnd::new(fate, left))
    }

    /// Sends SIGTERM to the command and all its descendants, given [`Intake::survivors`].
    #[doc(hidden)]
    pub fn terminate_command(&self, survivors: &[i32]) -> Option<Terminated> {
        Some(self.command.as_ref()?.origin.terminate(survivors))
    }

    /// The capture's socket, for an [`Intake`] elsewhere.
    #[doc(hidden)]
    pub fn socket(&self) -> BorrowedFd<'_> {
        self.stream.socket.as_fd()
    }

    /// Keeps the time and watches the processes, and calls `receive` whenever `source` is readable,
    /// until that says that no more follows.
    #[doc(hidden)]
    pub fn watch<E: From<Error>, F: FnMut(Event<'_>)>(
        &mut self,
        source: BorrowedFd<'_>,
        on_event: &mut F,
        mut receive: impl FnMut(&mut Intake, &mut F) -> Result<bool, E>,
    ) -> Result<(), E> {
        let mut next_progress = self.began + self.progress_interval;
        let mut silence = Duration::ZERO;
        let mut read_to_end = || {
            while silence < MAX_SILENCE {
                let time_left = self.keep_time();
                let until_progress = next_progress.saturating_duration_since(Instant::now());
                if self.wait(source, until_progress.min(time_left), on_event)? {
                    silence = Duration::ZERO;
                    if !receive(&mut self.intake, on_event)? {
                        return Ok(());
                    }
                }
                if Instant::now() >= next_progress {
                    next_progress = Instant::now() + self.progress_interval;
                    silence += self.progress_interval * u32::from(self.handle.is_stopped());
                    self.keep_time();
                    on_event(Event::Progress(self.statistics()));
                }
            }
            Err(Error::cut_short("the unwinder did not finish when asked to").into())
        };
        let read = read_to_end();
        // After a failure of ours, this tells the unwinder that nobody is reading.
        let _ = self.stream.socket.shutdown(Shutdown::Both);
        read
    }

    /// Advances the clock until the stop, does what is due, and says how long it is until the next thing.
    fn keep_time(&mut self) -> Duration {
        if self.handle.is_stopped() || self.statistics().totals().is_some() {
            return Duration::MAX;
        }
        let elapsed = self.began.elapsed();
        self.intake.set_elapsed(elapsed);
        if self.resume_at.take_if(|it| *it <= elapsed).is_some() {
            // This fails only if the unwinder has ended, which the stream tells.
            let _ = self.handle.resume();
        }
        if elapsed >= self.stop_at {
            self.handle.stop();
        }
        self.resume_at
            .unwrap_or(self.stop_at)
            .saturating_sub(elapsed)
    }

    /// Waits for data or for the end of a watched process, and says whether there is data.
    fn wait(
        &mut self,
        source: BorrowedFd<'_>,
        timeout: Duration,
        on_event: &mut impl FnMut(Event<'_>),
    ) -> Result<bool, Error> {
        let pidfds = self.watched.iter().map(|pidfd| pidfd.as_fd());
        let mut waiting: Vec<_> = std::iter::once(source)
            .chain(pidfds)
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        // `poll` counts whole milliseconds, and would spin through the last fraction.
        let timeout = PollTimeout::try_from(timeout + Duration::from_millis(1));
        match poll(&mut waiting, timeout.unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(cause) => return Err(Error::cut_short(cause)),
        }
        let ready: Vec<_> = waiting.iter().map(|fd| fd.any() != Some(false)).collect();
        let mut ended = ready[1..].iter();
        self.watched.retain(|_| ended.next() != Some(&true));
        if self.watched.is_empty() && ready.len() > 1 {
            let was_recording = !self.handle.is_stopped();
            self.keep_time();
            self.handle.stop();
            if let Some(Ok(status)) = self.child().map(Child::wait) {
                self.command_status = was_recording.then_some(status);
                on_event(Event::CommandEnded(status));
            }
        }
        Ok(ready[0])
    }

    /// Waits for the unwinder of a stream that has ended. Without the capture's own verdict, says
    /// why it has none.
    #[doc(hidden)]
    pub fn conclude<E: From<Error>>(&mut self, verdict: Option<Result<(), E>>) -> Result<(), E> {
        let from_broker = match &mut self.stream.backend {
            Provider::Local(broker) => broker.failure(),
            Provider::Daemon { .. } => None,
        };
        let unknown =
            "the unwinder was killed, or hung; the daemon's log has more (journalctl -u unspoold)";
        verdict.unwrap_or_else(|| {
            Err(Error::cut_short(from_broker.as_deref().unwrap_or(unknown)).into())
        })
    }
}

//! `unspool record`.

mod arguments;
mod destination;
mod json;
mod status_line;
mod summary;

use std::io::IsTerminal;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use anyhow::Context;
use nix::sys::signal::Signal;
use unspool_client::{Event, Handle, Recording};

pub use self::arguments::Record;
use self::destination::Destination;
use self::json::Json;
use self::status_line::StatusLine;
use self::summary::Summary;
use crate::signals::{Ignored, Relay};
use crate::{exit, terminal};

/// How the command ended.
#[derive(Clone, Copy)]
struct CommandEnd {
    status: ExitStatus,
    /// The time was up, so it was sent SIGTERM.
    was_ended_by_us: bool,
}

impl CommandEnd {
    fn crash(self) -> Option<Signal> {
        use Signal::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        let signal = Signal::try_from(self.status.signal()?).ok()?;
        matches!(
            signal,
            SIGABRT | SIGBUS | SIGFPE | SIGILL | SIGSEGV | SIGSYS | SIGTRAP
        )
        .then_some(signal)
    }
}

impl Record {
    pub fn run(self) -> ExitCode {
        let mut json = Json::default();
        let recorded = json.open(self.json).and_then(|()| self.record(&mut json));
        ExitCode::from(recorded.unwrap_or_else(|error| {
            let code = exit::code_of_failure(&error);
            json.failed_to_start(&error, code);
            if !json.is_on_stderr() {
                terminal::error(format_args!("{error:#}"));
            }
            code
        }))
    }

    /// Returns the exit code, or the error if the recording did not start.
    fn record(&self, json: &mut Json) -> anyhow::Result<u8> {
        let destination = Destination::new(&self.output)?;
        let ignored = Ignored::at_start();
        let recorder = (self.recorder(&ignored).output(destination.capture()))
            .terminal_prompt(std::io::stdin().is_terminal() || std::io::stderr().is_terminal());
        let handle = recorder.handle();
        let speaks = !self.quiet && !json.is_on_stderr();
        let status_line = StatusLine::new(speaks, self.has_command());
        let suspending = status_line.clone();
        let relay = Relay::start(handle.clone(), ignored, move |suspend| {
            suspending.while_hidden(suspend);
        });
        let relay = relay.context("cannot handle signals")?;

        let mut recording = recorder.start()?;
        json.started(&mut recording, &self.output);
        if speaks && !self.has_command() {
            terminal::say(self.announcement());
        }
        let recorded = recording.run(|event| {
            if let Event::Progress(so_far) = event {
                status_line.show(so_far);
                json.progress(so_far);
            }
        });
        status_line.while_hidden(&|| {});
        let mut failure = recorded.err().map(anyhow::Error::from);
        let warn_of = failure.as_ref().filter(|_| !json.is_on_stderr());
        let command_end = await_command(&mut recording, &handle, failure.is_none(), warn_of);
        destination.add_jit_names();
        relay.capture_is_safe();

        let statistics = recording.statistics();
        let hottest = match speaks {
            true => destination.hottest_functions(),
            false => Vec::new(),
        };
        let saved = destination.finish();
        if speaks {
            let output = &self.output;
            Summary { output, statistics }.print(&hottest, saved.is_ok());
            if let Some(signal) = command_end.and_then(CommandEnd::crash) {
                terminal::warning(format_args!("the command crashed with {signal}"));
            }
        }
        failure = failure.or(saved.err());
        let code = match (&failure, command_end) {
            (Some(error), _) => exit::code_of_failure(error),
            (_, Some(end)) if !end.was_ended_by_us => exit::code_of_command(end.status),
            _ => 0,
        };
        let status = command_end.map(|end| end.status);
        json.finished(statistics, status, failure.as_ref(), code);
        match failure {
            Some(_) if json.is_on_stderr() => {}
            Some(error) => terminal::error(format_args!("{error:#}")),
            None => relay.follow_ctrl_c(status.and_then(|status| status.signal())),
        }
        Ok(code)
    }
}

/// Waits for a command. One that outlives its `--duration` is ended; one that outlives a failed
/// recording is left to finish its work.
fn await_command(
    recording: &mut Recording,
    handle: &Handle,
    recording_succeeded: bool,
    failure_to_tell: Option<&anyhow::Error>,
) -> Option<CommandEnd> {
    let child = recording.child()?;
    let is_running = matches!(child.try_wait(), Ok(None));
    if let (true, Some(failure)) = (is_running, failure_to_tell) {
        terminal::warning(format_args!("{failure:#}\nthe command runs on, unrecorded"));
    }
    let was_ended_by_us =
        is_running && recording_succeeded && handle.signal_command(Signal::SIGTERM as i32).is_ok();
    Some(CommandEnd {
        status: child.wait().ok()?,
        was_ended_by_us,
    })
}

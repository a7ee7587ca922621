//! `unspool record`.

mod arguments;
mod destination;
mod ending;
mod json;
mod status_line;
mod summary;

use std::io::IsTerminal;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use unspool_client::Statistics;
use unspool_reader::brief;

pub use self::arguments::RecordArgs;
use self::destination::{Destination, RunResult};
use self::ending::await_command;
use self::json::{Conclusion, Json};
use self::status_line::StatusLine;
pub use self::summary::give_account;
use crate::receiver::Receiver;
use crate::signals::{Ignored, Relay};
use crate::{exit, terminal};

impl RecordArgs {
    pub fn run(self) -> ExitCode {
        let mut json = Json::default();
        let recorded = json
            .open(self.json)
            .and_then(|()| self.check())
            .and_then(|()| self.record(&mut json));
        ExitCode::from(recorded.unwrap_or_else(|error| {
            let code = exit::code_of_failure(&error);
            let outcome = Conclusion {
                failure: Some(brief(&error)),
                exit_code: code,
                ..Conclusion::default()
            };
            json.finished(&Statistics::default(), &outcome);
            if !json.is_on_stderr() {
                terminal::error(format_args!("{error:#}"));
            }
            code
        }))
    }

    /// Returns the exit code, or the error if the recording did not start.
    fn record(&self, json: &mut Json) -> anyhow::Result<u8> {
        let mut destination = Destination::new(&self.output, self.force)?;
        let ignored = Ignored::at_start();
        let recorder = self
            .recorder(&ignored)
            .destined_for(&destination.capture.path)
            .terminal_prompt(std::io::stdin().is_terminal() || std::io::stderr().is_terminal());
        let speaks = !self.quiet && !json.is_on_stderr();
        let status_line = StatusLine::new(speaks, self.has_command());
        let suspending = status_line.clone();
        let relay = Relay::start(recorder.handle(), ignored, move |suspend| {
            suspending.while_hidden(suspend);
        })?;

        let mut receiver = Receiver::start()?;
        let mut recording = recorder.start()?;
        relay.wake_after(self.length());
        json.started(&mut recording, &self.output);
        if speaks && !self.has_command() {
            terminal::say(self.announcement());
        }
        let is_followed = status_line.is_wanted || self.json.is_some();
        let show = is_followed.then_some(|so_far| {
            status_line.show(so_far);
            json.progress(so_far);
        });
        let recorded = receiver.run(&mut recording, &mut destination.capture, show);
        status_line.while_hidden(&|| {});
        let failure = recorded.as_ref().err();
        let warn = |line: &str| {
            if !json.is_on_stderr() {
                terminal::warning(line);
            }
        };
        let command_end = await_command(&mut recording, &receiver.survivors, failure, warn);
        let has_account = receiver.complete(&recording, &[], false, warn);
        relay.capture_is_safe();

        let run = RunResult {
            has_samples: receiver.samples > 0,
            is_whole: failure.is_none(),
            has_command_failed: command_end
                .is_some_and(|it| !it.was_ended_by_us && !it.status.success()),
        };
        let flags = [(self.no_source, "--no-source"), (!speaks, "--quiet")];
        let flags = Vec::from_iter(flags.iter().filter(|it| it.0).map(|it| it.1));
        let saved = destination.finish(run, &flags, warn);
        let (saved, failure) = match (saved, recorded.err()) {
            (Ok(saved), failure) => (saved, failure),
            (Err(error), None) => (None, Some(error)),
            (Err(error), Some(first)) => (None, Some(anyhow::anyhow!("{first:#}\n{error:#}"))),
        };
        let code = match (&failure, command_end) {
            (Some(error), _) => exit::code_of_failure(error),
            (_, Some(end)) if !end.was_ended_by_us => exit::code_of_command(end.status),
            _ => 0,
        };
        let status = command_end.map(|end| end.status);
        let with_size = |path: PathBuf| {
            let size = path.metadata().ok().filter(|it| it.is_file())?.len();
            Some((path.into_os_string().into_vec(), size))
        };
        let outcome = Conclusion {
            speaks,
            saved: saved.and_then(with_size),
            command: status.map(ExitStatus::into_raw),
            failure: failure.as_ref().map(brief),
            exit_code: code,
        };
        let reader = &receiver.reader;
        if !has_account
            || reader.answer(&outcome, &json.share()).is_err()
            || reader.finish().is_err()
        {
            json.finished(&Statistics::default(), &outcome);
        }
        match failure {
            Some(_) if json.is_on_stderr() => {}
            Some(error) => terminal::error(format_args!("{error:#}")),
            None => relay.follow_ctrl_c(status.and_then(|status| status.signal())),
        }
        Ok(code)
    }
}

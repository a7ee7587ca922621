//! `unspool record`.

mod account;
mod arguments;
mod destination;
mod ending;
mod json;
mod status_line;
mod summary;

use std::io::IsTerminal;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use anyhow::Context;
use unspool_client::Statistics;
use unspool_reader::{News, Reader, brief};

pub use self::account::give_account;
pub use self::arguments::RecordArgs;
use self::destination::{Destination, RunResult};
use self::ending::await_command;
use self::json::{Conclusion, Json};
use self::status_line::StatusLine;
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
            .terminal_prompt(std::io::stdin().is_terminal() || std::io::stderr().is_terminal());
        let speaks = !self.quiet && !json.is_on_stderr();
        let status_line = StatusLine::new(speaks, self.has_command());
        let suspending = status_line.clone();
        let relay = Relay::start(recorder.handle(), ignored, move |suspend| {
            suspending.while_hidden(suspend);
        });
        let relay = relay.context("cannot handle signals")?;

        let mut receiver = Receiver::start()?;
        let mut recording = recorder.start()?;
        relay.wake_after(self.duration);
        json.started(&mut recording, &self.output);
        if speaks && !self.has_command() {
            terminal::say(self.announcement());
        }
        let recorded = receiver.run(&mut recording, &mut destination.capture, |so_far| {
            status_line.show(so_far);
            json.progress(so_far);
        });
        status_line.while_hidden(&|| {});
        let mut failure = recorded.err();
        let warn = |line: &str| {
            if !json.is_on_stderr() {
                terminal::warning(line);
            }
        };
        let command_end =
            await_command(&mut recording, &receiver.survivors, failure.as_ref(), warn);
        let reader = receiver
            .complete(&recording, false, warn)
            .then_some(&receiver.reader);
        relay.capture_is_safe();

        let is_ready = |reader: &&Reader| {
            reader.answer(&speaks, &[]).is_ok()
                && matches!(reader.news(), Ok(Some(News::WantsOutcome)))
        };
        let reader = reader.filter(is_ready);
        let run = RunResult {
            has_samples: receiver.samples > 0,
            is_whole: failure.is_none(),
            has_command_failed: command_end
                .is_some_and(|it| !it.was_ended_by_us && !it.status.success()),
        };
        let flags = [(self.no_source, "--no-source"), (!speaks, "--quiet")];
        let saved = destination
            .finish(
                run,
                &Vec::from_iter(flags.iter().filter(|it| it.0).map(|it| it.1)),
                warn,
            )
            .unwrap_or_else(|error| {
                failure = Some(match failure.take() {
                    Some(first) => anyhow::anyhow!("{first:#}\n{error:#}"),
                    None => error,
                });
                None
            });
        let code = match (&failure, command_end) {
            (Some(error), _) => exit::code_of_failure(error),
            (_, Some(end)) if !end.was_ended_by_us => exit::code_of_command(end.status),
            _ => 0,
        };
        let status = command_end.map(|end| end.status);
        let size = saved
            .as_ref()
            .and_then(|it| it.metadata().ok())
            .filter(|it| it.is_file());
        let outcome = Conclusion {
            saved: saved
                .zip(size)
                .map(|(path, file)| (path.into_os_string().into_vec(), file.len())),
            command: status.map(ExitStatus::into_raw),
            failure: failure.as_ref().map(brief),
            exit_code: code,
        };
        let is_told = reader.is_some_and(|it| {
            it.answer(&outcome, &json.share())
                .and_then(|()| it.finish())
                .is_ok()
        });
        if !is_told {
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

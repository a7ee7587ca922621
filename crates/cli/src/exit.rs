//! How the program ends: the error message and the exit code.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use unspool_client::ErrorKind;
use unspool_reader::is_closed_pipe;

use crate::terminal;

// The codes of `env` and `timeout`, which commands rarely use themselves.
const RECORDING_FAILED: u8 = 125;
const COMMAND_NOT_RUNNABLE: u8 = 126;
const COMMAND_NOT_FOUND: u8 = 127;
/// A shell adds this to the number of the signal that killed a command.
const KILLED: u8 = 128;

/// The code by which a shell would report a command's end.
pub fn code_of_command(status: ExitStatus) -> u8 {
    match status.signal() {
        Some(signal) => KILLED + signal as u8,
        None => status.code().map_or(RECORDING_FAILED, |code| code as u8),
    }
}

/// The code for a recording that failed.
pub fn code_of_failure(error: &anyhow::Error) -> u8 {
    match error.downcast_ref().map(unspool_client::Error::kind) {
        Some(ErrorKind::CommandNotRunnable) => COMMAND_NOT_RUNNABLE,
        Some(ErrorKind::CommandNotFound) => COMMAND_NOT_FOUND,
        _ => RECORDING_FAILED,
    }
}

/// Reports a subcommand's error, if it has one. A closed pipe, as after `| head`, is none.
pub fn after(result: anyhow::Result<()>) -> ExitCode {
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            terminal::error(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

//! How the program ends: the error message and the exit code.

use std::io;
use std::process::ExitCode;

use crate::terminal;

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

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

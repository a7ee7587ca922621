//! The end of a command whose recording is over.

use std::process::ExitStatus;
use std::time::Duration;

use unspool_client::Recording;

/// How long processes get to end on SIGTERM before the user is told of them.
const PATIENCE: Duration = Duration::from_secs(5);

/// How the command ended.
#[derive(Clone, Copy)]
pub struct CommandExit {
    pub status: ExitStatus,
    /// The time was up, so it was sent SIGTERM.
    pub was_ended_by_us: bool,
}

/// Waits for a command. One that outlives its `--duration` is ended, with its descendants; one that
/// outlives a failed recording is left to finish its work.
///
/// None is killed, since it may be saving its data.
pub fn await_command(
    recording: &mut Recording,
    survivors: &[i32],
    failure: Option<&anyhow::Error>,
    warn: impl Fn(&str),
) -> Option<CommandExit> {
    let is_running = matches!(recording.child()?.try_wait(), Ok(None));
    match failure {
        Some(failure) if is_running => {
            warn(&format!("{failure:#}\nthe command runs on, unrecorded"))
        }
        None if is_running => {
            let left = recording.terminate_command(survivors)?.await_end(PATIENCE);
            if !left.is_empty() {
                let pids = Vec::from_iter(left.iter().map(i32::to_string)).join(" ");
                warn(&format!(
                    "the time is up, but some of the command's processes have not ended on SIGTERM; to force them: kill -KILL {pids}"
                ));
            }
        }
        _ => {}
    }
    Some(CommandExit {
        status: recording.child()?.wait().ok()?,
        was_ended_by_us: is_running && failure.is_none(),
    })
}

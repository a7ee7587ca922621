//! How a command ended, in words.

use unspool_capture::{CommandEnd, Fate};

use crate::{Concern, Warning};

/// The signals by which a fault or a limit ends a program. Their numbers are the same on x86 and Arm.
const FATAL: [(i32, &str); 9] = [
    (4, "SIGILL"),
    (5, "SIGTRAP"),
    (6, "SIGABRT"),
    (7, "SIGBUS"),
    (8, "SIGFPE"),
    (9, "SIGKILL"),
    (11, "SIGSEGV"),
    (24, "SIGXCPU"),
    (31, "SIGSYS"),
];
const PIDS_SHOWN: usize = 5;

/// Whether a fault or a limit has ended it.
pub fn is_crash(fate: Fate) -> bool {
    FATAL.iter().any(|it| fate == Fate::Killed(it.0))
}

/// What the command did.
pub fn fate_in_words(fate: Fate) -> String {
    match (fate, FATAL.iter().find(|it| fate == Fate::Killed(it.0))) {
        (Fate::Exited(code), _) => format!("exited with {code}"),
        (Fate::Killed(9), _) => "was killed by SIGKILL".into(),
        (_, Some((_, name))) => format!("crashed with {name}"),
        (Fate::Killed(signal), _) => format!("was ended by signal {signal}"),
        _ => "was still running at the end".into(),
    }
}

pub(crate) fn warnings(end: &CommandEnd) -> impl Iterator<Item = Warning> {
    let crash = is_crash(end.fate).then(|| format!("the command {}", fate_in_words(end.fate)));
    let crash = crash.map(|message| Warning::new(Concern::CommandCrashed, message));
    let left = (!end.left_running.is_empty()).then(|| {
        let pids = end.left_running.iter().take(PIDS_SHOWN).map(i32::to_string);
        let mut pids = Vec::from_iter(pids).join(" ");
        if end.left_running.len() > PIDS_SHOWN {
            pids += " and more";
        }
        let message = format!(
            "the recording ended with the command, which left processes running in the background (pid {pids})"
        );
        Warning::new(Concern::LeftRunning, message)
            .advise("for what those do next, record them with -p, or keep them in the foreground")
    });
    crash.into_iter().chain(left)
}

//! How the command of a recording ended.

use std::fmt;

use crate::{Concern, Warning, pairs};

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

/// What had become of a command when its recording ended. It is displayed as what the command did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It had exited with this code.
    Exited(i32),
    /// This signal had killed it.
    Killed(i32),
    /// It was still running, as when the time was up.
    Running,
}

impl Fate {
    /// Whether a fault or a limit has ended it.
    pub fn is_crash(self) -> bool {
        FATAL.iter().any(|it| self == Self::Killed(it.0))
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = FATAL.iter().find(|it| *self == Self::Killed(it.0));
        match (self, name) {
            (Self::Exited(code), _) => write!(f, "exited with {code}"),
            (Self::Killed(9), _) => f.write_str("was killed by SIGKILL"),
            (_, Some((_, name))) => write!(f, "crashed with {name}"),
            (Self::Killed(signal), _) => write!(f, "was ended by signal {signal}"),
            (Self::Running, _) => f.write_str("was still running at the end"),
        }
    }
}

/// The text of `unspool.command_end`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommandEnd {
    /// The command's own.
    pub fate: Fate,
    /// The first of its descendants that ran on after it had ended.
    pub left_running: Vec<i32>,
}

impl CommandEnd {
    /// The most descendants that are listed.
    pub const MAX_LEFT: usize = 512;

    /// The end of a command that left these processes behind.
    pub fn new(fate: Fate, left_running: impl IntoIterator<Item = i32>) -> Self {
        let left_running = left_running.into_iter().take(Self::MAX_LEFT).collect();
        Self { fate, left_running }
    }

    /// Reads what its frame holds.
    pub fn parse(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let numbers = |key: &'static str| {
            let values = pairs::parse(&text).filter(move |it| it.0 == key);
            values.filter_map(|it| it.1.parse().ok())
        };
        let killed = numbers("signal").next().map(Fate::Killed);
        let fate = killed.or(numbers("code").next().map(Fate::Exited));
        Self::new(fate.unwrap_or(Fate::Running), numbers("left"))
    }

    /// What its frame holds.
    pub fn to_text(&self) -> String {
        let mut text = String::new();
        match self.fate {
            Fate::Exited(code) => pairs::push(&mut text, "code", Some(code)),
            Fate::Killed(signal) => pairs::push(&mut text, "signal", Some(signal)),
            Fate::Running => {}
        }
        for pid in &self.left_running {
            pairs::push(&mut text, "left", Some(pid));
        }
        text
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = Warning> {
        let crash = self.fate.is_crash().then(|| {
            Warning::new(
                Concern::CommandCrashed,
                format_args!("the command {}", self.fate),
            )
        });
        let left = (!self.left_running.is_empty()).then(|| {
            let pids = self.left_running.iter().take(PIDS_SHOWN).map(i32::to_string);
            let mut pids = Vec::from_iter(pids).join(" ");
            if self.left_running.len() > PIDS_SHOWN {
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_end_is_read_as_it_was_written() {
        for fate in [
            Fate::Exited(0),
            Fate::Exited(3),
            Fate::Killed(11),
            Fate::Running,
        ] {
            let end = CommandEnd::new(fate, [7, 8]);
            assert_eq!(CommandEnd::parse(end.to_text().as_bytes()), end);
        }
        let end = CommandEnd::parse(b"later=1\nleft=x\n\xff\nsignal=6\n");
        assert_eq!(end, CommandEnd::new(Fate::Killed(6), []));
    }
}

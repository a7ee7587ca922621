//! How the command of a recording ended.

use crate::pairs;

/// What had become of a command when its recording ended.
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_end_is_read_as_it_was_written() {
        use Fate::*;
        for fate in [Exited(0), Exited(3), Killed(11), Running] {
            let end = CommandEnd::new(fate, [7, 8]);
            assert_eq!(CommandEnd::parse(end.to_text().as_bytes()), end);
        }
        let end = CommandEnd::parse(b"later=1\nleft=x\n\xff\nsignal=6\n");
        assert_eq!(end, CommandEnd::new(Fate::Killed(6), []));
    }
}

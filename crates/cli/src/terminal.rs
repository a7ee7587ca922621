//! Text for people.
//!
//! Write styled text through `anstream`, which leaves the styles out under `NO_COLOR` and where
//! the stream is no terminal.

use std::fmt::Display;
use std::io::Write;

use anstyle::{AnsiColor, Style};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Outside text with its control characters spelled out, so that it cannot command a terminal.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut shown = String::new();
    for letter in String::from_utf8_lossy(text.as_ref()).chars() {
        let reorders = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if letter.is_control() || reorders {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn say(line: impl Display) {
    let _ = anstream::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Tells of something that went wrong but does not end the program.
pub fn warning(message: impl Display) {
    labelled(DOUBTFUL, "warning", message);
}

/// Tells of a failure.
pub fn error(message: impl Display) {
    labelled(BAD, "error", message);
}

fn labelled(style: Style, label: &str, message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    say(format_args!(
        "{style}{label}:{style:#} {}",
        lines.join("\n  ")
    ));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable(b"a\x1b[2J\n\xff"), "a\\u{1b}[2J\\n\u{fffd}");
        assert_eq!(printable("größe<\"x\">\u{202e}"), "größe<\"x\">\\u{202e}");
    }
}

//! Text for people.
//!
//! Write styled text through `anstream`, which leaves the styles out under `NO_COLOR` and where
//! the stream is no terminal.

use std::fmt::Display;
use std::io::Write;

use anstyle::{AnsiColor, Style};
pub use unspool_profile::printable;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn say(line: impl Display) {
    let _ = anstream::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Tells of something that went wrong but does not end the program.
pub fn warning(message: impl Display) {
    labelled(DOUBTFUL, "warning", message);
}

/// [`warning`], for the libraries, which print nothing themselves.
pub fn warn(line: &str) {
    warning(line);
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

//! Text for people.
//!
//! Write styled text through `anstream`, which leaves the styles out under `NO_COLOR` and where
//! the stream is no terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use anstyle::{AnsiColor, Style};
pub use unspool_profile::printable;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Writes through a buffer, to its end.
pub fn buffered(
    out: impl Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(256 << 10, out);
    write(&mut out).and_then(|()| out.flush())
}

/// Writes styled text to standard output.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    buffered(anstream::stdout().lock(), write)
}

pub fn write_notes(notes: &[String], out: &mut dyn Write) -> io::Result<()> {
    (notes.iter()).try_for_each(|it| writeln!(out, "{DOUBTFUL}{}{DOUBTFUL:#}", printable(it)))
}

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
    say(format!("{style}{label}:{style:#} {}", lines.join("\n  ")));
}

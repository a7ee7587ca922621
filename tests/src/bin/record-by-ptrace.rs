//! What a test's script has in place of `unspool record -q`, unless the run is a full one.
//!
//! `record-by-ptrace [-o FILE] [--memory[=all|=BYTES] | --trace] [--] COMMAND...`

use std::process::{Command, ExitCode};

use unspool_capture::{Fate, Settings};

fn main() -> ExitCode {
    let mut words = std::env::args().skip(1).peekable();
    let (mut settings, mut output) = (Settings::default(), "unspool.syscap".to_owned());
    while let Some(flag) = words.next_if(|it| it.starts_with('-')) {
        match flag.split_once('=').unwrap_or((&flag, "")) {
            ("--", _) => break,
            ("-o", _) => output = words.next().unwrap(),
            ("--trace", _) => settings.trace = Some(true),
            ("--memory", bytes) => {
                settings.memory = Some(true);
                settings.memory_interval = match bytes {
                    "" => None,
                    "all" => Some(1),
                    _ => Some(bytes.parse().unwrap()),
                };
            }
            _ => panic!("{flag} takes a full run"),
        }
    }
    let mut command = Command::new(words.next().expect("a command"));
    match unspool_tests::ptrace::record(command.args(words), settings, None, output.as_ref()) {
        Fate::Exited(code) => ExitCode::from(code as u8),
        Fate::Killed(signal) => ExitCode::from(128 + signal as u8),
        fate => unreachable!("{fate:?}"),
    }
}

//! Naming frames, and opening exports in their real readers.

mod annotate;
mod debuginfod;
mod diff;
mod dwarf;
mod finding;
mod focus;
mod identity;
mod kernel;
mod lines;
mod mangled;
mod page;
mod plt;
pub mod readers;
mod sources;
mod sysprof;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use unspool_capture::{Body, Capture, HEADER_LEN, bundle};
use unspool_tests::ptrace::record_by_ptrace;
use unspool_tests::{Scratch, is_full_run, program, run};

/// The end of the hot stack of `known_chain.c`.
const CHAIN: &str = ";main;outer;middle;inner;spin";

/// Runs a shell script in the scratch folder, with `unspool` in its path.
#[track_caller]
fn shell(scratch: &Scratch, script: &str) -> String {
    run(&mut shell_command(scratch, script))
}

fn shell_command(scratch: &Scratch, script: &str) -> Command {
    let unspool = program("unspool");
    let path = format!(
        "{}:{}",
        unspool.parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = Command::new("bash");
    command.args(["-euc", script]).current_dir(scratch.path());
    command.env("PATH", path).env_remove("DEBUGINFOD_URLS");
    command
}

/// Records a shell script into `unspool.syscap`.
#[track_caller]
fn record(scratch: &Scratch, script: &str) {
    record_into(scratch, "unspool.syscap", &["bash", "-euc", script]);
}

/// Records a command: in a full run with the kernel's events, and otherwise by ptrace.
#[track_caller]
fn record_into(scratch: &Scratch, capture: &str, words: &[&str]) {
    if is_full_run() {
        let script = r#"unspool record -q --via=local -o "$0" -- "$@""#;
        run(shell_command(scratch, script).arg(capture).args(words));
    } else {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(scratch.path());
        record_by_ptrace(&command, 971, None, &scratch.join(capture));
    }
}

/// Takes the names out of `unspool.syscap`, so that they must come from the files.
fn remove_bundled_names(scratch: &Scratch) {
    let path = scratch.join("unspool.syscap");
    let bytes = fs::read(&path).unwrap();
    let mut kept = bytes[..HEADER_LEN].to_vec();
    for frame in Capture::from_bytes(bytes).unwrap().frames() {
        let holds = |name: &str| matches!(frame.body, Body::FileChunk(it) if it.path.starts_with(name.as_bytes()));
        if !holds(bundle::NAMES_PATH) && !holds(bundle::SYMBOLS_PATH) {
            kept.extend(frame.raw);
        }
    }
    fs::write(path, kept).unwrap();
}

/// What `unspool export` prints, without kernel frames.
#[derive(Debug)]
struct Folded {
    stacks: String,
    warnings: String,
}

impl Folded {
    #[track_caller]
    fn of(scratch: &Scratch, flags: &str) -> Self {
        Self::from(&mut shell_command(
            scratch,
            &format!("unspool export --no-kernel {flags}"),
        ))
    }

    #[track_caller]
    fn from(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            stacks: text(output.stdout),
            warnings: text(output.stderr),
        }
    }

    fn samples(&self, is_counted: impl Fn(&str) -> bool) -> u64 {
        let lines = self
            .stacks
            .lines()
            .map(|line| line.rsplit_once(' ').unwrap());
        lines
            .filter(|(stack, _)| is_counted(stack))
            .map(|(_, count)| count.parse::<u64>().unwrap())
            .sum()
    }

    /// Asserts that most samples of `process` end in `chain`.
    #[track_caller]
    fn assert_hot(&self, process: &str, chain: &str) {
        let is_its = |stack: &str| stack.split(';').next() == Some(process);
        let hot = self.samples(|stack| is_its(stack) && stack.ends_with(chain));
        assert!(
            hot >= 20 && hot * 2 > self.samples(is_its),
            "no {chain} in\n{}{}",
            self.stacks,
            self.warnings
        );
    }

    /// Asserts that the hot stack of `known_chain.c` is there, but with no names.
    #[track_caller]
    fn assert_nameless(&self, file: &str) {
        let hot = self.samples(|stack| {
            stack
                .rsplit(';')
                .take(5)
                .all(|it| it.starts_with(&format!("{file}+0x")))
        });
        assert!(hot >= 20, "{}{}", self.stacks, self.warnings);
    }
}

/// The number of the line of a fixture that holds `text`.
fn line_with(fixture: &str, text: &str) -> usize {
    let source = fs::read_to_string(fixture_path(fixture)).unwrap();
    source.lines().position(|line| line.contains(text)).unwrap() + 1
}

fn fixture_path(name: impl AsRef<Path>) -> PathBuf {
    unspool_tests::repository("tests/fixtures/names").join(name)
}

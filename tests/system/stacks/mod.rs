//! Programs whose call chains are known from their source, and what breaks other profilers on them.

mod births;
mod bounds;
mod deep;
mod faults;
mod go;
mod lifetimes;
mod rules;
mod tables;

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::Pid;
use unspool_capture::{Body, Capture, StackEnd, Totals};
use unspool_tests::ptrace::record_by_ptrace;
use unspool_tests::{Running, Scratch, children, is_full_run, program, run, status_field};

/// The frames of glibc below `main`. `*` stands for any one frame, since only debug files name them.
const MAIN: &str = "_start;*;*;main";
/// Fewer samples than this in a hot function would prove little.
const MIN_SAMPLES: u64 = 30;
/// Of fewer than this, 99% would be all.
const ENOUGH_SAMPLES: u64 = 100;
const MAX_TIMES_LONGER: u32 = 16;
const COPY: &str = "--stacks=copy";
const SMALL_COPY: &str = "--stack-size=16k";

struct Stack {
    end: StackEnd,
    /// The user's frames, outermost first.
    frames: Vec<String>,
    samples: u64,
}

impl Stack {
    fn is(&self, chain: &str) -> bool {
        let wanted: Vec<_> = chain.split(';').collect();
        let fits = |(frame, wanted): (&String, &&str)| frame == wanted || *wanted == "*";
        self.frames.len() == wanted.len() && self.frames.iter().zip(&wanted).all(fits)
    }

    fn has(&self, function: &str) -> bool {
        self.frames.iter().any(|frame| frame == function)
    }

    fn is_in(&self, function: &str) -> bool {
        self.frames.last().is_some_and(|frame| frame == function)
    }
}

struct Profile {
    stacks: Vec<Stack>,
    totals: Totals,
    /// Those with only kernel frames too.
    recorded: u64,
    text: String,
}

impl Profile {
    fn read(capture: &Path) -> Self {
        let flags = [
            "--format=folded",
            "--label-cut-off",
            "--no-kernel",
            "--no-inlines",
            "--no-debuginfod",
            "--frames=all",
        ];
        let text = run(Command::new(program("unspool"))
            .arg("export")
            .args(flags)
            .arg(capture));
        let parse = |line: &str| {
            let (frames, samples) = line.rsplit_once(' ').unwrap();
            let mut frames: Vec<String> = frames.split(';').skip(1).map(Into::into).collect();
            let label = |end: &&StackEnd| frames.first() == Some(&format!("[cut off: {end}]"));
            let end = match StackEnd::ALL.iter().find(label) {
                Some(&end) => (frames.remove(0), end).1,
                None if frames.iter().all(|frame| frame.starts_with("[kernel")) => {
                    StackEnd::NoUserStack
                }
                None => StackEnd::Whole,
            };
            Stack {
                end,
                frames,
                samples: samples.parse().unwrap(),
            }
        };
        let capture = Capture::open(capture).unwrap();
        let totals = capture
            .frames()
            .find_map(|frame| Totals::from_frame(&frame))
            .unwrap();
        Self {
            stacks: text.lines().map(parse).collect(),
            totals,
            recorded: capture
                .frames()
                .filter(|it| matches!(it.body, Body::Sample(_)))
                .count() as u64,
            text,
        }
    }

    fn count(&self, wanted: impl Fn(&Stack) -> bool) -> u64 {
        self.stacks
            .iter()
            .filter(|stack| wanted(stack))
            .map(|stack| stack.samples)
            .sum()
    }

    /// At least 99% of the samples that `among` picks must be `right`.
    #[track_caller]
    fn assert_share(
        &self,
        what: &str,
        among: impl Fn(&Stack) -> bool,
        right: impl Fn(&Stack) -> bool,
    ) {
        let (all, good) = (
            self.count(&among),
            self.count(|stack| among(stack) && right(stack)),
        );
        assert!(
            all >= MIN_SAMPLES && good * 100 >= all * 99,
            "{good} of {all} samples have {what}:\n{}",
            self.text
        );
    }

    /// The samples in the chain's last function must have just that chain, and end for that reason.
    #[track_caller]
    fn assert_ends(&self, end: StackEnd, chain: &str) {
        let hot = chain.rsplit(';').next().unwrap();
        self.assert_share(
            &format!("{chain} ({end})"),
            |stack| stack.is_in(hot),
            |stack| stack.end == end && stack.is(chain),
        );
    }

    /// As [`Self::assert_ends`], for a whole stack with this chain above `main`.
    #[track_caller]
    fn assert_whole(&self, above_main: &str) {
        self.assert_ends(StackEnd::Whole, &format!("{MAIN};{above_main}"));
    }

    /// Every sample that has a user stack must be whole.
    #[track_caller]
    fn assert_all_whole(&self) {
        self.assert_share(
            "a whole stack",
            |stack| stack.end != StackEnd::NoUserStack,
            |stack| stack.end == StackEnd::Whole,
        );
    }
}

fn build(scratch: &Scratch, source: &str, name: &str, flags: &[&str]) -> PathBuf {
    scratch.compile_with("gcc", &format!("stacks/{source}"), name, flags)
}

/// A build of `plugin.c` whose inner function has this name and this much of a frame.
fn build_plugin(scratch: &Scratch, name: &str, padding: u32) -> PathBuf {
    let (named, padded) = (format!("-DNAME={name}"), format!("-DPADDING={padding}"));
    build(
        scratch,
        "plugin.c",
        &format!("lib{name}.so"),
        &["-shared", "-fPIC", "-mno-red-zone", &named, &padded],
    )
}

/// For a build that can be unwound only by the `.debug_frame` that `-g` would add.
pub const NO_WAY_TO_UNWIND: [&str; 4] = [
    "-fno-asynchronous-unwind-tables",
    "-fcf-protection=none",
    "-mfunction-return=thunk-extern",
    concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/fixtures/stacks/return_thunk.c"
    ),
];

/// Debian's `gcc-multilib` adds only a link to these headers, and conflicts with cross compilers.
pub const M32: [&str; 3] = ["-m32", "-idirafter", "/usr/include/x86_64-linux-gnu"];

fn recorder(scratch: &Scratch, flags: &[&str]) -> Command {
    let mut command = Command::new(program("unspool"));
    command
        .args(["record", "-q", "--via=local", "-F2000", "-o"])
        .arg(scratch.join("out.syscap"))
        .args(flags);
    command.current_dir(scratch.path());
    command
}

fn recorded(scratch: &Scratch) -> Profile {
    Profile::read(&scratch.join("out.syscap"))
}

/// Only a full run uses the kernel. Any other gets copies of the stacks, by ptrace.
fn record_with(
    scratch: &Scratch,
    flags: &[&str],
    program: impl AsRef<OsStr>,
    arguments: &[&str],
) -> Profile {
    record_longer(1, scratch, flags, program.as_ref(), arguments)
}

/// As [`record_with`], and for twice as long each time, until enough samples are under `hot`.
fn record_enough(
    hot: &str,
    scratch: &Scratch,
    flags: &[&str],
    program: &Path,
    arguments: &[&str],
) -> Profile {
    let mut times = 1;
    loop {
        let profile = record_longer(times, scratch, flags, program.as_ref(), arguments);
        if profile.count(|stack| stack.has(hot)) >= ENOUGH_SAMPLES || times == MAX_TIMES_LONGER {
            return profile;
        }
        times *= 2;
    }
}

fn record_longer(
    times: u32,
    scratch: &Scratch,
    flags: &[&str],
    program: &OsStr,
    arguments: &[&str],
) -> Profile {
    if is_full_run() {
        run(recorder(scratch, flags)
            .env("BURN_MS", (80 * times).to_string())
            .arg("--")
            .arg(program)
            .args(arguments));
    } else {
        let copy = match flags {
            [] | [COPY] => None,
            [SMALL_COPY] => Some(16 << 10),
            _ => panic!("{flags:?} takes a full run"),
        };
        let mut command = Command::new(program);
        command.args(arguments).current_dir(scratch.path());
        // On a busy machine few of the stops are of use.
        command.env("BURN_MS", (240 * times).to_string());
        record_by_ptrace(&command, 2000, copy, &scratch.join("out.syscap"));
    }
    recorded(scratch)
}

fn record(scratch: &Scratch, program: impl AsRef<OsStr>, arguments: &[&str]) -> Profile {
    record_with(scratch, &[], program, arguments)
}

/// Records a line of the shell, run in the scratch folder.
fn record_shell(scratch: &Scratch, line: &str) -> Profile {
    record(scratch, "sh", &["-ec", line])
}

/// Waits for a fixture's next line, which says that it is ready.
fn await_line(process: &mut Running) {
    let mut line = String::new();
    BufReader::with_capacity(1, process.0.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    assert!(line.ends_with('\n'), "the process ended early");
}

/// Tells a fixture that waits for a line to go on.
fn cue(process: &mut Running) {
    let input = process.0.stdin.as_mut().unwrap();
    input.write_all(b"\n").unwrap();
}

fn unwinder_of(recording: &Running) -> Pid {
    let filters = |pid| status_field(pid, "Seccomp_filters");
    let is_confined = |pid: &i32| {
        filters(*pid) > filters(recording.pid())
            && status_field(*pid, "Name").as_deref() != Some("unspool-reader")
    };
    let unwinder = children(recording.pid()).into_iter().find(is_confined);
    Pid::from_raw(unwinder.unwrap())
}

/// Starts a fixture that runs until it is dropped, and waits until it is set up.
fn start(command: &mut Command) -> Running {
    let mut process = Running::start(command.env("BURN_MS", "100000").stdout(Stdio::piped()));
    await_line(&mut process);
    process
}

/// Records a fixture that was set up before the recording began.
fn attach(scratch: &Scratch, command: &mut Command) -> Profile {
    let process = start(command);
    run(&mut recorder(
        scratch,
        &["-d", "300ms", "-p", &process.pid().to_string()],
    ));
    recorded(scratch)
}

//! `unspoold` on a private bus.

mod access;
mod faults;
mod installed;
mod lifetime;
mod limits;
mod proc_files;
mod prompts;
mod rapl;
mod record;
mod service;
mod settings;
mod sysprof;
mod unwind;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use unspool_capture::{Body, Capture, Totals};
use unspool_tests::client::{Options, refusal};
use unspool_tests::*;

/// A bus with our daemon on it.
struct Rig {
    daemon: Running,
    bus: Bus,
    scratch: Scratch,
}

impl Rig {
    fn start() -> Self {
        let bus = Bus::start();
        Self {
            daemon: bus.start_daemon(),
            bus,
            scratch: Scratch::new(),
        }
    }

    /// `known_chain` with these arguments.
    fn job(&self, user: User, arguments: &[&str]) -> Command {
        let mut command = user.command(self.known_chain());
        command.args(arguments);
        command
    }

    fn known_chain(&self) -> PathBuf {
        let path = self.scratch.join("known_chain");
        match path.exists() {
            true => path,
            false => self.scratch.compile("known_chain.c", &[]),
        }
    }

    /// Starts a `known_chain` that outlasts the test.
    fn endless_job(&self, user: User) -> Running {
        Running::start(&mut self.job(user, &["600000"]))
    }

    /// The one unwinder.
    fn unwinder(&self) -> i32 {
        match children(self.daemon.pid())[..] {
            [pid] => pid,
            ref others => panic!("the daemon's children are {others:?}"),
        }
    }

    /// Asserts that 99% of the samples in `hot` have `known_chain`'s chain, and returns their stacks.
    #[track_caller]
    fn assert_known_chain(&self, capture: &[u8], hot: &str) -> Vec<(String, u64)> {
        let path = self.scratch.write("checked.syscap", capture);
        assert_known_chain(&path, hot)
    }
}

fn folded(capture: &Path) -> String {
    let export = ["export", "--format", "folded", "--no-inlines"];
    run(Command::new(program("unspool")).args(export).arg(capture))
}

#[track_caller]
fn assert_known_chain(capture: &Path, hot: &str) -> Vec<(String, u64)> {
    let folded = folded(capture);
    let stacks: Vec<(String, u64)> = (folded.lines())
        .filter_map(|line| line.rsplit_once(' '))
        .filter(|(stack, _)| stack.split(';').any(|frame| frame == hot))
        .map(|(stack, count)| (stack.into(), count.parse().unwrap()))
        .collect();
    let is_true = |stack: &str| {
        let frames: Vec<_> = stack.split(';').collect();
        // The fourth is a function of the C library that only its debug file names.
        frames.starts_with(&["known_chain", "_start", "__libc_start_main"])
            && (frames.get(4..9)) == Some(&["main", "outer", "middle", "inner", hot])
    };
    let all: u64 = stacks.iter().map(|(_, count)| count).sum();
    let right = stacks.iter().filter(|(stack, _)| is_true(stack));
    let right: u64 = right.map(|(_, count)| count).sum();
    assert!(
        all >= 50 && right * 100 >= all * 99,
        "{right} of {all}:\n{folded}"
    );
    stacks
}

fn open(capture: &[u8]) -> Capture {
    Capture::from_bytes(capture.into()).unwrap()
}

fn totals(capture: &[u8]) -> Option<Totals> {
    let capture = open(capture);
    capture
        .frames()
        .find_map(|frame| Totals::from_frame(&frame))
}

fn samples_of(pid: i32, capture: &[u8]) -> usize {
    let capture = open(capture);
    let own = capture.frames().filter(|frame| frame.stamp.pid == pid);
    own.filter(|frame| matches!(frame.body, Body::Sample(_)))
        .count()
}

/// Waits until a process has used this much more CPU time.
fn let_it_spin(pid: i32, milliseconds: u64) {
    let used = || -> u64 {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let ticks = stat.rsplit_once(')').unwrap().1.split(' ').skip(12).take(2);
        ticks.map(|ticks| 10 * ticks.parse::<u64>().unwrap()).sum()
    };
    let goal = used() + milliseconds;
    wait_until("the job to spin", || used() >= goal);
}

fn everything() -> Options<'static> {
    Options::from([("everything", true.into())])
}

fn with<'a>(
    mut options: Options<'a>,
    key: &'static str,
    value: impl Into<zbus::Variant<'a>>,
) -> Options<'a> {
    options.insert(key, value.into());
    options
}

#[track_caller]
fn assert_refused<T>(result: zbus::Result<T>, error: &str, cause: &str) {
    let text = refusal(result);
    assert!(text.starts_with(error) && text.contains(cause), "{text}");
}

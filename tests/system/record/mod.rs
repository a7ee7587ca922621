//! `unspool record`, and the other users of the client crate, as people run them.

mod agent;
mod allocators;
mod attached;
mod command;
mod containers;
mod descendants;
mod differential;
mod doctor;
mod editors;
mod endings;
mod events;
mod examples;
mod faults;
mod gate;
mod holders;
mod imports;
mod languages;
mod leaks;
mod limits;
mod marks;
mod memory;
mod now;
mod numbers;
mod outputs;
mod pauses;
mod quoting;
mod routes;
mod share;
mod spans;
mod subjects;
mod targets;
mod terminal;
mod top;
mod traces;
mod trust;
mod wall;
mod watch;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;
use unspool_capture::{Body, Capture, Ending};
use unspool_tests::{
    Bus, Running, Scratch, User, cases, children, is_full_run, isolated, isolated_in_full_run,
    program, repository, run, wait_for, wait_until,
};

/// `known_chain.c`'s way to its hot function.
const CHAIN: &str = ";main;outer;middle;inner;spin";
/// Milliseconds for a `known_chain` that the test will end.
const FOR_EVER: &str = "200000";
const BY_PTRACE: &str = "record-by-ptrace";

/// A test's folder, with `known_chain` built in it.
struct Place {
    scratch: Scratch,
}

impl Place {
    fn new() -> Self {
        let scratch = Scratch::new();
        scratch.compile("known_chain.c", &[]);
        Self { scratch }
    }

    /// With a copy of a folder of `tests/fixtures`, after a script that builds from it.
    fn with(folder: &str, build: &str) -> Self {
        let (place, folder) = (Self::new(), repository("tests/fixtures").join(folder));
        place.script(&format!("cp '{}'/* .; {build}", folder.display()));
        place
    }

    /// What a script of `tests/fixtures/page` sees in the capture's page.
    fn page(&self, driver: &str, capture: &Path) -> Value {
        let node = run(Command::new("sh").args(["-c", "command -v node"]));
        let driver = repository("tests/fixtures/page").join(driver);
        let (node, driver, capture) = (node.trim(), driver.display(), capture.display());
        let script = format!(
            "unspool export -o x.html {capture} 2>/dev/null; HOME=$PWD {node} {driver} file://$PWD/x.html"
        );
        serde_json::from_str(&self.script(&script)).unwrap()
    }

    fn join(&self, name: &str) -> PathBuf {
        self.scratch.join(name)
    }

    /// A shell script, run here by `user` in a process group of its own, with `unspool` in PATH.
    ///
    /// Its `$RECORD` is `unspool record -q`. Outside a full run that is `record-by-ptrace`, and
    /// `User::Root` is whoever runs the tests.
    fn shell(&self, user: User, script: &str) -> Command {
        let folder = program("unspool").with_file_name("");
        let (mut command, record) = match is_full_run() {
            true => (user.command("bash"), "unspool record -q"),
            false => (Command::new("bash"), BY_PTRACE),
        };
        assert!(is_full_run() || user == User::Root);
        command.env("RECORD", record);
        command
            .args(["-c", script])
            .current_dir(self.scratch.path());
        command.env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
        command.env_remove("SUDO_UID").env_remove("DEBUGINFOD_URLS");
        command
    }

    /// Runs a script to its end, and returns its exit code with all that it printed.
    fn try_script(&self, user: User, script: &str) -> (i32, String) {
        let output = self
            .shell(user, &format!("exec 2>&1; {script}"))
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        (output.status.code().expect(&printed), printed)
    }

    /// Runs a script that must succeed, and returns all that it printed.
    #[track_caller]
    fn script(&self, script: &str) -> String {
        let (code, printed) = self.try_script(User::Root, &format!("set -eo pipefail; {script}"));
        assert_eq!(code, 0, "{script}: {printed}");
        printed
    }

    /// What `report --json` says with these words. Inlined calls would cost the C library's DWARF each time.
    #[track_caller]
    fn report(&self, words: &str) -> Value {
        serde_json::from_str(&self.script(&format!(
            "unspool report --json --no-inlines {words} 2>/dev/null"
        )))
        .unwrap()
    }

    /// Starts `unspool record` with these shell words.
    fn start(&self, user: User, words: &str) -> Job {
        self.start_after("", user, words)
    }

    /// As `start`, once the shell has run `preparation`.
    fn start_after(&self, preparation: &str, user: User, words: &str) -> Job {
        static JOBS: AtomicU32 = AtomicU32::new(0);
        let base = self.join(&format!("job{}", JOBS.fetch_add(1, Ordering::Relaxed)));
        let script = format!(
            "{preparation}\nexec unspool record --json 9 -o {0}.syscap 9>{0}.json {words}",
            base.display()
        );
        let mut command = self.shell(user, &script);
        command.stderr(File::create(base.with_extension("log")).unwrap());
        let process = Running::start(command.process_group(0));
        Job { process, base }
    }

    fn spinner(&self, user: User) -> Running {
        Running::start(user.command(self.join("known_chain")).arg(FOR_EVER))
    }
}

/// A running `unspool record`.
struct Job {
    process: Running,
    base: PathBuf,
}

impl Job {
    fn log(&self) -> String {
        fs::read_to_string(self.base.with_extension("log")).unwrap()
    }

    fn events(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.base.with_extension("json")).unwrap_or_default();
        let whole_lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        whole_lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn await_samples(&mut self, count: u64) {
        wait_until("samples to arrive", || {
            assert!(self.process.is_alive(), "{}", self.log());
            let mut events = self.events().into_iter();
            events.any(|event| event["samples"].as_u64() >= Some(count))
        });
    }

    #[track_caller]
    fn finish(mut self) -> Recorded {
        let status = self.process.wait();
        let (log, events) = (self.log(), self.events());
        println!("{log}");
        let finished = events.last().expect("an event").clone();
        assert_eq!(finished["event"], "finished");
        Recorded {
            status,
            log,
            started: events[0].clone(),
            finished,
            path: self.base.with_extension("syscap"),
        }
    }

    #[track_caller]
    fn succeed(self) -> Recorded {
        let recorded = self.finish();
        assert!(recorded.status.success(), "{}", recorded.status);
        recorded.assert_complete();
        recorded
    }
}

/// What an `unspool record` left.
struct Recorded {
    status: ExitStatus,
    log: String,
    started: Value,
    finished: Value,
    path: PathBuf,
}

impl AsRef<Path> for Recorded {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl Recorded {
    fn capture(&self) -> Capture {
        Capture::open(&self.path).unwrap()
    }

    /// The file holds exactly the samples that the user was told of.
    #[track_caller]
    fn assert_holds_its_samples(&self) {
        let capture = self.capture();
        let mut frames = capture.frames();
        let samples = frames
            .by_ref()
            .filter(|frame| matches!(frame.body, Body::Sample(_)));
        assert_eq!(self.finished["samples"], samples.count());
        assert!(matches!(frames.ending(), Ending::Complete));
    }

    /// It is finished too.
    #[track_caller]
    fn assert_matches_summary(&self) {
        self.assert_holds_its_samples();
        let capture = self.capture();
        assert!(capture.header().end_time > capture.header().start_time);
    }

    #[track_caller]
    fn assert_complete(&self) {
        self.assert_matches_summary();
        assert_eq!(self.finished["totals"]["written"], self.finished["samples"]);
    }

    fn samples_of(&self, pid: i32) -> usize {
        let capture = self.capture();
        let frames = capture.frames().filter(|frame| frame.stamp.pid == pid);
        frames
            .filter(|frame| matches!(frame.body, Body::Sample(_)))
            .count()
    }

    #[track_caller]
    fn assert_says(&self, words: &str) {
        assert!(self.log.contains(words), "no {words:?} in: {}", self.log);
    }

    #[track_caller]
    fn assert_fails_saying(&self, words: &str) {
        assert_eq!(self.status.code(), Some(125));
        self.assert_says(words);
        assert!(self.finished["error"].as_str().unwrap().contains(words));
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// A function's own weight and count in a report.
fn own(report: &Value, function: &str) -> (u64, u64) {
    let rows = report["functions"].as_array().unwrap().iter();
    let row = rows.into_iter().find(|it| it["name"] == function);
    let number = |key| row.map_or(0, |it| it[key].as_u64().unwrap());
    (number("self_weight"), number("self_count"))
}

/// The samples whose folded stack satisfies `wanted`.
fn samples_where(capture: &Path, wanted: impl Fn(&str) -> bool) -> u64 {
    let folded = run(Command::new(program("unspool"))
        .args(["export", "--format", "folded", "--no-inlines"])
        .env_remove("DEBUGINFOD_URLS")
        .arg(capture));
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    let stacks = stacks.filter(|(stack, _)| wanted(stack));
    stacks.map(|(_, count)| count.parse::<u64>().unwrap()).sum()
}

/// At least `least` samples are in `spin`, and 99% of those have its whole chain.
#[track_caller]
fn assert_chain(capture: &Path, least: u64) {
    let hot = samples_where(capture, |stack| stack.ends_with(";spin"));
    let whole = samples_where(capture, |stack| {
        stack.contains(";_start;") && stack.ends_with(CHAIN)
    });
    assert!(hot >= least && whole * 100 >= hot * 99, "{whole} of {hot}");
}

/// The unwinder among a process's children.
fn unwinder_of(parent: i32) -> i32 {
    let is_unwinder = |pid: &i32| {
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        words.starts_with(b"unspool-unwinder\0")
    };
    wait_for("an unwinder", || {
        children(parent).into_iter().find(is_unwinder)
    })
}

/// Runs `test` in isolation for each route, with a user who may take it and the flag that does.
fn on_both_routes(test: impl Fn(&Place, User, &str)) {
    isolated(|| {
        let (bus, place) = (Bus::start(), Place::new());
        let _daemon = bus.start_daemon();
        test(&place, User::Root, "--via local");
        test(&place, User::Allowed, "--via daemon");
    });
}

/// Runs `test` with the command that records on each route or, outside a full run, by ptrace.
fn with_each_recorder(test: impl Fn(&Place, User, &str)) {
    match is_full_run() {
        true => {
            on_both_routes(|place, user, via| test(place, user, &format!("unspool record {via}")))
        }
        false => test(&Place::new(), User::Root, BY_PTRACE),
    }
}

//! The frames of each runtime. The true chains and lines are those in
//! the sources of `tests/fixtures/languages`.

mod dotnet;
mod go;
mod java;
mod java_changes;
mod javascript;
mod jits;
mod now;
mod php;
mod python;
mod ruby;

use unspool_tests::repository;

use super::*;

const CACHE: &str = "/var/cache/unspool-tests";
/// Runs a command with a `/tmp` and pids of its own, both of which end with it.
const CONTAINED: &str = "unshare --mount --pid --fork --mount-proc sh -c \
                         'mount -t tmpfs tmpfs /tmp; cp * /tmp 2>/dev/null; cd /tmp; exec \"$@\"' contained";

fn place_with(fixture: &str) -> Place {
    let place = Place::new();
    let source = repository("tests/fixtures/languages").join(fixture);
    fs::copy(source, place.join(fixture)).unwrap();
    place
}

fn read(capture: &impl AsRef<Path>, subcommand: &str, flags: &str) -> String {
    run(Command::new(program("unspool"))
        .args([subcommand, "--no-debuginfod", "--no-kernel"])
        .args(flags.split_whitespace())
        .arg(capture.as_ref()))
}

/// Stacks without their program's name, each between semicolons, and their weights.
#[derive(Debug)]
struct Stacks(Vec<(String, u64)>);

impl Stacks {
    fn of(capture: &impl AsRef<Path>, frames: &str) -> Self {
        // It shows no native frame, and an interpreter's DWARF is large.
        let is_language = frames.starts_with("language");
        let inlines = if is_language { "--no-inlines" } else { "" };
        let flags = format!("--label-cut-off {inlines} --frames {frames}");
        let folded = read(capture, "export", &flags);
        let parse = |line: &str| {
            let (stack, weight) = line.rsplit_once(' ').unwrap();
            let frames = stack.find(';').map_or("", |at| &stack[at..]);
            (format!("{frames};"), weight.parse().unwrap())
        };
        Self(folded.lines().map(parse).collect())
    }

    fn weight(&self, wanted: impl Fn(&str) -> bool) -> u64 {
        self.0
            .iter()
            .filter(|it| wanted(&it.0))
            .map(|it| it.1)
            .sum()
    }

    /// At least `least` samples go through `hot`, and 99% of those are whole and pass the test.
    #[track_caller]
    fn assert_mostly(&self, hot: &str, least: u64, is_true: impl Fn(&str) -> bool) {
        let hot = format!(";{hot};");
        let all = self.weight(|it| it.contains(&hot));
        let good = self.weight(|it| it.contains(&hot) && !it.contains("[cut off") && is_true(it));
        assert!(
            all >= least && good * 100 >= all * 99,
            "{good} of {all} in {self:#?}"
        );
    }

    /// Those that end so weigh as much as `count` waits that last a recording of this length.
    #[track_caller]
    fn assert_waits(&self, end: &str, count: u64, milliseconds: u64) {
        let each = self.weight(|it| it.ends_with(&format!(";{end};"))) / count / 1000;
        assert!(
            (milliseconds * 9 / 10..milliseconds * 2).contains(&each),
            "{each} ms of {end} in {self:#?}"
        );
    }

    /// Those through the chain's last function have it from their root on.
    #[track_caller]
    fn assert_chain(&self, chain: &str, least: u64) {
        let start = format!(";{chain};");
        self.assert_mostly(chain.rsplit(';').next().unwrap(), least, |it| {
            it.starts_with(&start)
        });
    }

    /// Hardly any has a mark for frames that are not known, and none has a call that the source lacks.
    #[track_caller]
    fn assert_only_calls(&self, calls: &[(&str, &str)]) {
        self.assert_no_false_call(calls);
        let unsure = self.weight(|it| it.contains(";[unknown") || it.contains(";[cut off"));
        assert!(unsure * 50 <= self.weight(|_| true), "{self:#?}");
    }

    #[track_caller]
    fn assert_no_false_call(&self, calls: &[(&str, &str)]) {
        for (stack, _) in &self.0 {
            let frames: Vec<_> = stack.split(';').collect();
            for pair in frames
                .windows(2)
                .filter(|it| calls.iter().any(|call| call.1 == it[1]))
            {
                assert!(
                    calls.contains(&(pair[0], pair[1])) || pair[0].starts_with('['),
                    "{stack}"
                );
            }
        }
    }
}

/// Most of each function's time is on the line of the fixture that ends with its name.
#[track_caller]
fn assert_lines(place: &Place, recorded: &Recorded, fixture: &str, functions: &[&str]) {
    assert_lines_of(place, (recorded, ""), fixture, functions);
}

/// The same with flags for the export.
#[track_caller]
fn assert_lines_of(
    place: &Place,
    (recorded, flags): (&Recorded, &str),
    fixture: &str,
    functions: &[&str],
) {
    let source = fs::read_to_string(place.join(fixture)).unwrap();
    let profile = place.join("lines.pb.gz");
    read(
        recorded,
        "export",
        &format!("{flags} -o {}", profile.display()),
    );
    let mut pprof = Command::new("/usr/bin/go");
    let table = run(pprof
        .args(["tool", "pprof", "-top", "-lines", "-cum", "-symbolize=none"])
        .arg(profile));
    for function in functions {
        let line = 1 + source
            .lines()
            .position(|it| it.ends_with(&format!(" {function}")))
            .unwrap();
        let row = table
            .lines()
            .find(|it| it.contains(&format!(" {function} ")));
        assert!(
            row.is_some_and(|it| it.ends_with(&format!("{fixture}:{line}"))),
            "{function}:{line} in {table}"
        );
    }
}

/// The capture has a function, and only with this file.
#[track_caller]
fn assert_file(recorded: &Recorded, function: &str, file: &str) {
    let (capture, mut files) = (recorded.capture(), Vec::new());
    for frame in capture.frames() {
        if let Body::Code(code) = frame.body
            && code.function.name == function.as_bytes()
        {
            files.push(String::from_utf8_lossy(code.function.file).into_owned());
        }
    }
    files.dedup();
    assert_eq!(files, [file]);
}

/// The row that a runtime's table of offsets gets from some headers is the one that it has.
#[track_caller]
fn assert_row_is_of(runtime: &str, headers: &str) {
    let make = repository("crates/runtimes/layouts/make");
    let row = Place::new().script(&format!("{} -n {runtime} {headers}", make.display()));
    let table = fs::read_to_string(repository(&format!(
        "crates/runtimes/src/{runtime}/layouts.in"
    )))
    .unwrap();
    assert!(row.contains("Layout") && table.contains(&row), "{row}");
}

/// Starts a command that prints a line when it is ready.
fn started(place: &Place, user: User, command: &str) -> Running {
    let _ = fs::remove_file(place.join("ready"));
    let process = Running::start(&mut place.shell(user, &format!("exec {command} >ready")));
    wait_until("it to be ready", || {
        place.join("ready").metadata().is_ok_and(|it| it.len() > 0)
    });
    process
}

/// Waits until a process has used half a second of CPU, and so is in its loop.
fn busy(place: &Place, user: User, command: &str) -> Running {
    let process = Running::start(&mut place.shell(user, &format!("exec {command}")));
    let clock =
        nix::time::ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(process.pid())).unwrap();
    wait_until("it to be busy", || {
        std::time::Duration::from(clock.now().unwrap()).as_millis() > 500
    });
    process
}

#[test]
#[ignore = "needs root, Sysprof 48, Python, a JDK and node; run tests/run"]
fn sysprof_shows_the_names_of_every_language() {
    isolated(|| {
        let place = java::place();
        let fixtures = repository("tests/fixtures/languages");
        let script = format!(
            "sh -c 'python3 {0}/chain.py plain 0.2; java Chain plain 0.3; {CACHE}/node26/bin/node {0}/chain.js plain 0.3'",
            fixtures.display()
        );
        let recorded = place.start(User::Root, &format!("-- {script}")).succeed();
        let text = run(unspool_tests::debian13("/usr/bin/sysprof-cat").arg(&recorded.path));
        for name in [
            "Outer.__init__ (chain.py)",
            "Chain.spin (Chain.java)",
            "spin (chain.js)",
        ] {
            assert!(
                text.contains(&format!("\"{name}\"")),
                "no {name} in\n{text}"
            );
        }
    });
}

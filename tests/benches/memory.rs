//! Finding leaks in running programs, what that costs them, and Python's bytes beside memray's.
//!
//! As root: `tests/bench memory [leaks|alone|redis|keys|memray|kills]`

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::Value;
use unspool_tests::{
    Bus, DEBIAN13, Running, Scratch, has_probes, isolate_this_program, median, program, random,
    repository, run, wanted_parts,
};

const PYTHON: &str = "/var/cache/unspool-tests/pypi/bin/python";
/// The runs of each program.
const RUNS: usize = 20;

fn unspool(folder: &Path, words: &str) -> Command {
    let mut command = Command::new(program("unspool"));
    command.args(words.split(' ')).current_dir(folder);
    command
}

/// Attaches by each route in turn.
fn attach(folder: &Path, pid: impl Display, words: &str) -> Command {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    let route = ["local", "daemon"][TURN.fetch_add(1, Ordering::Relaxed) % 2];
    unspool(
        folder,
        &format!("record -q --via {route} --memory -p {pid}{words}"),
    )
}

fn report(folder: &Path, words: &str) -> Value {
    serde_json::from_str(&run(&mut unspool(folder, &format!("report --json{words}")))).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn fixture(name: &str) -> PathBuf {
    repository("tests/fixtures/heap").join(name)
}

/// The bytes that a fixture has leaked, and its requests.
fn truth(folder: &Path) -> [f64; 2] {
    let bytes = fs::read(folder.join("truth")).unwrap_or_default();
    [0, 1].map(|at| {
        bytes
            .as_chunks()
            .0
            .get(at)
            .map_or(0.0, |it| u64::from_ne_bytes(*it) as f64)
    })
}

struct Leaky {
    name: &'static str,
    /// Its command, which takes the requests between two leaks as a last word.
    words: Vec<String>,
    source: &'static str,
    leak: f64,
}

impl Leaky {
    fn start(&self, folder: &Path, per_leak: f64) -> Running {
        let mut command = Command::new(&self.words[0]);
        Running::start(
            command
                .args(&self.words[1..])
                .arg(format!("{:.0}", per_leak.max(1.0)))
                .current_dir(folder),
        )
    }

    fn line(&self, mark: &str) -> usize {
        1 + fs::read_to_string(fixture(self.source))
            .unwrap()
            .lines()
            .position(|it| it.ends_with(mark))
            .unwrap()
    }

    /// Whether the leak came first, its rate over the true one, and whether the cache was said to keep growing.
    fn trial(&self, requests_a_minute: f64) -> (bool, f64, bool) {
        let scratch = Scratch::new();
        let server = self.start(scratch.path(), requests_a_minute * self.leak / 1e6);
        sleep(Duration::from_secs(4));
        let (before, start) = (truth(scratch.path())[0], Instant::now());
        run(&mut attach(scratch.path(), server.pid(), " -d 60"));
        let true_rate = (truth(scratch.path())[0] - before) * 60.0 / start.elapsed().as_secs_f64();
        drop(server);
        let report = report(scratch.path(), "");
        let places = report["growth"]["places"].as_array().unwrap();
        let at = |mark| {
            places
                .iter()
                .position(|it| it["frames"][0]["line"] == self.line(mark))
        };
        let grows = |at: Option<usize>| at.is_some_and(|it| places[it]["trend"] == "grows");
        let (leak, cache) = (at("The leak."), at("The cache."));
        let rate = leak.map_or(0.0, |it| number(&places[it]["bytes_a_minute"]));
        if leak != Some(0) || !grows(leak) {
            let brief = |it: &Value| {
                format!(
                    "{} {} {}",
                    it["frames"][0]["function"], it["trend"], it["quarters"]
                )
            };
            println!(
                "{} missed: {:?}",
                self.name,
                Vec::from_iter(places.iter().take(3).map(brief))
            );
        }
        (
            leak == Some(0) && grows(leak),
            rate / true_rate,
            grows(cache),
        )
    }

    fn requests_a_minute(&self) -> f64 {
        let scratch = Scratch::new();
        let _server = self.start(scratch.path(), 1e6);
        sleep(Duration::from_secs(4));
        let before = truth(scratch.path())[1];
        sleep(Duration::from_secs(2));
        30.0 * (truth(scratch.path())[1] - before)
    }
}

fn in_parallel<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    scope(|scope| {
        Vec::from_iter((0..count).map(|_| scope.spawn(&work)))
            .into_iter()
            .map(|it| it.join().unwrap())
            .collect()
    })
}

/// So many of each of the named programs share the machine.
fn leaks(scratch: &Scratch, names: &str, at_once: usize) {
    let text = |path: PathBuf| path.display().to_string();
    let programs = [
        Leaky {
            name: "C",
            words: vec![text(scratch.join("server")), "0".into(), "14".into()],
            source: "server.c",
            leak: 256.0,
        },
        Leaky {
            name: "Flask",
            words: vec![PYTHON.into(), text(fixture("app.py"))],
            source: "app.py",
            leak: 600.0,
        },
    ];
    let measure = |leaky: &Leaky| {
        let pace = median(in_parallel(at_once, || leaky.requests_a_minute()));
        let trials = Vec::from_iter(
            (0..RUNS / at_once).flat_map(|_| in_parallel(at_once, || leaky.trial(pace))),
        );
        let count =
            |is_such: fn(&&(bool, f64, bool)) -> bool| trials.iter().filter(is_such).count();
        println!(
            "{}, {:.0} requests a second: of {RUNS} runs the leak is first at its line in {}, and its rate within 20% in {}; the cache keeps growing in {}. Rates over the truth: {:.2?}",
            leaky.name,
            pace / 60.0,
            count(|it| it.0),
            count(|it| (it.1 - 1.0).abs() <= 0.2),
            count(|it| it.2),
            Vec::from_iter(trials.iter().map(|it| it.1)),
        );
    };
    scope(|scope| {
        programs
            .iter()
            .filter(|it| names.contains(it.name))
            .for_each(|it| drop(scope.spawn(|| measure(it))))
    });
}

fn in_debian13(words: &str) -> Command {
    let mut command = Command::new("chroot");
    command.arg(DEBIAN13).args(words.split(' '));
    command
}

fn start_redis() -> Running {
    let server = Running::start(
        in_debian13(
            "redis-server --port 0 --unixsocket /tmp/bench.sock --save  --loglevel nothing",
        )
        .stdout(Stdio::null()),
    );
    sleep(Duration::from_secs(1));
    server
}

fn redis(scratch: &Scratch) {
    let server = start_redis();
    for load in ["-n 250000", "-n 2500000 -P 16"] {
        let seconds = || {
            let start = Instant::now();
            run(&mut in_debian13(&format!(
                "redis-benchmark -q -s /tmp/bench.sock -t set,get -r 100000 {load}"
            )));
            start.elapsed().as_secs_f64()
        };
        seconds();
        // A machine's speed drifts, so each run is set against those on both sides of it.
        let mut alone = seconds();
        let slowdown = |_| {
            let mut recorder = Running::start(&mut attach(scratch.path(), server.pid(), ""));
            sleep(Duration::from_millis(500));
            let probed = seconds();
            recorder.signal(nix::sys::signal::SIGINT);
            recorder.wait();
            let before = std::mem::replace(&mut alone, seconds());
            100.0 * (2.0 * probed / (before + alone) - 1.0)
        };
        let all = Vec::from_iter((0..RUNS).map(slowdown));
        println!(
            "redis-benchmark {load}: {:+.1}%, the median of {all:.1?}. {}",
            median(all.clone()),
            report(scratch.path(), "")["warnings"]
        );
    }
}

/// Redis makes one entry for each new key, and its allocator has no census.
fn keys(scratch: &Scratch) {
    for load in ["-c 4", "-c 50", "-P 16"] {
        let server = start_redis();
        let words = format!(
            "redis-benchmark -q -s /tmp/bench.sock {load} -r 2000000000 -n 2000000000 set __rand_int__ x"
        );
        let _client = Running::start(in_debian13(&words).stdout(Stdio::null()));
        let keys = || {
            run(&mut in_debian13("redis-cli -s /tmp/bench.sock dbsize"))
                .trim()
                .parse::<f64>()
                .unwrap()
        };
        sleep(Duration::from_secs(1));
        let before = keys();
        run(&mut attach(scratch.path(), server.pid(), " -d 60"));
        let (made, report) = (keys() - before, report(scratch.path(), ""));
        let mut functions = report["functions"].as_array().unwrap().iter();
        let entries = functions.find(|it| it["name"] == "dictInsertAtPosition");
        println!(
            "redis-benchmark {load}: {made} new keys in a minute, of which the estimate is {:.2} times",
            entries.map_or(0.0, |it| number(&it["total_count"])) / made
        );
    }
}

fn memray(scratch: &Scratch) {
    let (script, folder) = (fixture("tables.py").display().to_string(), scratch.path());
    let python = |words: &str| {
        let mut command = Command::new(PYTHON);
        command.args(words.split(' ')).current_dir(folder);
        command
    };
    let pinned = |words: &str| {
        let mut command = Command::new("taskset");
        command
            .args(format!("-c 0 {PYTHON} {words}").split(' '))
            .current_dir(folder);
        command
    };
    let ours = || {
        unspool(
            folder,
            &format!("record -q --memory taskset -c 0 {PYTHON} {script}"),
        )
    };
    let peer = |flags: &str| pinned(&format!("-m memray run -q -f {flags} {script}"));
    let seconds =
        |mut command: Command| -> [f64; 2] { serde_json::from_str(&run(&mut command)).unwrap() };
    // A machine's speed drifts by more than is to be measured, so each run shares a core with one that is left alone.
    let measure = |name: &str, make: &dyn Fn() -> Command| {
        let all = Vec::from_iter((0..9).map(|_| {
            scope(|scope| {
                let alone = scope.spawn(|| seconds(pinned(&script)));
                100.0 * (seconds(make())[0] / alone.join().unwrap()[0] - 1.0)
            })
        }));
        let [busy, passed] = seconds(make());
        println!(
            "{name}: {:+.1}% of CPU time, the median of {all:.1?}. By itself it waits for {:.1}% of its time.",
            median(all.clone()),
            100.0 * (1.0 - busy / passed)
        );
    };
    measure("Unspool", &ours);
    measure("memray", &|| peer("-o peer"));
    measure("memray with native frames", &|| peer("--native -o native"));
    let wall = |mut command: Command| {
        let start = Instant::now();
        run(&mut command);
        start.elapsed().as_secs_f64()
    };
    let apart = Scratch::new();
    let short = ["", " --stacks copy"].map(|it| {
        median(Vec::from_iter((0..9).map(|_| {
            wall(unspool(
                apart.path(),
                &format!("record -q --memory{it} ls -l"),
            ))
        })))
    });
    println!("seconds to record `ls -l`, with probes and without: {short:.3?}");
    let (peer, report) = (
        run(&mut python(&format!(
            "{} peer",
            fixture("by_memray.py").display()
        ))),
        report(folder, ""),
    );
    for (name, bytes) in serde_json::from_str::<Value>(&peer)
        .unwrap()
        .as_object()
        .unwrap()
    {
        let row = report["functions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == **name);
        let ours = row.map_or(0.0, |it| number(&it["total_weight"]));
        println!(
            "{name}: {:.1} MB, {:+.1}% from memray",
            ours / 1e6,
            100.0 * (ours / number(bytes) - 1.0)
        );
    }
}

fn kills(scratch: &Scratch) {
    let server = || {
        let mut command = Command::new(scratch.join("server"));
        command
            .args(["0", "1", "1000", "500000"])
            .current_dir(scratch.path())
            .stdout(Stdio::piped());
        command
    };
    let (expected, mut attaches, mut faults, mut left) = (run(&mut server()), 0, 0, 0);
    while attaches < 200 {
        let mut child = server().spawn().unwrap();
        while attaches < 200 && child.try_wait().unwrap().is_none() {
            let mut recorder = attach(scratch.path(), child.id(), "");
            let mut recorder = Running::start(recorder.stderr(Stdio::null()));
            sleep(Duration::from_micros(100_000 + random(300_000) as u64));
            // One that comes too late for the program does not count.
            let counts = child.try_wait().unwrap().is_none();
            recorder.signal(
                [nix::sys::signal::SIGKILL, nix::sys::signal::SIGINT]
                    [usize::from(attaches % 8 < 2)],
            );
            recorder.wait();
            let is_left = (0..100).all(|_| {
                has_probes(child.id() as i32) && (sleep(Duration::from_millis(10)), true).1
            });
            (attaches, left) = (attaches + usize::from(counts), left + usize::from(is_left));
        }
        let output = child.wait_with_output().unwrap();
        faults += usize::from(!output.status.success() || output.stdout != expected.as_bytes());
    }
    println!(
        "{attaches} attaches: {faults} runs failed or printed something else, and {left} times a probe was left after a second"
    );
}

fn main() {
    isolate_this_program();
    let bus = Bus::start();
    let _daemon = bus.start_daemon();
    let scratch = Scratch::new();
    scratch.compile_with("gcc", "heap/server.c", "server", &["-g", "-pthread"]);
    let parts: [(_, fn(&Scratch)); 6] = [
        ("leaks", |it| leaks(it, "C Flask", 5)),
        ("alone", |it| leaks(it, "Flask", 2)),
        ("redis", redis),
        ("keys", keys),
        ("memray", memray),
        ("kills", kills),
    ];
    wanted_parts(parts).for_each(|part| part(&scratch));
}

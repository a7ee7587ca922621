//! What `--wall` reports and costs: `tests/bench waits [shares|ping|sleepers|redis]`
//!
//! The true times are those that `waits.c` measures itself.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use serde_json::Value;
use unspool_tests::{
    Bus, Running, Scratch, User, children, debian13, isolate_this_program, median, program, run,
    wait_until, wanted_parts,
};

const ROUNDS: usize = 9;
const SWITCHES_A_SECOND: f64 = 200_000.0;
const USERS: [(&str, User); 3] = [
    ("root", User::Root),
    ("record-own", User::OwnOnly),
    ("no privilege", User::Denied),
];

struct Bench(Scratch);

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn rows<'a>(report: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    report[key].as_array().into_iter().flatten()
}

fn weight_of(report: &Value, key: &str, name: &str, weight: &str) -> f64 {
    rows(report, key)
        .find(|it| it["name"] == name)
        .map_or(0.0, |it| number(&it[weight]))
}

impl Bench {
    fn unspool(&self, user: User) -> Command {
        let _ = fs::remove_file(self.0.join("output"));
        let mut command = user.command(program("unspool"));
        command
            .args(["record", "-q", "--wall", "-o"])
            .arg(self.0.join("output"));
        command
    }

    fn perf(&self) -> Command {
        let mut command = debian13("/usr/bin/perf");
        command.args("record -qN -e sched:sched_switch --call-graph dwarf -o".split(' '));
        command.arg(self.0.join("perf.data")).stderr(Stdio::null());
        command
    }

    /// Runs the program, and returns what it says of itself.
    fn truth(&self, recorder: Option<Command>, arguments: &str) -> BTreeMap<String, f64> {
        let mut command = recorder.unwrap_or_else(|| Command::new("env"));
        let printed = run(command
            .arg("--")
            .arg(self.0.join("waits"))
            .args(arguments.split(' ')));
        let pairs = printed.lines().filter_map(|it| it.split_once(' '));
        pairs
            .map(|(name, value)| (name.into(), value.parse().unwrap()))
            .collect()
    }

    fn report(&self, flags: &[&str]) -> Value {
        let mut command = Command::new(program("unspool"));
        command
            .args(["report", "--json", "--no-debuginfod"])
            .args(flags);
        serde_json::from_str(&run(command.arg(self.0.join("output")))).unwrap()
    }

    fn shares(&self) {
        println!(
            "\nComputing, sleeping, on a pipe and on a mutex for 3 s: true and reported %; each thread's total, in % of its life"
        );
        for (unit, (name, user)) in [2000, 100]
            .into_iter()
            .flat_map(|unit| USERS.map(|it| (unit, it)))
        {
            let truth = self.truth(Some(self.unspool(user)), &format!("shares {unit} 3000"));
            let (report, life) = (self.report(&[]), truth["shares"] / 100.0);
            let share = |it: &str| {
                format!(
                    "{:.1} {:.1}",
                    truth[it] / life,
                    weight_of(&report, "functions", it, "total_weight") / life
                )
            };
            let total = |thread, its_life: &str| {
                100.0 * weight_of(&report, "threads", thread, "weight") / truth[its_life]
            };
            println!(
                "  phases of {unit:>4} µs and more, {name:12}  {}   {:.1} {:.1}",
                ["compute", "take_nap", "read_pipe", "take_lock"]
                    .map(share)
                    .join(" | "),
                total("waits", "shares"),
                total("holder", "holder"),
            );
        }
    }

    fn lost_by_perf(&self) -> String {
        let text = run(debian13("/usr/bin/perf")
            .args(["report", "--stats", "-i"])
            .arg(self.0.join("perf.data")));
        let sample_line = text.lines().find(|it| it.contains(" SAMPLE events"));
        let written = sample_line.and_then(|it| it.split_whitespace().nth(2));
        format!("{} written", written.unwrap_or("none"))
    }

    fn ping(&self) {
        let rate = |truth: &BTreeMap<String, f64>| 1e9 * truth["switches"] / truth["ping"];
        let mut work = 1000.0;
        for _ in 0..8 {
            work *= rate(&self.truth(None, &format!("ping 20000 {work:.0} 0"))) / SWITCHES_A_SECOND;
        }
        for (title, arguments) in [
            ("on one CPU", format!("ping 100000 {work:.0} 0")),
            ("on one CPU, flat out", "ping 200000 0 0".into()),
            ("on two CPUs, flat out", "ping 40000 0 1".into()),
        ] {
            let alone = self.truth(None, &arguments);
            println!(
                "\nPing-pong {title}, {:.0} switches a second: % longer; the second thread's total in % of its life; loss",
                rate(&alone)
            );
            // It takes no samples, so all that it costs is the kernel's moving and counting of events.
            let counted = (0..ROUNDS).map(|_| {
                let mut perf = debian13("/usr/bin/perf");
                perf.args("stat -o /dev/null -e cpu-clock,context-switches".split(' '));
                let alone = self.truth(None, &arguments)["ping"];
                100.0 * (self.truth(Some(perf), &arguments)["ping"] / alone - 1.0)
            });
            println!("  {:12} {:>7.1}", "perf stat", median(counted.collect()));
            for (name, user) in USERS
                .map(|(name, user)| (name, Some(user)))
                .into_iter()
                .chain([("perf", None)])
            {
                let (mut longer, mut totals, mut loss) = (Vec::new(), Vec::new(), String::new());
                for _ in 0..if user.is_some() { ROUNDS } else { 3 } {
                    let alone = self.truth(None, &arguments)["ping"];
                    let truth = self.truth(
                        Some(user.map_or_else(|| self.perf(), |it| self.unspool(it))),
                        &arguments,
                    );
                    longer.push(100.0 * (truth["ping"] / alone - 1.0));
                    if user.is_none() {
                        loss = format!("{} of {} switches", self.lost_by_perf(), truth["switches"]);
                        continue;
                    }
                    let report = self.report(&[]);
                    totals.push(
                        100.0 * weight_of(&report, "threads", "pong", "weight") / truth["ping"],
                    );
                    loss += &format!("{} ", report["lost"]);
                }
                let total = (!totals.is_empty()).then(|| format!("{:.1}", median(totals)));
                println!(
                    "  {name:12} {:>7.1} {:>7}   {loss}",
                    median(longer),
                    total.unwrap_or_default()
                );
            }
        }
    }

    fn sleepers(&self) {
        println!(
            "\nAttached to sleeping threads: ms of the recorder's CPU in 5 s of sleep; s to start and to end; % of their time in the report"
        );
        for (count, (name, user)) in [1, 5000]
            .into_iter()
            .flat_map(|count| USERS.map(|it| (count, it)))
        {
            let mut command = user.command(self.0.join("waits"));
            let process = Running::start(
                command
                    .args(["hang", &count.to_string(), "1"])
                    .stdout(Stdio::null()),
            );
            wait_until("the threads", || {
                unspool_perf::tasks::threads(process.pid()).count() > count
            });
            let began = std::time::Instant::now();
            let mut recorder = self.unspool(user);
            let mut recorder =
                Running::start(recorder.args(["-d", "8s", "-p", &process.pid().to_string()]));
            sleep(Duration::from_millis(2800));
            let cpu = || -> Duration {
                let others =
                    unspool_perf::tasks::with_descendants(&children(std::process::id() as i32));
                let clock = |&pid: &i32| {
                    clock_gettime(ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).ok()?).ok()
                };
                others.iter().filter_map(clock).map(Duration::from).sum()
            };
            let before = cpu();
            sleep(Duration::from_secs(5));
            let used = cpu().saturating_sub(before);
            assert!(recorder.wait().success());
            let (extra, report) = (began.elapsed().as_secs_f64() - 8.0, self.report(&[]));
            let share = weight_of(&report, "functions", "sleeper", "total_weight")
                / 1e7
                / number(&report["seconds"])
                / count as f64;
            println!(
                "  {count:>4} threads, {name:12} {:>6.1} {extra:>6.2} {share:>6.1}",
                used.as_secs_f64() * 1e3
            );
        }
    }

    fn redis(&self) {
        run(Command::new("ip").args(["link", "set", "lo", "up"]));
        let mut server = debian13("/usr/bin/redis-server");
        server
            .args(["--bind", "127.0.0.1", "--appendonly", "yes", "--dir"])
            .arg(self.0.path());
        let server = Running::start(server.stdout(Stdio::null()));
        wait_until("Redis", || {
            std::net::TcpStream::connect("127.0.0.1:6379").is_ok()
        });
        let load = || {
            let began = std::time::Instant::now();
            run(debian13("/usr/bin/redis-benchmark")
                .args("-q -c 8 -n 100000 -t set,get,lpush".split(' ')));
            began.elapsed().as_secs_f64()
        };
        let alone = load();
        let mut recorder = Running::start(
            self.unspool(User::Root)
                .args(["-p", &server.pid().to_string()]),
        );
        sleep(Duration::from_millis(300));
        let recorded = load();
        recorder.signal(nix::sys::signal::Signal::SIGINT);
        recorder.wait();
        println!(
            "\nRedis under load, in {recorded:.1} s against {alone:.1} s alone: s of waiting, and % of it in whole stacks"
        );
        for (title, flags) in [
            ("all threads", String::new()),
            ("the main thread", format!("-t {}", server.pid())),
        ] {
            let mut export = Command::new(program("unspool"));
            export
                .args("export --no-debuginfod --label-cut-off --state blocked,runnable".split(' '));
            let folded = run(export
                .args(flags.split_whitespace())
                .arg(self.0.join("output")));
            let seconds =
                |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() / 1e6;
            let all: f64 = folded.lines().map(seconds).sum();
            let cut: f64 = folded
                .lines()
                .filter(|it| it.contains(";[cut off"))
                .map(seconds)
                .sum();
            println!("  {title:16} {all:>6.2} {:>7.2}", 100.0 * (1.0 - cut / all));
        }
    }
}

fn main() {
    isolate_this_program();
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    run(Command::new("mount").args(["-t", "tracefs", "tracefs", "/sys/kernel/tracing"]));
    let (bus, bench) = (Bus::start(), Bench(Scratch::new()));
    let _daemon = bus.start_daemon();
    bench
        .0
        .compile("waits.c", &["-pthread", "-Wno-unused-result"]);
    let parts = [
        ("shares", Bench::shares as fn(&Bench)),
        ("ping", Bench::ping),
        ("sleepers", Bench::sleepers),
        ("redis", Bench::redis),
    ];
    wanted_parts(parts).for_each(|part| part(&bench));
}

//! What a program loses to a profiler.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use unspool_tests::{debian13, program, run};

use crate::figures::Series;
use crate::load::Loads;

/// Unspool's copy is of 64 KiB and perf's of 8, so perf is also run with the larger one.
const PROFILERS: [&str; 5] = [
    "perf record -g",
    "unspool record",
    "unspool record --stacks=copy",
    "perf record --call-graph=dwarf",
    "perf record --call-graph=dwarf,65528",
];

/// The profiler's command, to which the program's is to be added.
fn command_of(profiler: &str, frequency: u32, output: &Path) -> Command {
    let (name, arguments) = profiler.split_once(' ').unwrap();
    let (mut command, flags) = match name {
        "perf" => (debian13("/usr/bin/perf"), "--no-buildid --no-bpf-event"),
        _ => (Command::new(program(name)), ""),
    };
    command.args(arguments.split(' ').chain(flags.split_whitespace()));
    // Unspool samples at the rate next to a round one, so perf is given that too.
    command.arg(format!("-F{}", frequency * 971 / 1000));
    command.args(["-q", "-o"]).arg(output).arg("--");
    command
}

struct Contest<'a> {
    loads: &'a Loads,
    profilers: &'a [&'a str],
    frequency: u32,
    turns: usize,
}

impl Contest<'_> {
    /// For each turn, a figure of the script's run under each profiler, and last of its run alone.
    fn run(&self, script: &str, figure: impl Fn(&mut Command) -> f64) -> Vec<Vec<f64>> {
        let output = self.loads.scratch.join("slowdown.out");
        // perf puts its own folder, in the Debian 13 root, first in the path.
        let path = format!("PATH={}", std::env::var("PATH").unwrap());
        let figure = |index: usize| {
            let under = |profiler: &&str| command_of(profiler, self.frequency, &output);
            let mut command = self.profilers.get(index).map_or(Command::new("env"), under);
            command.args(["/usr/bin/env", &path, "sh", "-c", script]);
            let figure = figure(command.current_dir(self.loads.scratch.path()));
            let _ = std::fs::remove_file(&output);
            figure
        };
        let count = self.profilers.len() + 1;
        // Each goes first in turn, since a run leaves the kernel some work for the next.
        let turn = |number: usize| {
            let mut figures: Vec<_> = (0..count).map(|at| figure((at + number) % count)).collect();
            figures.rotate_right(number % count);
            figures
        };
        (0..self.turns).map(turn).collect()
    }
}

fn mean_printed(command: &mut Command) -> f64 {
    let printed = run(command);
    let figures: Vec<f64> = printed.lines().map(|line| line.parse().unwrap()).collect();
    figures.iter().sum::<f64>() / figures.len() as f64
}

fn seconds_taken(command: &mut Command) -> f64 {
    let began = Instant::now();
    run(command);
    began.elapsed().as_secs_f64()
}

fn on_every_core(line: &str) -> String {
    let cores = std::thread::available_parallelism().unwrap().get();
    format!("({line}) & ").repeat(cores) + "wait"
}

fn percent_longer(turns: &[Vec<f64>], index: usize) -> Series {
    Series::of(turns, |turn| {
        (turn[index] / turn[turn.len() - 1] - 1.0) * 100.0
    })
    .likely_medians()
}

fn more(turns: &[Vec<f64>], index: usize, scale: f64) -> Series {
    Series::of(turns, |turn| (turn[index] - turn[turn.len() - 1]) * scale).likely_medians()
}

pub fn empty(loads: &Loads) {
    println!("\nA command that does nothing: ms of CPU, and ms by the clock, that a profiler adds");
    let contest = Contest {
        loads,
        profilers: &PROFILERS[..3],
        frequency: 1000,
        turns: 3 * crate::rounds(),
    };
    let cpu_seconds = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
        (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
    };
    let cpu = contest.run(":", |command| {
        let before = cpu_seconds();
        run(command);
        cpu_seconds() - before
    });
    let wall = contest.run(":", seconds_taken);
    for (index, name) in contest.profilers.iter().enumerate() {
        let [cpu, wall] = [&cpu, &wall].map(|turns| more(turns, index, 1e3));
        println!("  {name:38} {cpu:24.1} {wall:24.1}");
    }
}

/// With every core busy, the profiler's own CPU time is taken from the program too.
pub fn measure(loads: &Loads) {
    println!(
        "\nA CPU-bound program at 971 Hz, against its run alone, with 95% intervals: % longer; % more of its time interrupted; the same with one on every core, and that over perf -g's"
    );
    let contest = Contest {
        loads,
        profilers: &PROFILERS,
        frequency: 1000,
        turns: 7 * crate::rounds(),
    };
    let scripts = [
        "./load rounds 3000",
        "./load away 1000",
        &on_every_core("./load away 1000"),
    ];
    let [times, single, all] = scripts.map(|script| contest.run(script, mean_printed));
    for (index, name) in PROFILERS.into_iter().enumerate() {
        let total = more(&all, index, 100.0);
        println!(
            "  {name:38} {:24.2} {:24.2} {total:24.2} {:5.2}x",
            percent_longer(&times, index),
            more(&single, index, 100.0),
            total.median() / more(&all, 0, 100.0).median()
        );
    }
}

/// In a longer run, reading the first files hardly counts.
pub fn total(loads: &Loads) {
    println!("\nOne on every core for 5 s: % more of its time interrupted, with 95% intervals");
    let contest = Contest {
        loads,
        profilers: &PROFILERS[..2],
        frequency: 1000,
        turns: 3 * crate::rounds(),
    };
    let turns = contest.run(&on_every_core("./load away 5000"), mean_printed);
    for (index, name) in contest.profilers.iter().enumerate() {
        println!("  {name:38} {:24.2}", more(&turns, index, 100.0));
    }
}

/// A build's own noise hides what 1 kHz costs it, so these are sampled ten times as often.
pub fn builds(loads: &Loads) {
    println!(
        "\nThe same work on every core at 9,710 Hz, start and end included: % longer than alone, with 95% intervals, for gcc, programs that live for 2 ms, and cargo"
    );
    let profilers = &PROFILERS[..4];
    let contest = Contest {
        loads,
        profilers,
        frequency: 10_000,
        turns: 3 * crate::rounds(),
    };
    let gcc = format!("for round in 1 2; do {}; done", loads.gcc_build());
    let brief = "for round in $(seq 500); do ./load rounds 40 >/dev/null; done";
    let scripts = [
        on_every_core(&gcc),
        on_every_core(brief),
        loads.cargo_build(),
    ];
    let results = scripts.map(|script| contest.run(&script, seconds_taken));
    for (index, name) in profilers.iter().enumerate() {
        let figures = results
            .iter()
            .map(|turns| format!(" {:24.1}", percent_longer(turns, index)));
        println!("  {name:38}{}", String::from_iter(figures));
    }
}

pub fn interrupt(loads: &Loads) {
    println!(
        "\nµs that a program is held up, with a core to spare: by a sample under perf -g, Unspool and its copy; at the longest under the same three, and alone"
    );
    let contest = Contest {
        loads,
        profilers: &PROFILERS[..3],
        frequency: 1000,
        turns: 3 * crate::rounds(),
    };
    let shapes = [
        ("40 frames", 0, 0),
        ("one frame of 1 MiB", 1, 1 << 20),
        ("8 MiB in 512 frames", 512, 16 << 10),
        ("5,000 frames in 1 MiB", 5000, 200),
        ("7,950 frames in 16 MiB", 7950, 2 << 10),
    ];
    for (name, frames, size) in shapes {
        let script = |mode| format!("ulimit -s 32768; ./load {mode} 500 {frames} {size}");
        let [shares, longest] =
            ["away", "longest"].map(|it| contest.run(&script(it), mean_printed));
        print!("  {name:24}");
        for index in 0..3 {
            print!(" {:7.1}", more(&shares, index, 1e6 / 971.0).median());
        }
        for index in 0..4 {
            print!(
                " {:7.0}",
                Series::of(&longest, |turn| turn[index] * 1e6).median()
            );
        }
        println!();
    }
}

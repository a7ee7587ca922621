//! What a CPU-bound program loses to a profiler at 1 kHz.

use std::path::Path;
use std::process::Command;

use unspool_tests::{debian13, program, run};

use crate::figures::Series;
use crate::load::Loads;

const TURNS: usize = 41;
/// By default Unspool copies 64 KiB of stack and perf 8, so each is also run with the other's size.
const PROFILERS: [&str; 5] = [
    "unspool record",
    "perf record --call-graph=dwarf,65528",
    "unspool record --stack-size=8k",
    "perf record --call-graph=dwarf",
    "perf record -g",
];

/// The profiler's command, to which the program's is to be added.
fn command_of(profiler: &str, output: &Path) -> Command {
    let (name, arguments) = profiler.split_once(' ').unwrap();
    let (mut command, flags) = match name {
        "perf" => (debian13("/usr/bin/perf"), "--no-buildid --no-bpf-event"),
        _ => (Command::new(program(name)), ""),
    };
    command.args(arguments.split(' ').chain(flags.split_whitespace()));
    command.args(["-q", "-F1000", "-o"]).arg(output).arg("--");
    command
}

/// For each turn, what the copies of the load print on average under each profiler, and last alone.
fn turns(loads: &Loads, load: &str, copies: usize) -> Vec<Vec<f64>> {
    let output = loads.scratch.join("slowdown.out");
    let script = format!("'{}' {load} & ", loads.program.display()).repeat(copies) + "wait";
    let figure = |index: usize| {
        let profiler = PROFILERS.get(index);
        let mut command = profiler.map_or(Command::new("env"), |it| command_of(it, &output));
        let printed = run(command.args(["/bin/sh", "-c", &script]));
        let figures = printed.lines().map(|line| line.parse::<f64>().unwrap());
        figures.sum::<f64>() / copies as f64
    };
    let count = PROFILERS.len() + 1;
    // Each goes first in turn, since a run leaves the kernel some work for the next.
    let turn = |number: usize| {
        let mut figures: Vec<_> = (0..count).map(|at| figure((at + number) % count)).collect();
        figures.rotate_right(number % count);
        figures
    };
    (0..TURNS).map(turn).collect()
}

pub fn measure(loads: &Loads) {
    println!(
        "\nA CPU-bound program at 1 kHz, against its run alone, with 95% intervals: % longer; % more of its time interrupted; the same with one on every core"
    );
    let cores = std::thread::available_parallelism().unwrap().get();
    let times = turns(loads, "rounds 3000", 1);
    let shares = [1, cores].map(|copies| turns(loads, "away 1000", copies));
    let alone = PROFILERS.len();
    for (index, name) in PROFILERS.into_iter().enumerate() {
        let longer = Series::of(&times, |turn| (turn[index] / turn[alone] - 1.0) * 100.0);
        print!("  {name:38} {:24.2}", longer.likely_medians());
        for turns in &shares {
            let more = Series::of(turns, |turn| (turn[index] - turn[alone]) * 100.0);
            print!(" {:24.2}", more.likely_medians());
        }
        println!();
    }
}

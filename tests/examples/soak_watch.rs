//! Watches a million short processes of 10,000 binaries, and fails if the watch grows.
//!
//! Run it with `tests/soak watch [PROCESSES [BINARIES]]`.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::Signal;
use unspool_tests::{
    Running, Scratch, Store, children, isolate_this_program, open_descriptors, program,
    status_field,
};

const COLUMNS: [&str; 4] = ["KiB", "descriptors", "threads", "mappings"];
/// How much each may rise, from a rest after a quarter of the run to one at its end.
const SLACK: [usize; 4] = [2048, 4, 2, 16];
/// A file is kept for a minute after its last use.
const REST: Duration = Duration::from_secs(75);
const ROUNDS: u32 = 20;
const LOADS: u32 = 2;

/// Of a process and all below it. The rings, whose size is fixed, are not anonymous memory.
fn read(pid: i32) -> [usize; 4] {
    let number = |field| {
        status_field(pid, field)
            .expect("it is alive")
            .trim_end_matches(" kB")
            .parse()
            .unwrap()
    };
    let mappings = fs::read_to_string(format!("/proc/{pid}/maps"))
        .unwrap()
        .lines()
        .count();
    let own = [
        number("RssAnon"),
        open_descriptors(pid),
        number("Threads"),
        mappings,
    ];
    children(pid).into_iter().map(read).fold(own, |sum, more| {
        std::array::from_fn(|at| sum[at] + more[at])
    })
}

fn main() {
    isolate_this_program();
    let argument = |index, default: u32| {
        std::env::args()
            .nth(index)
            .map_or(default, |it| it.parse().expect("a number"))
    };
    let each =
        [argument(1, 1_000_000), argument(2, 10_000)].map(|it| (it / ROUNDS / LOADS).to_string());
    let (scratch, store) = (Scratch::new(), Store::start("200"));
    let churn = scratch.compile("churn.c", &["-Wl,--build-id=0x5555555555555555"]);
    // At the usual rate most of the binaries would never be sampled, and so never be read.
    let mut command = Command::new(program("unspool"));
    command.args([
        "watch",
        "-F",
        "499",
        "--keep",
        "1m",
        "--dir",
        "kept",
        "--otlp",
        &store.url(),
    ]);
    let mut watch = Running::start(command.current_dir(scratch.path()).env("no_proxy", "*"));

    println!(
        "seconds{}",
        COLUMNS.map(|name| format!("{name:>14}")).concat()
    );
    let (began, mut at_rest) = (Instant::now(), Vec::new());
    for round in 1..=ROUNDS {
        let start =
            |_| Running::start(Command::new(&churn).args(&each).current_dir(scratch.path()));
        for mut load in Vec::from_iter((0..LOADS).map(start)) {
            assert!(load.0.wait().unwrap().success());
        }
        println!(
            "{:>7}{}",
            began.elapsed().as_secs(),
            read(watch.pid()).map(|it| format!("{it:>14}")).concat()
        );
        if round == ROUNDS / 4 || round == ROUNDS {
            thread::sleep(REST);
            at_rest.push(read(watch.pid()));
            for child in children(watch.pid()) {
                println!(
                    "at rest, {}: {:?}",
                    status_field(child, "Name").unwrap(),
                    read(child)
                );
            }
        }
    }
    watch.signal(Signal::SIGTERM);
    assert!(watch.wait().success(), "the watch failed");

    let named = store
        .series()
        .into_iter()
        .filter(|it| it["stacks"].to_string().contains(";main"));
    let programs = BTreeSet::from_iter(named.map(|it| it["labels"]["service.name"].to_string()));
    println!(
        "{} programs reached the store with their names",
        programs.len()
    );
    unspool_tests::assert_flat(&COLUMNS, &SLACK, [&at_rest[0], &at_rest[1]]);
}

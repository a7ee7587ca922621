//! Records the whole machine for ten minutes under process churn, while a thousand other
//! recordings come and go, and fails if the daemon or the long-running unwinder grows.
//!
//! Run it with `tests/soak [SECONDS [RECORDINGS]]`.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::Signal;
use serde_json::Value;
use unspool_tests::{
    Bus, Running, Scratch, User, children, isolate_this_program, open_descriptors, program, run,
    status_field, wait_for, wait_until,
};

const COLUMNS: [&str; 6] = [
    "daemon KiB",
    "descriptors",
    "threads",
    "unwinder KiB",
    "descriptors",
    "mappings",
];
/// How much each may rise, from a rest after a quarter of the run to one at its end.
const SLACK: [usize; 6] = [512, 4, 2, 512, 4, 8];
/// The unwinder keeps a file for ten seconds after its last use, so what it holds in between
/// depends on the pace of the churn.
const REST: Duration = Duration::from_secs(15);
const ROWS_PRINTED: u32 = 20;
/// Short-lived processes for each short recording.
const CHURN: usize = 20;

type Reading = [usize; 6];

fn read(daemon: i32, unwinder: i32) -> Reading {
    let number = |pid, field| {
        let text = status_field(pid, field).expect("the process is alive");
        text.trim_end_matches(" kB").parse().unwrap()
    };
    let maps = fs::read_to_string(format!("/proc/{unwinder}/maps")).unwrap();
    // The rings, whose size is fixed, are not anonymous memory.
    [
        number(daemon, "RssAnon"),
        open_descriptors(daemon),
        number(daemon, "Threads"),
        number(unwinder, "RssAnon"),
        open_descriptors(unwinder),
        maps.lines().count(),
    ]
}

fn record(user: User, flags: &[&str]) -> Command {
    let mut command = user.command(program("unspool"));
    command.args(["record", "--via", "daemon", "-q", "-o", "/dev/null"]);
    command.args(flags).process_group(0);
    command
}

/// Runs a program that no unwinder has seen before, as a build does, many times.
fn churn(fixture: &Path) {
    let fresh = fixture.with_extension("fresh");
    fs::copy(fixture, &fresh).unwrap();
    for _ in 0..CHURN {
        run(Command::new(&fresh).arg("1"));
    }
    fs::remove_file(fresh).unwrap();
}

fn short_recording(round: u32, fixture: &Path) {
    let fixture = fixture.to_str().unwrap();
    match round % 4 {
        0 => drop(run(&mut record(User::AlsoAllowed, &["--", fixture, "10"]))),
        1 => drop(run(&mut record(User::OwnOnly, &["--", fixture, "10"]))),
        2 => drop(run(&mut record(User::AlsoAllowed, &["-a", "-d", "20ms"]))),
        _ => {
            // This client is killed once it has started.
            let mut command = record(User::AlsoAllowed, &["-a", "--json", "1"]);
            let mut client = Running::start(command.stdout(Stdio::piped()));
            let events = serde_json::Deserializer::from_reader(client.0.stdout.as_mut().unwrap());
            let first: Value = events.into_iter().next().unwrap().unwrap();
            assert_eq!(first["event"], "started", "{first}");
        }
    }
}

fn main() {
    isolate_this_program();
    let argument = |index, default| {
        let given = std::env::args().nth(index);
        given.map_or(default, |text| text.parse().expect("a number"))
    };
    let (length, rounds) = (
        Duration::from_secs(argument(1, 600).into()),
        argument(2, 1000),
    );
    assert!(rounds >= ROWS_PRINTED, "too few recordings to see a trend");
    let (bus, scratch) = (Bus::start(), Scratch::new());
    let fixture = scratch.compile("known_chain.c", &[]);
    let log = fs::File::create(scratch.join("daemon.log")).unwrap();
    let mut command = Command::new(program("unspoold"));
    let daemon = bus.start_daemon_by(command.stdout(log.try_clone().unwrap()).stderr(log));
    let events = fs::File::create(scratch.join("events")).unwrap();
    let mut long = Running::start(record(User::Allowed, &["-a", "--json", "1"]).stdout(events));
    let unwinder = wait_for("the unwinder", || children(daemon.pid()).pop());

    println!(
        "seconds recordings{}",
        COLUMNS.map(|name| format!("{name:>14}")).concat()
    );
    let (mut began, mut at_rest) = (Instant::now(), Vec::new());
    for round in 1..=rounds {
        churn(&fixture);
        short_recording(round, &fixture);
        wait_until("its unwinder to end", || {
            children(daemon.pid()) == [unwinder]
        });
        thread::sleep((length * round / rounds).saturating_sub(began.elapsed()));
        let reading = read(daemon.pid(), unwinder);
        if round % (rounds / ROWS_PRINTED) == 0 {
            let cells = reading.map(|value| format!("{value:>14}")).concat();
            println!("{:>7} {round:>10}{cells}", began.elapsed().as_secs());
        }
        if round == rounds / 4 || round == rounds {
            thread::sleep(REST);
            began += REST;
            at_rest.push(read(daemon.pid(), unwinder));
        }
    }

    long.signal(Signal::SIGINT);
    let status = long.wait();
    let events = fs::read_to_string(scratch.join("events")).unwrap();
    println!("{}", events.lines().last().unwrap());
    assert!(status.success(), "the long recording failed");
    unspool_tests::assert_flat(&COLUMNS, &SLACK, [&at_rest[0], &at_rest[1]]);
}

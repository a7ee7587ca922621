//! What `unspool watch` costs on a busy machine, and how true the CPU time in the store is.
//!
//! As root: `tests/bench watch [builds|short|both|container|idle]...`

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::Signal;
use unspool_tests::{
    Cgroup, Running, Scratch, Store, children, isolate_this_program, program, repository, run,
    status_field,
};

const LENGTH: Duration = Duration::from_secs(120);
/// The start, with the first reading of every running program, is told apart.
const START: Duration = Duration::from_secs(20);
const BUILD: &str = "for source in \"$0\"/*.c \"$0\"/stacks/*.c; do gcc -O2 -g -w -c \"$source\" -o $$.o 2>/dev/null; done
    echo '#include <regex>' | g++ -O2 -xc++ -c - -o $$.o; /usr/bin/python3 -c 'import json, asyncio, unittest'";
const SHORT: &str = "ls -l /usr/bin | sort | gzip | wc >/dev/null; for n in 1 2 3 4 5 6 7 8; do /bin/true; date >/dev/null; done";

/// Takes the programs from an overlay mount, as in a container.
const CONTAINED: &str = "mkdir -p empty; for it in /usr /etc; do mount -t overlay -o lowerdir=$it:empty o $it; done; exec \"$@\"";

/// A program in a cgroup of its own, whose CPU time the kernel so adds up.
fn command_in(group: &Cgroup, name: &str, scratch: &Scratch) -> Command {
    fs::create_dir_all(group.0.join(name)).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "echo $$ >\"$0/cgroup.procs\"; exec \"$@\""]);
    command
        .arg(group.0.join(name))
        .current_dir(scratch.path())
        .env("no_proxy", "*");
    command
}

fn cpu_seconds(group: &Cgroup, name: &str) -> f64 {
    let text = fs::read_to_string(group.0.join(name).join("cpu.stat")).unwrap();
    text.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1e6
}

fn family(pid: i32) -> Vec<i32> {
    children(pid)
        .into_iter()
        .flat_map(family)
        .chain([pid])
        .collect()
}

/// The peaks of its processes, added up. Shared pages count each time, and so do the rings.
fn peak_mebibytes(pid: i32) -> f64 {
    let of = |pid| {
        status_field(pid, "VmHWM")?
            .trim_end_matches(" kB")
            .parse::<f64>()
            .ok()
    };
    family(pid).into_iter().filter_map(of).sum::<f64>() / 1024.0
}

/// The bytes of the captures in the folder.
fn kept_bytes(scratch: &Scratch) -> u64 {
    let entries = fs::read_dir(scratch.join("kept")).unwrap().flatten();
    let captures = entries.filter(|it| it.path().extension() == Some("zst".as_ref()));
    captures.map(|it| it.metadata().unwrap().len()).sum()
}

fn measure(name: &str, loads: &[&str]) {
    let (scratch, store, group) = (Scratch::new(), Store::start("200"), Cgroup::new());
    let mut command = command_in(&group, "watch.service", &scratch);
    command
        .arg(program("unspool"))
        .args(["watch", "--dir", "kept", "--otlp", &store.url()]);
    let mut watch = Running::start(&mut command);
    thread::sleep(Duration::from_secs(1));
    let start_load = |script: &&str| {
        let script = format!("while [ ! -e enough ]; do {script}; done");
        let mut command = command_in(&group, "load.service", &scratch);
        if name == "container" {
            command.args(["unshare", "--mount", "sh", "-ec", CONTAINED, "sh"]);
        }
        Running::start(
            command
                .args(["sh", "-c", &script])
                .arg(repository("tests/fixtures")),
        )
    };
    let forks = || {
        run(Command::new("awk").args(["/^processes/ { printf $2 }", "/proc/stat"]))
            .parse::<f64>()
            .unwrap()
    };
    let mut loads = Vec::from_iter(loads.iter().map(start_load));
    thread::sleep(START);
    let (began, at_start, forks_at_start) = (
        Instant::now(),
        cpu_seconds(&group, "watch.service"),
        forks(),
    );
    let earlier = kept_bytes(&scratch);
    thread::sleep(LENGTH);
    let grown = kept_bytes(&scratch) - earlier;
    let seconds = began.elapsed().as_secs_f64();
    let (share, rate) = (
        (cpu_seconds(&group, "watch.service") - at_start) / seconds,
        (forks() - forks_at_start) / seconds,
    );
    let peak = peak_mebibytes(watch.pid());
    scratch.write("enough", "");
    loads.iter_mut().for_each(|it| assert!(it.wait().success()));
    watch.signal(Signal::SIGTERM);
    assert!(watch.wait().success());

    print!(
        "{name:7} {rate:5.0} processes/s: {:.3}% of a core ({at_start:.2} s for the start), {peak:.0} MiB",
        100.0 * share
    );
    if !loads.is_empty() {
        let stored =
            store.cpu_time(|labels, _| labels["systemd.unit"] == "load.service") as f64 / 1e9;
        let truth = cpu_seconds(&group, "load.service");
        print!(
            "; {stored:.1} s in the store for the kernel's {truth:.1} ({:+.1}%)",
            100.0 * (stored / truth - 1.0)
        );
    }
    let (requests, sum) = (store.requests(), |key: &str| {
        store
            .requests()
            .iter()
            .map(|it| it[key].as_f64().unwrap())
            .sum::<f64>()
    });
    print!(
        "; {:.0} KB a request, and {:.0} unpacked",
        sum("sent") / requests.len() as f64 / 1e3,
        sum("size") / requests.len() as f64 / 1e3
    );
    let report = run(Command::new(program("unspool"))
        .args(["report", "--no-debuginfod"])
        .arg(scratch.join("kept")));
    println!(
        "\n        {}; {:.1} MB an hour on disk",
        report.lines().next().unwrap_or(""),
        grown as f64 / seconds * 3600.0 / 1e6
    );
}

fn main() {
    isolate_this_program();
    let parts = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    for (name, loads) in [
        ("both", &[BUILD, SHORT][..]),
        ("builds", &[BUILD, BUILD]),
        ("short", &[SHORT, SHORT]),
        ("container", &[BUILD, SHORT]),
        ("idle", &[]),
    ] {
        if parts.is_empty() || parts.iter().any(|it| it == name) {
            measure(name, loads);
        }
    }
}

//! Recording with each profiler, at about 1 kHz and with the largest stack copy that it takes.
//! Unspool has a turn on each of its routes.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use unspool_capture::{Body, Capture, Map, StackEnd, is_marker};
use unspool_tests::client::Form;
use unspool_tests::{Client, Scratch, User, debian13, program, run};

use crate::judge::{Numbering, Verdicts};

const SAMPLY: &str = "/var/cache/unspool-tests/samply/bin/samply";
/// Above this an address is the kernel's.
const USER_END: u64 = 1 << 63;

#[derive(Clone, Copy, Debug)]
pub enum Profiler {
    Unspool,
    Copy,
    Sysprof,
    Perf,
    Samply,
}

impl Profiler {
    pub const ALL: [Self; 5] = [
        Self::Unspool,
        Self::Copy,
        Self::Sysprof,
        Self::Perf,
        Self::Samply,
    ];

    pub fn record(self, scratch: &Scratch, script: &str, whole_machine: bool) -> Option<Verdicts> {
        let output = scratch.join("output");
        let under = |mut command: Command, flags: &[&str]| {
            command
                .args(flags)
                .args(whole_machine.then_some("-a"))
                .arg("-o")
                .arg(&output);
            // perf puts its own folder, in the Debian 13 root, first in the path.
            let path = format!("PATH={}", std::env::var("PATH").unwrap());
            run(command
                .args(["--", "/usr/bin/env", &path, "sh", "-c", script])
                .current_dir(scratch.path()));
        };
        let _ = std::fs::remove_file(&output);
        Some(match self {
            Self::Unspool | Self::Copy => {
                let route = if matches!(self, Self::Copy) {
                    "--stacks=copy"
                } else {
                    "--stacks=bpf"
                };
                under(
                    Command::new(program("unspool")),
                    &["record", "-q", "--via=local", route],
                );
                from_capture(&Capture::open(&output).unwrap())
            }
            // Its daemon records only the whole machine, which runs nothing else. Its own client
            // records nothing where there are no counters.
            Self::Sysprof => {
                let stream = Client::connect(User::Allowed)
                    .unwind_everything(Form::Pipe, 1000, 61_440)
                    .unwrap()
                    .reading();
                run(Command::new("sh")
                    .args(["-c", script])
                    .current_dir(scratch.path()));
                from_capture(&Capture::from_bytes(stream.finish()).unwrap())
            }
            Self::Perf => {
                under(
                    debian13("/usr/bin/perf"),
                    &[
                        "record",
                        "-q",
                        "-F1000",
                        "-m4096",
                        "-N",
                        "--call-graph=dwarf,65528",
                    ],
                );
                from_perf(&output)
            }
            Self::Samply if whole_machine => return None,
            Self::Samply => {
                // It refuses a paranoid level above 1 even for root, so it is shown another.
                unspool_tests::bind(
                    scratch.write("paranoid", "1\n"),
                    "/proc/sys/kernel/perf_event_paranoid",
                );
                under(Command::new(SAMPLY), &["record", "--save-only"]);
                from_firefox(&serde_json::from_slice(&std::fs::read(&output).unwrap()).unwrap())
            }
        })
    }
}

fn from_capture(capture: &Capture) -> Verdicts {
    let (mut maps, mut parents) = (HashMap::<i32, Vec<Map<'_>>>::new(), HashMap::new());
    for frame in capture.frames() {
        match frame.body {
            Body::Map(map) => maps.entry(frame.stamp.pid).or_default().push(map),
            Body::Fork(child) => drop(parents.insert(child, frame.stamp.pid)),
            _ => {}
        }
    }
    let mut verdicts = Verdicts::new();
    for frame in capture.frames().filter(|frame| frame.stamp.pid > 0) {
        let Body::Sample(sample) = frame.body else {
            continue;
        };
        let end = sample.end;
        let last = sample
            .addresses
            .iter()
            .rfind(|&address| !is_marker(address) && address < USER_END);
        // A sample that we say has a stack counts against us even with no frame.
        let Some(last) =
            last.or((!matches!(end, StackEnd::NoUserStack | StackEnd::NotStated)).then_some(0))
        else {
            continue;
        };
        // Sysprof writes no mappings for a forked child, or for a process older than the recording.
        let lineage =
            std::iter::successors(Some(frame.stamp.pid), |pid| parents.get(pid).copied()).take(8);
        let found = lineage
            .filter_map(|pid| maps.get(&pid))
            .flat_map(|maps| maps.iter().rev())
            .find(|map| (map.start..map.end).contains(&last));
        let (path, offset) = found.map_or((&[][..], 0), |map| {
            (map.path, last - map.start + map.offset)
        });
        verdicts.add(
            &String::from_utf8_lossy(path),
            offset,
            Numbering::FileOffset,
            end,
        );
    }
    verdicts
}

fn from_perf(data: &Path) -> Verdicts {
    let text = run(debian13("/usr/bin/perf")
        .args([
            "script",
            "-F",
            "pid,ip,dso,dsoff",
            "--no-inline",
            "--max-stack=4096",
            "-i",
        ])
        .arg(data));
    let mut verdicts = Verdicts::new();
    for sample in text
        .split("\n\n")
        .filter(|sample| sample.split_whitespace().next() != Some("0"))
    {
        let frame = |line: &'_ str| {
            let (address, place) = line.trim().strip_suffix(')')?.split_once(" (")?;
            let hex = |digits| u64::from_str_radix(digits, 16).ok();
            hex(address).filter(|&address| address < USER_END)?;
            let (path, offset) = place.rsplit_once("+0x").unwrap_or((place, "0"));
            Some((hex(offset)?, path.to_owned()))
        };
        if let Some((offset, path)) = sample.lines().rev().find_map(frame) {
            verdicts.add(&path, offset, Numbering::FileOffset, StackEnd::NotStated);
        }
    }
    verdicts
}

fn from_firefox(profile: &Value) -> Verdicts {
    let mut verdicts = Verdicts::new();
    for thread in profile["threads"].as_array().unwrap() {
        let cell = |table: &str, column: &str, row: usize| {
            thread[table][column][row]
                .as_u64()
                .map(|value| value as usize)
        };
        for row in 0..thread["samples"]["length"].as_u64().unwrap() as usize {
            // It also adds samples for time spent asleep, which take no CPU time.
            if cell("samples", "threadCPUDelta", row) == Some(0) {
                continue;
            }
            let stack = std::iter::successors(cell("samples", "stack", row), |&stack| {
                cell("stackTable", "prefix", stack)
            });
            let Some(frame) = stack
                .last()
                .and_then(|root| cell("stackTable", "frame", root))
            else {
                continue;
            };
            let resource = cell("frameTable", "func", frame)
                .and_then(|function| cell("funcTable", "resource", function));
            let library = resource.and_then(|resource| cell("resourceTable", "lib", resource));
            let path = library
                .and_then(|library| profile["libs"][library]["path"].as_str())
                .unwrap_or_default();
            if !path.contains("kernel") {
                verdicts.add(
                    path,
                    cell("frameTable", "address", frame).unwrap_or(0) as u64,
                    Numbering::Relative,
                    StackEnd::NotStated,
                );
            }
        }
    }
    verdicts
}

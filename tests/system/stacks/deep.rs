//! Stacks that no copy holds.

use std::process::Command;

use unspool_capture::{Body, Capture, StackEnd, USER_MARKER};
use unspool_tests::{Scratch, repository, run};

use super::{M32, MAIN, Stack, build, build_plugin, record, start};

fn frames_outside_run_by_gdb(pid: &str) -> Vec<u64> {
    let printed = run(Command::new("gdb-multiarch")
        .args(["-nx", "-batch", "-iex", "set debuginfod enabled off"])
        .args(["-iex", "set debug-file-directory /nowhere"])
        .args(["-p", pid, "-ex", "set backtrace past-main on", "-x"])
        .arg(repository("tests/fixtures/stacks/outside_run.py")));
    let addresses = printed.lines().filter_map(|line| line.strip_prefix("pc "));
    addresses.map(|it| it.parse().unwrap()).collect()
}

/// Attaches to a stack that is already built, and wants gdb's frames from the first sample on.
fn agrees_with_gdb(flags: &[&str]) {
    let scratch = Scratch::new();
    let program = build(&scratch, "deep.c", "deep", &[flags, &["-pthread"]].concat());
    for (shape, depth) in [("narrow", 5000), ("filled", 512), ("hollow", 1)] {
        for place in ["main", "thread", "handler"] {
            let mut command = Command::new("prlimit");
            let process = start(
                command
                    .arg("--stack=16777216")
                    .arg(&program)
                    .args([shape, place]),
            );
            let pid = process.pid().to_string();
            // A debug build of the unwinder takes milliseconds for such a stack.
            let mut recorder = Command::new(unspool_tests::program("unspool"));
            recorder.args(["record", "-q", "-F20", "-d", "500ms", "-p", &pid, "-o"]);
            run(recorder.arg(scratch.join("out.syscap")));
            let truth = frames_outside_run_by_gdb(&pid);
            assert!(truth.len() > depth + 3, "{truth:?}");
            let capture = Capture::open(scratch.join("out.syscap")).unwrap();
            let mut samples = 0;
            for frame in capture.frames() {
                let Body::Sample(sample) = frame.body else {
                    continue;
                };
                let user = sample.addresses.iter().skip_while(|&it| it != USER_MARKER);
                let ours: Vec<u64> = user.collect();
                // We give an interrupted frame as the address after, like every other.
                let agree = |(ours, its): (&u64, &u64)| *ours == its + 1;
                let odd = ours
                    .iter()
                    .rev()
                    .zip(truth.iter().rev())
                    .filter(|it| it.0 != it.1);
                assert!(
                    sample.end == StackEnd::Whole
                        && ours.len() > truth.len()
                        && odd.clone().all(agree)
                        && odd.count() <= usize::from(place == "handler"),
                    "{shape} {place}, sample {samples}: {} after {} of {}",
                    sample.end,
                    ours.len(),
                    truth.len()
                );
                samples += 1;
            }
            assert!(samples > 0, "{shape} {place}");
        }
    }
}

#[test]
#[ignore = "needs root, compilers and gdb; run tests/run"]
fn eight_mebibytes_5000_frames_and_a_hollow_frame_agree_with_gdb() {
    agrees_with_gdb(&[]);
}

#[test]
#[ignore = "needs root, compilers and gdb; run tests/run"]
fn the_same_in_32_bits() {
    agrees_with_gdb(&M32);
}

/// BPF passes a frame of the second library by the first one's rule, until it is told better.
#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn a_hint_that_outlives_its_library_gives_no_wrong_frame() {
    let scratch = Scratch::new();
    build_plugin(&scratch, "first", 200);
    build_plugin(&scratch, "second", 600);
    let profile = record(&scratch, build(&scratch, "reload.c", "reload", &[]), &[]);
    for name in ["first", "second"] {
        let chain = format!("{MAIN};above_large_frame;with_{name};run;plugin_outer;{name}");
        profile.assert_ends(StackEnd::Whole, &chain);
        let is_false = |it: &Stack| it.is_in(name) && it.end == StackEnd::Whole && !it.is(&chain);
        assert_eq!(profile.count(is_false), 0, "{}", profile.text);
    }
}

//! Go's switches between stacks, in Debian 12's Go 1.19 and Debian 13's 1.24.

use std::process::Command;

use unspool_capture::StackEnd;
use unspool_tests::{DEBIAN13, Scratch, repository, run};

use super::{Stack, record_enough};

/// The frames of the fixture's own functions, and those of the runtime that switch.
fn outline(stack: &Stack) -> String {
    const KEPT: [&str; 9] = [
        "c_outer",
        "c_spin",
        "time.Now",
        "runtime.goexit",
        "runtime.asmcgocall",
        "runtime.cgocallback",
        "runtime.systemstack",
        "runtime.morestack",
        "runtime.gcBgMarkWorker",
    ];
    let is_own = |name: &str| name.starts_with("main.") && !name.contains("_C");
    let names = stack.frames.iter().map(String::as_str);
    let mut kept: Vec<_> = names.filter(|it| is_own(it) || KEPT.contains(it)).collect();
    kept.dedup();
    kept.join(";").replace("runtime.", "").replace("main.", "")
}

fn switches_are_followed(go: &str) {
    let scratch = Scratch::new();
    let program = scratch.join("switches");
    run(Command::new(go)
        .args(["build", "-buildvcs=false", "-o"])
        .arg(&program)
        .current_dir(repository("tests/fixtures/stacks/switches"))
        .env(
            "CGO_CFLAGS",
            "-O2 -fomit-frame-pointer -fno-optimize-sibling-calls",
        )
        .env("GOCACHE", "/var/cache/unspool-tests/go"));
    let round_trip = "asmcgocall;c_outer;cgocallback;callback";
    let twice = format!("goexit;main;callOut;{round_trip};{round_trip}");
    let cases: [(&str, &[(&str, &str)]); 4] = [
        (
            "call",
            &[
                ("main.spin", &format!("{twice};spin")),
                ("c_spin", &format!("{twice};asmcgocall;c_spin")),
            ],
        ),
        (
            "allocate",
            &[("runtime.gcDrain", "goexit;gcBgMarkWorker;systemstack")],
        ),
        (
            "grow",
            &[("runtime.adjustframe", "goexit;grow.func1;recurse;morestack")],
        ),
        ("time", &[("time.now", "goexit;main;tellTime;time.Now")]),
    ];
    for (case, chains) in cases {
        let profile = record_enough(chains[0].0, &scratch, &[], &program, &[case]);
        for (hot, chain) in chains {
            // A goroutine may be preempted anywhere, and have its stack shrunk by the collector.
            let by_the_way = ["runtime.shrinkstack", "runtime.sigtramp"];
            let is_meant =
                |stack: &Stack| stack.has(hot) && !by_the_way.iter().any(|it| stack.has(it));
            let is_true = |stack: &Stack| stack.end == StackEnd::Whole && outline(stack) == *chain;
            profile.assert_share(chain, is_meant, is_true);
        }
    }
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn old_go_across_cgo_and_its_system_stack() {
    switches_are_followed("go");
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn new_go_across_cgo_and_its_system_stack() {
    switches_are_followed(&format!("{DEBIAN13}/usr/lib/go-1.24/bin/go"));
}

//! Parked goroutines.

use std::collections::BTreeSet;

use super::*;

/// Debian 12's, which is 1.19, and the machine's own.
const GOS: [&str; 2] = ["/usr/bin/go", "go"];

fn built(go: &str, flags: &str) -> Place {
    let place = place_with("parked.go");
    place.script(&format!(
        "GOCACHE={CACHE}/go {go} build {flags} -o parked parked.go"
    ));
    place
}

fn tasks(recorded: &Recorded) -> Stacks {
    Stacks::of(recorded, "mixed --no-inlines --subject tasks")
}

#[test]
#[ignore = "needs root, polkit and Go; run tests/run"]
fn a_parked_goroutine_has_its_stack_its_reason_and_its_go_statement() {
    on_both_routes(|_, user, via| {
        for (go, flags) in GOS
            .into_iter()
            .zip(["-ldflags=-s", "-ldflags=-s -buildmode=pie"])
        {
            let place = built(go, flags);
            let process = started(&place, user, "./parked park 200 3");
            let recorded = place
                .start(user, &format!("{via} --wall -d 500ms -p {}", process.pid()))
                .succeed();
            let stacks = tasks(&recorded);
            stacks.assert_waits(
                "main.receiver;runtime.chanrecv1;runtime.chanrecv;runtime.gopark;[chan receive]",
                3,
                500,
            );
            stacks.assert_waits(
                "main.park;[go];main.sleeper;time.Sleep;runtime.gopark;[sleep]",
                1,
                500,
            );
            stacks.assert_mostly("main.listener", 450_000, |it| {
                it.starts_with(";main.park;[go];") && it.ends_with(";[IO wait];")
            });
            stacks.assert_mostly("main.locker", 450_000, |it| {
                it.ends_with(";[semacquire];") || it.ends_with(";[sync.Mutex.Lock];")
            });
            let functions = [
                "main.park",
                "main.receiver",
                "main.locker",
                "main.sleeper",
                "main.listener",
            ];
            assert_lines_of(
                &place,
                (&recorded, "--subject tasks"),
                "parked.go",
                &functions,
            );
            // No thread has their time.
            assert_eq!(
                Stacks::of(&recorded, "mixed").weight(|it| it.contains("main.receiver")),
                0
            );
            assert!(read(&recorded, "report", "").contains("main.receiver (parked.go:"));
        }
    });
}

#[test]
#[ignore = "needs root and Go; run tests/run"]
fn each_of_a_hundred_thousand_goroutines_is_seen() {
    isolated(|| {
        let place = built(GOS[1], "");
        let process = started(&place, User::Root, "./parked park 200 100000");
        let recorded = place
            .start(User::Root, &format!("--wall -d 2s -p {}", process.pid()))
            .succeed();
        let waiters =
            BTreeSet::from_iter(recorded.capture().frames().filter_map(|it| match it.body {
                Body::TaskWait(wait) => Some(wait.tid),
                _ => None,
            }));
        assert_eq!(waiters.len(), 100_004);
        tasks(&recorded).assert_mostly("[chan receive]", 100_000 * 1_800_000, |it| {
            it.contains(";main.receiver;")
        });
    });
}

#[test]
#[ignore = "needs root and Go; run tests/run"]
fn waits_that_are_shorter_than_a_pass_have_the_shares_of_gos_block_profile() {
    isolated(|| {
        let place = built(GOS[1], "");
        let stacks = tasks(
            &place
                .start(User::Root, "--wall -- ./parked alternate 4")
                .succeed(),
        );
        let table = place.script("/usr/bin/go tool pprof -top -cum -unit=us block.pb.gz");
        let truth = |name: &str| -> f64 {
            let row = table.lines().find(|it| it.ends_with(name)).unwrap();
            row.split_whitespace()
                .nth(3)
                .unwrap()
                .trim_end_matches("us")
                .parse()
                .unwrap()
        };
        for name in ["main.quick", "main.slow"] {
            let ours = stacks.weight(|it| it.contains(name)) as f64;
            // Some 300 passes give a standard error of 3 points.
            assert!(
                (ours - truth(name)).abs() < 0.12 * 4.1e6,
                "{name}: {ours} in {table}"
            );
        }
    });
}

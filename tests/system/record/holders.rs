//! Whom a wait was for, and the critical path. The true shares are those that the fixtures measure.

use super::wall::{assert_near, report, truth};
use super::*;

fn place() -> Place {
    Place::with("holders", "gcc -O2 -g -pthread crowd.c -o crowd")
}

fn passes(row: &Value, function: &str) -> bool {
    list(&row["stack"]).iter().any(|it| it["name"] == function)
}

/// The time that threads were blocked in one function, and the part that is charged to the culprit in another.
fn blame(report: &Value, waiting: &str, holding: &str) -> (f64, f64) {
    let places = Vec::from_iter(
        list(&report["holders"])
            .iter()
            .filter(|it| passes(it, waiting)),
    );
    let holdings = places
        .iter()
        .flat_map(|it| list(&it["holders"]))
        .filter(|it| passes(it, holding));
    let parts = holdings
        .flat_map(|it| list(&it["threads"]))
        .filter(|it| it["name"] == "culprit");
    let weight = |it: &Value| number(&it["weight"]);
    (
        places.iter().copied().map(weight).sum(),
        parts.map(weight).sum(),
    )
}

/// The program cannot tell being blocked from waiting for a CPU, so both times are shares of its own sum.
#[track_caller]
fn assert_blames_culprit(place: &Place, report: &Value, waiting: &str, holding: &str) {
    let (truth, (_, blamed)) = (truth(place), blame(report, waiting, holding));
    assert!(truth["blamed"] > 0.5e9, "{truth:?}");
    let error = (blamed - truth["blamed"]) / truth["waited"];
    assert!(error.abs() < 0.05, "{blamed} for {truth:?} in {report:#}");
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_crowd_waits_for_the_holder_and_not_for_each_other() {
    on_both_routes(|_, user, via| {
        let place = place();
        for (lock, waiters) in [("mutex", 1), ("mutex", 6), ("mutex", 50), ("flock", 6)] {
            let command = format!("{via} --wall -- ./crowd {lock} {waiters} 1200 >truth");
            let recorded = place.start(user, &command).succeed();
            let whole = report(&recorded, "--holders");
            assert_blames_culprit(&place, &whole, "ask", "hold_for_long");
            // A filter picks the waits, and leaves their holders.
            let picked = report(&recorded, "--holders --thread waiter --state blocked");
            assert_eq!(
                blame(&picked, "ask", "hold_for_long"),
                blame(&whole, "ask", "hold_for_long")
            );
        }
    });
}

#[test]
#[ignore = "needs root and a JDK; run tests/run"]
fn javas_locks_have_holders_too() {
    isolated(|| {
        let place = place();
        place.script("javac -J-XX:TieredStopAtLevel=1 Crowd.java");
        // While a woken waiter lacks a CPU, the culprit can take the lock again with no wait to show it.
        for lock in ["monitor", "lock"] {
            let recorded = place
                .start(
                    User::Root,
                    &format!("--wall -- nice -n -15 java Crowd {lock} 6 1200 >truth"),
                )
                .succeed();
            assert_blames_culprit(
                &place,
                &report(&recorded, "--holders"),
                "Crowd.ask",
                "Crowd.holdForLong",
            );
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_wait_for_the_gil_is_for_the_thread_that_runs_python() {
    isolated(|| {
        let place = place();
        let recorded = place
            .start(User::Root, "--wall -- /usr/bin/python3 hog.py")
            .succeed();
        let report = report(&recorded, "--holders");
        let (waited, blamed) = blame(&report, "doze", "hog");
        assert!(waited > 2e9 && blamed > 0.8 * waited, "{report:#}");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_deadlock_is_named_with_its_cycle() {
    on_both_routes(|_, user, via| {
        let place = place();
        let recorded = place
            .start(user, &format!("{via} --wall -d 500ms -- ./crowd cycle 3"))
            .succeed();
        recorded.assert_says("deadlock: none of these threads can go on");
        let report = report(&recorded, "");
        let [cycle] = list(&report["deadlocks"]) else {
            panic!("{report}")
        };
        let names = String::from_iter(list(cycle).iter().map(|it| it["name"].as_str().unwrap()));
        assert!(["abc", "bca", "cab"].contains(&&*names), "{names}");
        assert!(list(cycle).iter().all(|it| passes(it, "take_two")));

        let busy = place
            .start(
                user,
                &format!("{via} --wall -d 300ms -- ./crowd mutex 20 9000"),
            )
            .succeed();
        assert_eq!(self::report(&busy, "")["deadlocks"], serde_json::json!([]));
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_critical_path_of_a_build_is_its_longest_way() {
    on_both_routes(|_, user, via| {
        let place = place();
        fs::write(
            place.join("parser.cc"),
            "#include <map>\nint f(std::map<int, int> m) { return m[1]; }\n",
        )
        .unwrap();
        let timed = "sh -c 'date +%s%N >times; make -s -j4 -f graph.mk; date +%s%N >>times'";
        let recorded = place
            .start(user, &format!("{via} --wall -- {timed}"))
            .succeed();
        let times = fs::read_to_string(place.join("times")).unwrap();
        let times = Vec::from_iter(times.lines().map(|it| it.parse::<f64>().unwrap()));
        let report = report(&recorded, "--critical-path");
        let (path, elapsed) = (&report["critical_path"], times[1] - times[0]);
        let name = |it: &Value| it["name"].as_str().unwrap().to_owned();
        let is_timed = |it: &&Value| !name(it).starts_with("date") && !name(it).starts_with("sh");
        let inside: f64 = list(&path["steps"])
            .iter()
            .filter(is_timed)
            .map(|it| number(&it["length"]))
            .sum();
        assert_near(inside, elapsed, 0.02 * elapsed);
        // The flame graph is as wide as the path is long.
        assert_near(
            number(&report["weight"]),
            number(&path["length"]),
            0.02 * elapsed,
        );
        let is_job = |it: &&Value| name(it).starts_with("sleep") || name(it).starts_with("cc1plus");
        let jobs = Vec::from_iter(list(&path["steps"]).iter().filter(is_job));
        assert_eq!(
            Vec::from_iter(jobs.iter().map(|it| name(it))),
            ["sleep 0.5", "cc1plus parser.cc", "sleep 0.2"]
        );
        assert_near(number(&jobs[0]["blocked"]["timer"]), 0.5e9, 0.01e9);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_last_child_is_on_the_path_of_a_parent_that_exits_at_once() {
    isolated(|| {
        let place = Place::new();
        let recorded = place
            .start(User::Root, "--wall -- sh -c 'sleep 0.1; sleep 0.2; true'")
            .succeed();
        let report = report(&recorded, "--critical-path --min-percent 0");
        let names = Vec::from_iter(
            list(&report["critical_path"]["steps"])
                .iter()
                .map(|it| it["name"].as_str().unwrap()),
        );
        assert!(
            names.len() == 3
                && ["sh -c", "sleep 0.1", "sleep 0.2"]
                    .iter()
                    .all(|it| names.contains(it)),
            "{names:?}"
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn waits_have_their_count_and_their_lengths() {
    isolated(|| {
        let place = super::wall::place_with_waits();
        // A nap lasts two units and the timer's slack. The second's are too short to be all sampled.
        for (unit, rounds, margin) in [(5000, 20, 0.0), (100, 2500, 375.0)] {
            let recorded = place
                .start(
                    User::Root,
                    &format!(
                        "--wall -- ./waits shares {unit} {} >truth",
                        unit * rounds / 100
                    ),
                )
                .succeed();
            let report = report(&recorded, "--focus take_nap --state blocked");
            let waits = &report["places"][0]["waits"];
            assert_near(number(&waits["count"]), rounds.into(), margin);
            assert_eq!(waits["is_estimate"], margin > 0.0);
            assert_near(number(&waits["median"]), 2e3 * f64::from(unit) + 1e5, 1e5);
            assert!(number(&waits["longest"]) >= number(&waits["p99"]));
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn what_is_missing_for_following_waits_is_said() {
    isolated(|| {
        let place = place();
        for (user, flags, why) in [
            (User::Root, "", "record with --wall"),
            (User::Denied, "--wall", "without BPF"),
        ] {
            let recorded = place
                .start(
                    user,
                    &format!("{flags} -- ./crowd mutex 50 300 >truth{}", user as u32),
                )
                .succeed();
            for view in ["--holders", "--critical-path"] {
                let mut command = Command::new(program("unspool"));
                let output = command
                    .args(["report", view])
                    .arg(&recorded.path)
                    .output()
                    .unwrap();
                let said = String::from_utf8_lossy(&output.stderr);
                assert!(!output.status.success() && said.contains(why), "{said}");
            }
        }
    });
}

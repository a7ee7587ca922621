//! `unspool stacks`. Those of runtimes are with their languages.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use unspool_tests::status_field;

use super::*;

/// What `stacks --json` says.
#[track_caller]
pub(super) fn stacks(place: &Place, user: User, words: &str) -> Value {
    let (code, said) = place.try_script(user, &format!("unspool stacks --json {words}"));
    assert_eq!(code, 0, "{said}");
    serde_json::from_str(&said).unwrap()
}

/// The group whose stack has these functions in a row, outermost first.
#[track_caller]
pub(super) fn group<'a>(stacks: &'a Value, chain: &str) -> &'a Value {
    let has_chain = |it: &&Value| {
        let names = list(&it["stack"])
            .iter()
            .rev()
            .map(|it| format!("{};", it["name"].as_str().unwrap()));
        format!(";{}", String::from_iter(names)).contains(&format!(";{chain};"))
    };
    list(&stacks["groups"])
        .iter()
        .find(has_chain)
        .unwrap_or_else(|| panic!("no {chain} in {stacks:#}"))
}

/// How often each thread has left its CPU, once all have fallen asleep.
fn switches(pid: i32, threads: usize) -> Vec<String> {
    wait_for("its threads to sleep", || {
        let all = unspool_perf::tasks::threads(pid).filter(|it| {
            fs::read_to_string(format!("/proc/{it}/wchan")).is_ok_and(|it| it.contains("futex"))
        });
        Some(Vec::from_iter(
            all.flat_map(|it| status_field(it, "voluntary_ctxt_switches")),
        ))
        .filter(|it| it.len() == threads)
    })
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_hung_program_is_read_without_being_woken() {
    isolated(|| {
        let (bus, place) = (
            Bus::start(),
            Place::with("holders", "gcc -O2 -g -pthread crowd.c -o crowd"),
        );
        let _daemon = bus.start_daemon();
        for (user, flags) in [
            (User::Root, "--kernel"),
            (User::Denied, ""),
            (User::OwnOnly, "--via daemon"),
            (User::Allowed, "--via daemon --kernel"),
        ] {
            let (born, hung) = (
                Instant::now(),
                Running::start(user.command(place.join("crowd")).args(["cycle", "3"])),
            );
            let before = wait_for("the deadlock", || {
                let first = switches(hung.pid(), 4);
                std::thread::sleep(Duration::from_millis(300));
                Some(first).filter(|it| *it == switches(hung.pid(), 4))
            });
            let seen = stacks(&place, user, &format!("{flags} {}", hung.pid()));
            assert_eq!(switches(hung.pid(), 4), before);

            let (three, cycle) = (
                group(&seen, "start_thread;take_two"),
                list(&seen["deadlocks"][0]),
            );
            assert_eq!([&three["count"], &group(&seen, "main")["count"]], [3, 1]);
            assert_eq!([&three["awaited"], &three["stack_end"]], ["futex", "whole"]);
            assert_eq!(
                three["stack"][0]["kind"] == "kernel",
                flags.contains("--kernel")
            );
            let line = include_str!("../../fixtures/holders/crowd.c")
                .lines()
                .position(|it| it.contains("(own + 1) % count"));
            assert!(
                list(&three["stack"])
                    .iter()
                    .any(|it| it["name"] == "take_two" && it["line"] == line.unwrap() + 1)
            );
            for thread in list(&three["threads"]) {
                assert_eq!(thread["state"], "blocked");
                assert!(
                    (0.25..born.elapsed().as_secs_f64())
                        .contains(&number(&thread["waited_seconds"])),
                    "{thread}"
                );
            }
            let names = String::from_iter(cycle.iter().map(|it| it["name"].as_str().unwrap()));
            assert!(["abc", "bca", "cab"].contains(&&*names), "{seen:#}");
        }
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_thread_that_runs_or_is_stopped_has_its_stack() {
    on_both_routes(|place, user, via| {
        let spinner = place.spinner(user);
        let words = format!("{via} --no-inlines {}", spinner.pid());
        for state in ["running", "stopped"] {
            // Now and then it is in the C library's clock, or has had no CPU for all of the look.
            let seen = wait_for("its loop", || {
                Some(stacks(place, user, &words)).filter(|it| it.to_string().contains("\"main\""))
            });
            let own = group(&seen, "main");
            assert_eq!(
                [&own["threads"][0]["state"], &own["stack_end"]],
                [state, "whole"]
            );
            spinner.signal(Signal::SIGSTOP);
            wait_until("it to stop", || {
                status_field(spinner.pid(), "State")
                    .unwrap()
                    .starts_with('T')
            });
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn busy_locks_are_no_deadlock_and_strangers_are_refused() {
    isolated(|| {
        let place = Place::with("holders", "gcc -O2 -g -pthread crowd.c -o crowd");
        let crowd = Running::start(&mut place.shell(User::Root, "exec ./crowd mutex 40 600000"));
        wait_until("its threads", || {
            unspool_perf::tasks::threads(crowd.pid()).count() == 42
        });
        for _ in 0..5 {
            let seen = stacks(&place, User::Root, &format!("--no-inlines {}", crowd.pid()));
            assert_eq!(
                list(&seen["groups"])
                    .iter()
                    .map(|it| number(&it["count"]))
                    .sum::<f64>(),
                42.0
            );
            assert!(list(&seen["deadlocks"]).is_empty(), "{seen:#}");
        }
        for (pid, cause) in [(crowd.pid(), "another user's"), (4_000_000, "no process")] {
            let (code, said) = place.try_script(User::Denied, &format!("unspool stacks {pid}"));
            assert!(code == 1 && said.contains(cause), "{said}");
        }
    });
}

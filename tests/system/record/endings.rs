//! `--wall` gives no thread more time than its life. A life is at least what `endings.c`
//! measures or sleeps, and at most the recording.

use std::collections::BTreeMap;

use super::wall::truth;
use super::*;

const ROUTES: [(User, &str); 3] = [
    (User::Root, "--stacks bpf"),
    (User::Root, "--stacks copy"),
    (User::Root, "--stacks copy --no-kernel"),
];

fn place() -> Place {
    let place = Place::new();
    place.scratch.compile("endings.c", &["-pthread"]);
    place
}

/// Each thread's nanoseconds, by its id.
fn times(place: &Place, recorded: &Recorded) -> BTreeMap<i64, f64> {
    let report = place.report(&format!("--threads {}", recorded.path.display()));
    let mut times = BTreeMap::new();
    for thread in report["threads"].as_array().unwrap() {
        *times.entry(thread["tid"].as_i64().unwrap()).or_default() +=
            thread["weight"].as_f64().unwrap();
    }
    times
}

fn duration(recorded: &Recorded) -> f64 {
    let capture = recorded.capture();
    (capture.header().end_time - capture.header().start_time) as f64
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_last_moments_of_detached_threads_are_not_the_main_ones() {
    isolated(|| {
        let place = place();
        for (user, route) in &ROUTES[..2] {
            let words = format!("--wall {route} -- taskset -c 0 ./endings detached >truth");
            let recorded = place.start(*user, &words).succeed();
            let main = times(&place, &recorded)[&recorded.started["pid"].as_i64().unwrap()];
            let (least, most) = (truth(&place)["life"], duration(&recorded));
            assert!(
                (0.85 * least..1.15 * most).contains(&main),
                "{main} of {least} to {most}"
            );
            let capture = recorded.capture();
            assert!(
                !capture
                    .frames()
                    .any(|it| matches!(it.body, Body::Sample(it) if it.tid < 0))
            );
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_thread_that_executes_a_program_goes_on_under_the_main_ones_id() {
    isolated(|| {
        let place = place();
        let start = |(user, route)| place.start(user, &format!("--wall {route} -- ./endings exec"));
        for recorded in ROUTES.map(start).map(Job::succeed) {
            // The two ids take turns.
            let (times, most) = (times(&place, &recorded), duration(&recorded));
            let main = times[&recorded.started["pid"].as_i64().unwrap()];
            let all: f64 = times.values().sum();
            assert!(
                main >= 0.48e9 && (2.65e9..most + 0.1e9).contains(&all),
                "{times:?} in {most}"
            );
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_main_thread_that_exited_before_the_recording_has_no_time() {
    isolated(|| {
        let place = place();
        let process = Running::start(&mut place.shell(User::Root, "exec ./endings zombie >ready"));
        let state = || unspool_tests::status_field(process.pid(), "State");
        wait_until("the exit", || state().is_some_and(|it| it.starts_with('Z')));
        for (user, route) in ROUTES {
            let words = format!("--wall {route} -d 300ms -p {}", process.pid());
            let times = times(&place, &place.start(user, &words).succeed());
            assert!(
                times.len() == 1 && !times.contains_key(&process.pid().into()),
                "{route}: {times:?}"
            );
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_thread_does_not_inherit_the_name_that_went_with_its_id() {
    isolated(|| {
        let place = place();
        let recorded = place
            .start(User::Root, "--wall -- ./endings reused >truth")
            .succeed();
        let weight = |thread: &str| {
            let report = place.report(&format!("--thread {thread} {}", recorded.path.display()));
            report["threads"][0]["weight"].as_u64().unwrap()
        };
        // Each of the two sleeps for 0.1 s.
        let (named, both) = (weight("first"), weight("20001"));
        assert!(
            named >= 95_000_000 && both - named >= 95_000_000,
            "{named} of {both}"
        );
    });
}

//! `--span`. Counts come from the fixtures' sources, and times from their own clocks.

use nix::sys::signal::Signal;
use unspool_tests::has_probes;

use super::wall::{assert_near, report, truth};
use super::*;
use crate::names::readers::profiler;

const CAUSES: [(&str, [&str; 2], &str); 4] = [
    ("sleep", ["back_off", "main.backOff"], "blocked"),
    ("lock", ["look_up", "main.lookUp"], "blocked"),
    ("work", ["rebuild_index", "main.rebuildIndex"], "running"),
    ("faults", ["fill_buffer", "main.fillBuffer"], "running"),
];

fn place() -> Place {
    Place::with("spans", "gcc -O2 -g -pthread server.c -o server")
}

pub(super) fn span<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = list(&report["spans"])
        .iter()
        .find(|it| it["name"].as_str().unwrap().starts_with(name));
    found.unwrap_or_else(|| panic!("no {name} in {:#}", report["spans"]))
}

/// The first cause that is the program's own: other tests take the CPUs from it at any moment.
#[track_caller]
pub(super) fn assert_cause<'a>(span: &'a Value, function: &str, state: &str) -> &'a Value {
    let cause = list(&span["slow"]["causes"])
        .iter()
        .find(|it| it["state"] != "runnable");
    let cause = cause.unwrap_or_else(|| panic!("{span:#}"));
    assert!(
        list(&cause["functions"]).iter().any(|it| it == function) && cause["state"] == state,
        "{span:#}"
    );
    cause
}

/// Has the command run before all else, so that it is slow only by its own doing.
pub(super) fn urgently(place: &Place, user: User, words: &str) -> Recorded {
    let job = place.start_after("until [ $(nice) = -20 ]; do sleep 0.01; done", user, words);
    run(Command::new("renice").args(["-n", "-20", "-p", &job.process.pid().to_string()]));
    job.succeed()
}

fn serving(place: &Place, user: User) -> Running {
    let server = Running::start(
        user.command(place.join("server"))
            .args(["sleep", "1000000", "500"]),
    );
    wait_until("its writer", || {
        unspool_perf::tasks::threads(server.pid()).count() == 2
    });
    server
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn calls_are_counted_and_timed_as_the_program_does() {
    on_both_routes(|_, user, via| {
        let place = place();
        let recorded = urgently(
            &place,
            user,
            &format!("{via} --span handle_request -- ./server sleep 1000 500 >truth"),
        );
        let (truth, report) = (truth(&place), report(&recorded, ""));
        let span = span(&report, "handle_request");
        assert_eq!([&span["count"], &span["unfinished"]], [1000, 0]);
        for key in ["median", "p90"] {
            assert_near(
                number(&span[key]),
                truth[key],
                (0.05 * truth[key]).max(20e3),
            );
        }
        assert_eq!(
            list(&span["histogram"])
                .iter()
                .map(|it| number(&it["count"]))
                .sum::<f64>(),
            1000.0
        );
        assert!(
            number(&span["probe_cost"]) > 0.0 && span["slowest"][0]["length"] == span["longest"]
        );
    });
}

#[test]
#[ignore = "needs root and Go; run tests/run"]
fn the_cause_of_the_slow_calls_comes_first() {
    isolated(|| {
        let place = place();
        place.script("GOCACHE=/var/cache/unspool-tests/go /usr/bin/go build -o goserver server.go");
        for (cause, functions, state) in CAUSES {
            for (name, function, command) in [
                (
                    "handle_request",
                    functions[0],
                    format!("./server {cause} 500 100"),
                ),
                (
                    "main.handleRequest",
                    functions[1],
                    format!("./goserver {cause} 500"),
                ),
                (
                    "handle_request",
                    functions[0],
                    format!("/usr/bin/python3 server.py {cause} 300"),
                ),
            ] {
                let recorded = urgently(
                    &place,
                    User::Root,
                    &format!("--span {name} -- {command} >truth"),
                );
                let (truth, report) = (truth(&place), report(&recorded, "--no-inlines"));
                let span = span(&report, name);
                let cause = assert_cause(span, function, state);
                match span["timing"] == "probes" {
                    true => assert_eq!(number(&span["count"]), truth["count"]),
                    false => {
                        assert_near(number(&span["count"]), truth["count"], 0.2 * truth["count"])
                    }
                }
                if function == "look_up" {
                    assert!(
                        list(&cause["holder"]["functions"])
                            .iter()
                            .any(|it| it == "flush_log"),
                        "{cause:#}"
                    );
                }
            }
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn each_way_out_of_a_function_is_timed_or_counted_as_unfinished() {
    isolated(|| {
        let place = Place::with("spans", "g++ -O2 -g -pthread ways.cc -o ways");
        let spans = "--span 'app::*' --span shop:order__start..shop:order__done --span getppid";
        let recorded = place
            .start(User::Root, &format!("{spans} -- ./ways >printed"))
            .succeed();
        assert_eq!(fs::read_to_string(place.join("printed")).unwrap(), "done\n");
        let report = report(&recorded, "--no-inlines");
        // Until the place that a tail call returns to has its probe, such calls are unfinished.
        for (name, calls, timed) in [
            ("app::recurses", 150.0, 150.0..=150.0),
            ("app::throws", 100.0, 25.0..=25.0),
            ("app::adds(int)", 50.0, 50.0..=50.0),
            ("app::adds(double)", 100.0, 100.0..=100.0),
            ("app::jumps", 50.0, 25.0..=25.0),
            ("app::catches", 50.0, 1.0..=50.0),
            ("app::ends_in_a_jump", 50.0, 1.0..=50.0),
            ("shop:order__start", 50.0, 50.0..=50.0),
            ("getppid", 50.0, 50.0..=50.0),
        ] {
            let span = span(&report, name);
            assert_eq!(span["hung"], serde_json::json!([]));
            let count = number(&span["count"]);
            assert!(
                timed.contains(&count) && count + number(&span["unfinished"]) == calls,
                "{span:#}"
            );
            assert!(
                name == "getppid" || number(&span["median"]) >= 1e6,
                "{span:#}"
            );
        }
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_probe_is_only_in_its_target_and_is_gone_after_a_kill() {
    on_both_routes(|_, user, via| {
        let place = place();
        let [target, bystander] = [user; 2].map(|it| serving(&place, it));
        let mut job = place.start(
            user,
            &format!("{via} --span handle_request -p {}", target.pid()),
        );
        wait_until("the probes", || has_probes(target.pid()));
        job.await_samples(1);
        let sibling = serving(&place, user);
        assert!(!has_probes(bystander.pid()) && !has_probes(sibling.pid()));
        drop(sibling);
        job.process.signal(Signal::SIGKILL);
        wait_until("the probes to go", || !has_probes(target.pid()));
        let words = format!("{via} -d 500ms --span handle_request -p {}", target.pid());
        let report = report(&place.start(user, &words).succeed(), "--no-inlines");
        assert!(
            list(&span(&report, "handle_request")["slowest"])
                .iter()
                .all(|it| it["pid"] == target.pid())
        );
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_right_to_ones_own_processes_gives_probes_only_in_ones_own_files() {
    isolated(|| {
        let (bus, place) = (Bus::start(), place());
        let _daemon = bus.start_daemon();
        place.script("mkdir own; mount -t tmpfs tmpfs own");
        let words = |program| {
            format!("--via daemon --span handle_request -- {program} none 300 100 >/dev/null")
        };
        let refused = place.start(User::OwnOnly, &words("./server")).succeed();
        refused.assert_says("probes were refused");
        let own = place
            .start_after("cp server own", User::OwnOnly, &words("own/server"))
            .succeed();
        assert_eq!(
            span(&report(&own, "--no-inlines"), "handle_request")["count"],
            300
        );
        place.script("umount -l own");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn what_cannot_be_timed_is_said() {
    isolated(|| {
        let place = place();
        for (user, name, load, words) in [
            (
                User::Root,
                "handle_reqest",
                "200 100",
                "the nearest names are handle_request",
            ),
            (User::Denied, "handle_request", "200 100", "need BPF"),
            (
                User::Root,
                "parse",
                "2000000 0",
                "would have slowed the program",
            ),
        ] {
            let command = format!("--span {name} -- ./server none {load} >/dev/null");
            place.start(user, &command).finish().assert_says(words);
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn only_slow_calls_take_room_and_all_are_counted() {
    isolated(|| {
        let place = place();
        let words = "--span handle_request --slower-than 6ms -- ./server sleep 3000 500 >truth";
        let recorded = urgently(&place, User::Root, words);
        let (truth, report) = (truth(&place), report(&recorded, "--no-inlines"));
        let span = span(&report, "handle_request");
        assert!(
            span["count"] == 3000 && number(&span["slow"]["count"]) >= 30.0,
            "{span:#}"
        );
        assert_near(
            number(&span["median"]),
            truth["median"],
            (0.05 * truth["median"]).max(20e3),
        );
        assert_cause(span, "back_off", "blocked");
        // The program ran for a millisecond in every two calls.
        assert!(recorded.samples_of(span["slowest"][0]["pid"].as_i64().unwrap() as i32) < 700);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_call_that_hangs_is_shown_with_where_it_is() {
    isolated(|| {
        let place = place();
        for words in [
            "-d 1s -- ./server hang 100 100",
            "-d 1s --slower-than 200ms -- ./server hang 100 100",
            "--slower-than 200ms -- ./server alarm 100 100",
        ] {
            let recorded = place
                .start(User::Root, &format!("--span handle_request {words}"))
                .finish();
            recorded.assert_says("had not ended after");
            let report = report(&recorded, "--no-inlines");
            let span = span(&report, "handle_request");
            let [hung] = list(&span["hung"]) else {
                panic!("{span:#}")
            };
            assert!(
                span["count"] == 57
                    && hung["state"] == "blocked"
                    && number(&hung["length"]) > 0.3e9,
                "{span:#}"
            );
            assert_eq!(hung["functions"][1], "handle_request");
        }
    });
}

#[test]
#[ignore = "needs root, Chromium and the Firefox Profiler's command line; run tests/run"]
fn every_view_leads_from_a_slow_call_to_its_holder() {
    isolated(|| {
        let place = place();
        let recorded = urgently(
            &place,
            User::Root,
            "--span handle_request -- ./server lock 500 100 >/dev/null",
        );
        let path = report(&recorded, "--critical-path --span handle_request");
        let longest = number(&span(&report(&recorded, ""), "handle_request")["longest"]);
        assert_near(
            number(&path["critical_path"]["length"]),
            longest,
            0.02 * longest,
        );
        let picture = place.script(&format!("unspool export --versus-typical -o x.svg {0}; unspool export -o x.json.gz {0}; cat x.svg", recorded.path.display()));
        assert!(picture.contains("look_up"), "{picture}");

        let seen = place.page("why.js", &recorded.path);
        let has = |key: &str, name: &str| {
            list(&seen[key])
                .iter()
                .any(|it| it.as_str().unwrap().contains(name))
        };
        assert!(
            has("call", "handle_request") && !has("call", "flush_log"),
            "{seen}"
        );
        assert!(
            has("holder", "flush_log") && !has("holder", "look_up"),
            "{seen}"
        );
        assert!(
            has("counters", "Resident") && list(&seen["errors"]).is_empty(),
            "{seen}"
        );

        let ask = profiler(&place.scratch, "x.json.gz");
        let (markers, counters) = (
            ask("profile markers --search handle_request"),
            ask("counter list"),
        );
        assert!(
            markers.contains("500") && counters.contains("Memory") && counters.contains("Written"),
            "{markers} {counters}"
        );
        assert!(ask("profile markers --search writer").contains("woken by writer"));
    });
}

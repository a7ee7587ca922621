//! `-e` and `-c`. The true counts are in the source of `waits.c`.

use super::wall::{assert_near, place_with_waits};
use super::*;

const WRITES: &str = "syscalls:sys_enter_write";

/// The events in `few` and in `many`.
fn counts(recorded: &Recorded) -> [f64; 2] {
    let under = |name| {
        let is_its = |it: &str| it.contains(";_start;") && format!("{it};").contains(name);
        samples_where(&recorded.path, is_its) as f64
    };
    [";main;few;", ";main;many;"].map(under)
}

#[test]
#[ignore = "needs root; run tests/run"]
fn each_kind_of_event_is_counted_where_it_happens() {
    isolated(|| {
        let (bus, place) = (Bus::start(), place_with_waits());
        let _daemon = bus.start_daemon();
        // A neighbour's events do not count.
        let _neighbour = Running::start(&mut place.shell(
            User::Root,
            "while :; do ./waits events 50 1000; done >/dev/null",
        ));
        for (user, flags, margin) in [
            (User::Root, "-e page-faults", 20.0),
            (User::Root, "-e faults -c 7", 40.0),
            (User::Root, "-e cs", 30.0),
            (User::Root, &format!("-e {WRITES}"), 0.0),
            (User::Root, &format!("-e {WRITES} --stacks copy"), 0.0),
            (User::Allowed, &format!("-e {WRITES} -c 10"), 20.0),
            (User::Allowed, "-e sched:sched_switch", 30.0),
            (User::OwnOnly, &format!("-e {WRITES}"), 0.0),
            (User::OwnOnly, "-e context-switches", 30.0),
            (User::Denied, "-e minor-faults -c 5", 30.0),
        ] {
            let recorded = place
                .start(user, &format!("{flags} -- ./waits events 200 300000"))
                .succeed();
            let [few, many] = counts(&recorded);
            assert_near(few, 200.0, margin);
            assert_near(many, 600.0, 2.0 * margin);
            let (finished, counted) = (
                &recorded.finished,
                recorded.finished["totals"]["event_count"].as_f64().unwrap(),
            );
            assert_eq!(finished["unit"], "events");
            assert_near(
                finished["weight"].as_f64().unwrap(),
                counted,
                0.05 * counted,
            );
            recorded.assert_says(&format!(
                " {} sampled",
                finished["source"].as_str().unwrap()
            ));
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_flood_of_events_is_thinned_without_bias() {
    isolated(|| {
        let place = place_with_waits();
        let recorded = place
            .start(User::Root, &format!("-e {WRITES} -- ./waits events 50000"))
            .succeed();
        let [few, many] = counts(&recorded);
        assert_near(few, 50_000.0, 2000.0);
        assert_near(many, 150_000.0, 5000.0);
        assert!(
            recorded.finished["samples"].as_u64() < Some(150_000) && recorded.finished["lost"] == 0
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_tracepoint_keeps_to_its_cgroup_and_serves_two_recordings() {
    isolated(|| {
        let place = place_with_waits();
        fs::create_dir("/run/cgroup").unwrap();
        run(Command::new("mount").args(["-t", "cgroup2", "cgroup2", "/run/cgroup"]));
        let cgroup = tempfile::tempdir_in("/run/cgroup").unwrap();
        let cgroup = cgroup.path().display();
        let script = format!(
            "./waits events 100; sh -c \"echo 0 >{cgroup}/cgroup.procs; exec ./waits events 10\""
        );
        let inner =
            format!("unspool record -q -e {WRITES} --stacks copy -o inner -- sh -c '{script}'");
        let outer = place
            .start(
                User::Root,
                &format!("-e {WRITES} --cgroup {cgroup} -- {inner}"),
            )
            .succeed();
        assert_eq!(counts(&outer), [10.0, 30.0]);
        assert_eq!(
            samples_where(&place.join("inner"), |it| it.contains(";main;few;")),
            110
        );
        fs::remove_dir(cgroup.to_string()).unwrap();
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn an_event_that_cannot_be_had_lists_those_that_can() {
    isolated(|| {
        routes::require_default_paranoid_level();
        let (bus, place) = (Bus::start(), Place::new());
        let _daemon = bus.start_daemon();
        for (user, flags, words) in [
            (
                User::Root,
                "-e page-fault",
                &[
                    "no event \"page-fault\"",
                    "page-faults, ",
                    "context-switches",
                    "GROUP:NAME",
                ][..],
            ),
            (
                User::Allowed,
                "-e syscalls:sys_enter_wirte",
                &["syscalls:NAME: ", "sys_enter_write"],
            ),
            (
                User::Denied,
                "--via local -e cs",
                &["context-switches is refused", "software: cpu-clock"],
            ),
            (
                User::Denied,
                &format!("--via local -e {WRITES}"),
                &["is refused", "software: cpu-clock"],
            ),
            (
                User::OwnOnly,
                "--via daemon -e sched:sched_switch",
                &["org.gnome.sysprof3.profile", "page-faults"],
            ),
            (User::Root, "-e cs:k", &[":u is the only modifier"]),
            (User::Root, "--wall -e page-faults", &["another event"]),
            (User::Root, "-F 100 -e page-faults", &["-c"]),
            (User::Root, "-e page-faults -c 0", &["at least 1"]),
            (User::Root, "-c 100", &["at least "]),
        ] {
            let refused = place.start(user, &format!("{flags} -- touch ran")).finish();
            words.iter().for_each(|it| refused.assert_fails_saying(it));
            assert!(!place.join("ran").exists());
        }
        let recorded = place
            .start(User::Root, "-c 500000 -- ./known_chain 200")
            .succeed();
        assert_chain(&recorded.path, 350);
    });
}

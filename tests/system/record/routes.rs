//! Which route is taken for whom, and what a user is told when none is open.

use std::fs;

use unspool_tests::{Bus, User, isolated};

use super::{Place, assert_chain, samples_where};

/// These tests need the kernel's default, at which a user may record only their own user frames.
pub fn require_default_paranoid_level() {
    let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    assert_eq!(
        level.trim(),
        "2",
        "run `sysctl kernel.perf_event_paranoid=2`"
    );
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_user_records_their_own_command_with_no_daemon() {
    isolated(|| {
        require_default_paranoid_level();
        let place = Place::new();
        let recorded = place.start(User::Denied, "-- ./known_chain 200").succeed();
        assert_eq!(recorded.started["via"], "local");
        recorded.assert_says("time in the kernel was not sampled");
        recorded.assert_says("BPF was refused, so only ");
        recorded
            .assert_says("of each stack was copied; for any depth, run as root or --via daemon");
        assert_chain(&recorded.path, 100);
        let forced = place.start(User::Denied, "--via local --stacks bpf -- true");
        forced
            .finish()
            .assert_fails_saying("BPF is refused: run as root");
        let asked = place.start(User::Denied, "--stacks copy -- true").succeed();
        assert!(asked.finished["stacks"] == "copy" && !asked.log.contains("BPF"));
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn either_right_gets_a_user_deep_stacks_with_no_flag() {
    isolated(|| {
        let (bus, place) = (Bus::start(), Place::new());
        let _daemon = bus.start_daemon();
        place.scratch.compile("stacks/deep.c", &["-pthread"]);
        let record = |user| {
            place
                .start(user, "-F 200 -- env BURN_MS=300 ./deep hollow handler")
                .succeed()
        };
        for user in [User::Allowed, User::OwnOnly] {
            let recorded = record(user);
            assert_eq!(
                [&recorded.started["via"], &recorded.finished["stacks"]],
                ["daemon", "bpf"]
            );
            let hot = samples_where(&recorded.path, |it| it.ends_with(";spin"));
            let whole = samples_where(&recorded.path, |it| {
                it.contains(";main;build;hollow;interrupt;")
                    && it.ends_with(";handler;top;run;spin")
            });
            assert!(hot > 30 && whole == hot, "{whole} of {hot}");
        }
        // No password is asked for what can be had, if less well, without one.
        assert_eq!(record(User::Prompted).started["via"], "local");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn what_the_kernel_refuses_goes_to_the_daemon_or_is_explained() {
    isolated(|| {
        require_default_paranoid_level();
        let place = Place::new();
        let record = |user, words: &str| place.start(user, words).finish();
        let no_bus = record(User::Allowed, "-a -d 0.1");
        no_bus.assert_fails_saying("sysctl kernel.perf_event_paranoid=0");
        no_bus.assert_fails_saying("cannot reach the system bus");
        record(User::Allowed, "--via local -p 1").assert_fails_saying("another user's");

        let bus = Bus::start();
        record(User::Allowed, "-a -d 0.1").assert_fails_saying("install and start unspoold");
        let sysprofd = bus.start_sysprofd();
        record(User::Allowed, "-a -d 0.1").assert_fails_saying("Sysprof's own daemon");
        drop(sysprofd);

        let _daemon = bus.start_daemon();
        let recorded = place
            .start(User::Allowed, "-a -- ./known_chain 100")
            .succeed();
        assert_eq!(recorded.started["via"], "daemon");
        assert_chain(&recorded.path, 50);
        for user in [User::Denied, User::OwnOnly] {
            record(user, "-a -d 0.1").assert_fails_saying("grant you org.gnome.sysprof3.profile");
        }
        record(User::Prompted, "-a -d 0.1").assert_fails_saying("run on a terminal");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_lesser_right_records_without_kernel_frames() {
    isolated(|| {
        let (bus, place) = (Bus::start(), Place::new());
        let _daemon = bus.start_daemon();
        let recorded = place
            .start(User::OwnOnly, "--via daemon -- ./known_chain 200")
            .succeed();
        assert_eq!(recorded.started["kernel_frames"], false);
        recorded.assert_says("org.gnome.sysprof3.profile");
        assert_chain(&recorded.path, 100);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn more_processes_than_a_message_carries_get_a_clear_refusal() {
    isolated(|| {
        let (bus, place) = (Bus::start(), Place::new());
        let _daemon = bus.start_daemon();
        let record = |count: usize| {
            let sleepers = format!("for _ in $(seq {count}); do sleep 60 & pids+=\" -p $!\"; done");
            place.start_after(&sleepers, User::Allowed, "--via daemon -d 0.1 $pids")
        };
        record(16).succeed();
        record(17)
            .finish()
            .assert_fails_saying("dbus-daemon allows 16");
    });
}

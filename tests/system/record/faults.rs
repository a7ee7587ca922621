//! After a fault `unspool record` keeps what it has, says what happened, and fails.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal::{self, SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use nix::unistd::Pid;
use unspool_tests::{Bus, User, isolated, run, wait_until};

use super::{FOR_EVER, Job, Place, on_both_routes, unwinder_of};

fn send(pid: i32, signal: Signal) {
    nix::sys::signal::kill(Pid::from_raw(pid), signal).unwrap();
}

fn start_sampling(place: &Place, user: User, words: &str) -> Job {
    let mut job = place.start(user, words);
    job.await_samples(50);
    job
}

#[track_caller]
fn assert_cut_short(job: Job, cause: &str) {
    let recorded = job.finish();
    recorded.assert_fails_saying("cut short");
    recorded.assert_fails_saying(cause);
    recorded.assert_matches_summary();
    assert!(recorded.finished["samples"].as_u64() >= Some(50));
}

/// Sends the unwinder of each route a signal, at once since a hang takes a while to be noticed.
fn strike_unwinders(signal: Signal, local_cause: &str, daemon_cause: &str) {
    let (bus, place) = (Bus::start(), Place::new());
    let (mut daemon, spinner) = (bus.start_daemon(), place.spinner(User::Allowed));
    let jobs = ["local", "daemon"].map(|via| {
        start_sampling(
            &place,
            User::Allowed,
            &format!("--via {via} -p {}", spinner.pid()),
        )
    });
    let unwinders = [jobs[0].process.pid(), daemon.pid()].map(unwinder_of);
    unwinders.into_iter().for_each(|pid| send(pid, signal));
    spinner.signal(SIGSTOP);
    for (job, cause) in jobs.into_iter().zip([local_cause, daemon_cause]) {
        assert_cut_short(job, cause);
    }
    let is_gone = |pid| !Path::new(&format!("/proc/{pid}")).exists();
    wait_until("the unwinders to be reaped", || {
        unwinders.into_iter().all(is_gone)
    });
    assert!(daemon.is_alive());
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_unwinder_is_killed() {
    isolated(|| strike_unwinders(SIGKILL, "killed by SIGKILL", "the unwinder was killed"));
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_unwinder_hangs() {
    isolated(|| strike_unwinders(SIGSTOP, "the unwinder hung", "or hung"));
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_daemon_is_killed_or_terminated() {
    isolated(|| {
        let (bus, place) = (Bus::start(), Place::new());
        let spinner = place.spinner(User::Allowed);
        for signal in [SIGKILL, SIGTERM] {
            let daemon = bus.start_daemon();
            let words = format!("--via daemon -p {}", spinner.pid());
            let job = start_sampling(&place, User::Allowed, &words);
            daemon.signal(signal);
            assert_cut_short(job, "daemon");
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_command_outlives_its_recordings_failure() {
    isolated(|| {
        let place = Place::new();
        let script = "until [ -e go ]; do :; done; touch done";
        let job = start_sampling(&place, User::Root, &format!("-- sh -c '{script}'"));
        send(unwinder_of(job.process.pid()), SIGKILL);
        wait_until("a warning", || job.log().contains("the command runs on"));
        fs::write(place.join("go"), "").unwrap();
        assert_cut_short(job, "SIGKILL");
        assert!(place.join("done").exists());
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_disk_fills() {
    on_both_routes(|place, user, via| {
        let disk = format!("/run/disk-{}", user.uid());
        fs::create_dir(&disk).unwrap();
        run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=64k", "none", &disk]));
        let spinner = place.spinner(user);
        let script = format!("unspool record {via} -o {disk}/full -p {}", spinner.pid());
        let (exit, printed) = place.try_script(user, &script);
        assert!(
            exit == 125 && printed.contains("No space left on device"),
            "{printed}"
        );
        assert!(super::samples_where(&Path::new(&disk).join("full"), |_| true) > 50);

        let words = format!("{via} -p {}", spinner.pid());
        let over_limit = place.start_after("ulimit -f 64", user, &words).finish();
        over_limit.assert_fails_saying("File too large");
        over_limit.assert_holds_its_samples();
        // The lack of an end marks it as not worth keeping.
        assert_eq!(over_limit.capture().header().end_time, 0);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn samples_that_the_kernel_lost_are_counted_in_the_summary() {
    isolated(|| {
        let place = Place::new();
        let words = format!("-F 10k --stack-size 64k -- ./known_chain {FOR_EVER}");
        let job = start_sampling(&place, User::Root, &words);
        let (unwinder, command) = (unwinder_of(job.process.pid()), &job.events()[0]["pid"]);
        let run_time = || {
            let text = fs::read_to_string(format!("/proc/{command}/schedstat")).unwrap();
            text.split(' ').next().unwrap().parse::<u64>().unwrap()
        };
        send(unwinder, SIGSTOP);
        let stopped_at = run_time();
        wait_until("the rings to overflow", || {
            run_time() > stopped_at + 500_000_000
        });
        send(unwinder, SIGCONT);
        job.process.signal(SIGTERM);
        let recorded = job.finish();
        recorded.assert_complete();
        let lost = recorded.finished["totals"]["lost_in_kernel"]
            .as_u64()
            .unwrap();
        assert!(lost > 1000, "{lost}");
        recorded.assert_says(&format!(" {lost} samples ("));
        recorded.assert_says("lost in the kernel, whose ring was full");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_killed_client_leaves_no_unwinder_and_a_readable_file() {
    isolated(|| {
        let (bus, place) = (Bus::start(), Place::new());
        let (daemon, spinner) = (bus.start_daemon(), place.spinner(User::Allowed));
        for via in ["local", "daemon"] {
            let job = start_sampling(
                &place,
                User::Allowed,
                &format!("--via {via} -p {}", spinner.pid()),
            );
            let unwinder = unwinder_of(if via == "local" {
                job.process.pid()
            } else {
                daemon.pid()
            });
            job.process.signal(SIGKILL);
            wait_until("the unwinder to end", || {
                !Path::new(&format!("/proc/{unwinder}")).exists()
            });
            assert!(super::samples_where(&job.base.with_extension("syscap"), |_| true) >= 50);
        }
    });
}

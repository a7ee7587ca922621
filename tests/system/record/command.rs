//! The command runs as if it had been run directly, and a start that fails changes nothing.

use std::fs;

use nix::sys::signal::Signal;
use unspool_tests::{User, cases, is_full_run, isolated, isolated_in_full_run};

use super::{FOR_EVER, Place, assert_chain, on_both_routes};

#[test]
#[ignore = "needs root; run tests/run"]
fn the_command_keeps_its_streams_signals_descriptors_and_status() {
    on_both_routes(|place, user, via| {
        let probe = "sh -c 'cat; grep ^Sig[IB] /proc/self/status; ls /proc/self/fd; ulimit -n; \
                     echo to stderr >&2; exit 7'";
        let run_by = |wrapper: &str| {
            let setting = "trap '' HUP INT PIPE; ulimit -Sn 64; exec 5</dev/null";
            place.try_script(user, &format!("{setting}; echo input | {wrapper} {probe}"))
        };
        let direct = run_by("");
        assert_eq!(direct.0, 7);
        assert_eq!(
            run_by(&format!(
                "unspool record {via} -q -o /dev/null --json 8 8>/dev/null --"
            )),
            direct
        );

        let killed = place
            .start(user, &format!("{via} -- sh -c 'kill -KILL $$'"))
            .finish();
        assert_eq!(killed.status.code(), Some(137));
        assert_eq!(killed.finished["command"]["signal"], 9);
        killed.assert_complete();
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_signal_reaches_the_command_and_the_recording_follows_it_to_its_end() {
    on_both_routes(|place, user, via| {
        let script = "trap \"./known_chain 200; exit 3\" TERM; while :; do :; done";
        let mut job = place.start(user, &format!("{via} -- sh -c '{script}'"));
        job.await_samples(20);
        job.process.signal(Signal::SIGTERM);
        let recorded = job.finish();
        assert_eq!(recorded.status.code(), Some(3));
        recorded.assert_complete();
        assert_chain(&recorded.path, 100);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_duration_ends_a_command_that_would_run_on() {
    isolated(|| {
        let words = format!("-d 300ms -- ./known_chain {FOR_EVER}");
        let place = Place::new();
        let recorded = place.start(User::Root, &words).succeed();
        assert_eq!(recorded.finished["command"]["signal"], 15);
        assert!(recorded.finished["seconds"].as_f64() >= Some(0.3));
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_environment_stays_out_of_the_capture() {
    on_both_routes(|place, user, via| {
        let words = format!("{via} -- ./known_chain 100 a-visible-argument");
        let recorded = place
            .start_after("export TOKEN=a-secret-value", user, &words)
            .succeed();
        let bytes = fs::read(&recorded.path).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("a-secret-value"));
    });
}

#[test]
fn a_failed_start_names_its_cause_runs_nothing_and_keeps_the_old_file() {
    let test = |place: &Place, user, via: &str| {
        let once_events_are_open = [
            ("-- ./missing", 127, "command not found"),
            ("-- known_chain", 127, "put ./ before"),
            ("-- /etc/passwd", 126, "Permission denied"),
        ];
        let earlier = [
            (
                "-F 0 -- touch ran",
                125,
                "frequency of 0 Hz is out of range",
            ),
            (
                "--stack-size 1M -- touch ran",
                125,
                "1048576 bytes is out of range",
            ),
            ("--stack-size much -- touch ran", 2, "such as 16384, 16k"),
            (
                "-p 4000000 -- touch ran",
                125,
                "there is no process 4000000",
            ),
            ("--cgroup /tmp -- touch ran", 125, "is not a cgroup"),
            ("--json 77 -- touch ran", 125, "descriptor 77"),
            ("-a -p 1", 2, "cannot be used with"),
        ];
        for (words, code, cause) in cases(earlier, once_events_are_open) {
            let script = format!("echo old >kept; unspool record {via} --force -o kept {words}");
            let (exit, printed) = place.try_script(user, &script);
            assert!(
                exit == code && printed.contains(cause),
                "{words}: {exit} {printed}"
            );
            assert_eq!(fs::read(place.join("kept")).unwrap(), b"old\n");
        }
        for output in ["no/such/folder", "no/such/folder.svg"] {
            let script = format!("unspool record {via} -o {output} -- touch ran");
            let (exit, printed) = place.try_script(user, &script);
            assert!(exit == 125 && printed.contains(output), "{printed}");
        }
        place.try_script(
            user,
            &format!("rm kept; unspool record {via} -o new -- ./missing"),
        );
        assert!(!place.join("ran").exists() && !place.join("new").exists());
    };
    match is_full_run() {
        true => on_both_routes(test),
        false => test(&Place::new(), User::Root, "--via local"),
    }
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_summary_leads_to_the_answer() {
    isolated(|| {
        let place = Place::new();
        let (exit, printed) = place.try_script(User::Root, "unspool record ./known_chain 200");
        let hottest = printed.split_once("hottest functions\n").expect(&printed).1;
        assert!(
            exit == 0
                && hottest
                    .lines()
                    .next()
                    .unwrap()
                    .ends_with(" spin  (known_chain)"),
            "{printed}"
        );
        assert!(printed.contains("whole stacks") && !printed.contains('\x1b'));
        let next = printed.lines().find_map(|line| line.strip_prefix("Next: "));
        let (exit, report) = place.try_script(User::Root, next.unwrap());
        assert!(exit == 0 && report.contains("spin"), "{report}");

        let script = "mkdir out; unspool record -q -o out/x.svg ./known_chain 100; ls -A out";
        assert_eq!(place.try_script(User::Root, script), (0, "x.svg\n".into()));
        let picture = fs::read_to_string(place.join("out/x.svg")).unwrap();
        assert!(picture.contains("<svg") && picture.contains("middle"));
    });
}

#[test]
fn slips_and_crashes_are_explained() {
    isolated_in_full_run(|| {
        let place = Place::new();
        for (line, code, words) in cases(
            [
                ("-o flame.png true", 125, "end the name in .html or .svg"),
                ("--json true", 2, "put -- before the command"),
                ("-p firefox", 2, "pgrep"),
            ],
            [("sh -c 'kill -SEGV $$'", 139, "crashed with SIGSEGV")],
        ) {
            let (exit, printed) = place.try_script(User::Root, &format!("unspool record {line}"));
            assert!(exit == code && printed.contains(words), "{line}: {printed}");
        }
    });
}

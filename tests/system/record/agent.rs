//! `unspool agent`, driven by GDBus.

use std::fs;

use unspool_capture::{Body, Capture};
use unspool_tests::{User, isolated, repository};

use super::{FOR_EVER, Place, assert_chain};

fn drive(place: &Place, action: &str, agent: &str) -> (i32, String) {
    fs::copy(
        repository("tests/fixtures/drive_agent.py"),
        place.join("drive.py"),
    )
    .unwrap();
    let result = place.try_script(
        User::Denied,
        &format!("/usr/bin/python3 drive.py {action} {agent}"),
    );
    println!("{}", result.1);
    result
}

#[test]
#[ignore = "needs root; run tests/run"]
fn it_runs_the_command_as_told_and_says_what_it_lacks() {
    isolated(|| {
        let place = Place::new();
        place.try_script(
            User::Denied,
            "mkdir work; ln -s \"$(which unspool)\" sysprof-agent",
        );
        let agent = "./sysprof-agent --perf --decode --cpu --memprof --no-throttle --power-profile=performance \
            --capture=out --directory=work --clear-env --env=A=b=c --forward-fd=17 17>seen 18>/dev/null -- \
            /bin/bash -c 'echo $A ${HOME-none} ${PWD##*/} $(ls /proc/self/fd) >&17; ../known_chain 200; exit 5'";
        let (exit, printed) = drive(&place, "wait", agent);
        assert_eq!(exit, 5);
        assert_eq!(
            fs::read_to_string(place.join("seen")).unwrap(),
            "b=c none work 0 1 17 2 3\n"
        );
        for flag in ["no-throttle", "power-profile"] {
            assert!(printed.contains(&format!("Log: Unspool does not support --{flag},")));
        }
        assert!(
            printed.contains("Log: Recorded ")
                && !printed.contains("--disk")
                && !printed.contains("--cpu")
        );
        assert_chain(&place.join("out"), 100);
        let capture = Capture::open(place.join("out")).unwrap();
        assert!(capture.files().get(b"__symbols__").is_some());
        assert!(place.report("--measure allocated -p bash out")["count"].as_u64() > Some(100));

        // One CPU was busy for at least 200 ms, and so for half of some interval.
        let (mut names, mut highest) = (Vec::new(), 0.0_f64);
        for frame in capture.frames() {
            match frame.body {
                Body::CounterDefinitions(all) => {
                    names.extend(all.iter().map(|it| (it.category, it.name)))
                }
                Body::CounterValues(all) => {
                    highest = all
                        .iter()
                        .map(|it| f64::from_bits(it.1))
                        .fold(highest, f64::max)
                }
                _ => {}
            }
        }
        for name in [&b"Total CPU 0"[..], b"Combined"] {
            assert!(names.contains(&(b"CPU Percent", name)));
        }
        assert!((25.0..=100.0).contains(&highest), "{highest}");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_peer_can_signal_the_command_kill_it_or_leave() {
    isolated(|| {
        let place = Place::new();
        let agent =
            format!("unspool agent --perf --no-throttle --capture=out -- ./known_chain {FOR_EVER}");
        let cases = [
            ("15", 143, "-1 is not a signal\nSendSignal: done"),
            ("force-exit", 137, "ForceExit: done"),
            ("close", 137, "Log: "),
        ];
        for (action, code, reply) in cases {
            let (exit, printed) = drive(&place, action, &agent);
            assert!(exit == code && printed.contains(reply), "{action}: {exit}");
            assert_ne!(
                Capture::open(place.join("out")).unwrap().header().end_time,
                0
            );
            fs::remove_file(place.join("out")).unwrap();
        }
        let (exit, printed) = drive(&place, "wait", "unspool agent --perf -- ./missing");
        assert!(exit == 127 && printed.contains("Log: cannot run \"./missing\""));
    });
}

//! `--wall`. The true times are those that `waits.c` measures, or reads from the scheduler.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use unspool_capture::State;
use unspool_client::{Event, Recorder};

use super::*;

const PHASES: [&str; 4] = ["compute", "take_nap", "read_pipe", "take_lock"];

pub(super) fn place_with_waits() -> Place {
    let place = Place::new();
    place
        .scratch
        .compile("waits.c", &["-pthread", "-Wno-unused-result"]);
    place
}

/// What the program printed into the file `truth`, summed by name.
pub(super) fn truth(place: &Place) -> BTreeMap<String, f64> {
    let mut sums = BTreeMap::new();
    for line in fs::read_to_string(place.join("truth")).unwrap().lines() {
        let (name, amount) = line.split_once(' ').unwrap();
        *sums.entry(name.into()).or_default() += amount.parse::<f64>().unwrap();
    }
    fs::remove_file(place.join("truth")).unwrap();
    sums
}

pub(super) fn report(recorded: &Recorded, flags: &str) -> Value {
    let mut command = Command::new(program("unspool"));
    command
        .args(["report", "--json", "--no-debuginfod"])
        .args(flags.split_whitespace());
    serde_json::from_str(&run(command.arg(&recorded.path))).unwrap()
}

/// The nanoseconds in whole stacks that hold `chain`.
fn time_in(recorded: &Recorded, chain: &str) -> f64 {
    let is_whole = |stack: &str| {
        ["_start", "clone"]
            .iter()
            .any(|root| stack.split(';').nth(1).is_some_and(|it| it.contains(root)))
    };
    1e3 * samples_where(&recorded.path, |it| {
        is_whole(it) && format!("{it};").contains(chain)
    }) as f64
}

#[track_caller]
pub(super) fn assert_near(found: f64, wanted: f64, margin: f64) {
    assert!(
        (found - wanted).abs() <= margin,
        "{found} is not within {margin} of {wanted}"
    );
}

fn hung(place: &Place, user: User, arguments: &str) -> Running {
    let _ = fs::remove_file(place.join("ready"));
    let process =
        Running::start(&mut place.shell(user, &format!("exec ./waits hang {arguments} >ready")));
    let is_asleep = || {
        fs::read_to_string(format!("/proc/{}/wchan", process.pid()))
            .is_ok_and(|it| it.contains("futex"))
    };
    wait_until("the deadlock", || {
        place.join("ready").metadata().is_ok_and(|it| it.len() > 0) && is_asleep()
    });
    process
}

fn with_daemon(test: impl Fn(&Place)) {
    isolated(|| {
        let (bus, place) = (Bus::start(), place_with_waits());
        let _daemon = bus.start_daemon();
        test(&place);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn all_of_each_threads_time_is_in_its_true_place_under_every_grant() {
    with_daemon(|place| {
        // The last one's waits are all shorter than a period.
        for (user, unit) in [
            (User::Root, 2000),
            (User::Allowed, 2000),
            (User::OwnOnly, 2000),
            (User::Root, 100),
        ] {
            let recorded = place
                .start(
                    user,
                    &format!("--wall -- ./waits shares {unit} 1500 >truth"),
                )
                .succeed();
            let (truth, report) = (truth(place), report(&recorded, ""));
            assert_eq!(
                (&report["waits"], &report["lost"]),
                (&"traced".into(), &0.into())
            );
            let (life, part) = (truth["shares"], if unit < 1000 { 0.05 } else { 0.02 });
            for phase in PHASES {
                assert_near(
                    time_in(&recorded, &format!(";main;shares;{phase};")),
                    truth[phase],
                    part * life,
                );
            }
            let [main, holder] = &report["threads"].as_array().unwrap()[..] else {
                panic!("{report}")
            };
            assert_eq!(
                (&main["tid"], &holder["name"]),
                (&recorded.started["pid"], &"holder".into())
            );
            assert_near(main["weight"].as_f64().unwrap(), life, 0.03 * life);
            assert_near(
                holder["weight"].as_f64().unwrap(),
                truth["holder"],
                0.03 * life,
            );

            let wakers =
                |function| self::report(&recorded, &format!("-f {function}"))["wakers"].clone();
            assert_eq!(wakers("take_lock")[0]["tid"], holder["tid"]);
            assert_eq!(wakers("read_pipe")[0]["name"], "holder");
            // A timer ends it, whichever thread its interrupt meets.
            assert_eq!(wakers("take_nap"), serde_json::json!([]));
            recorded.assert_says("← take_lock ← shares ← main, woken by holder (");
            let in_kernel = time_in(&recorded, ";do_nanosleep;[blocked];");
            assert_eq!(in_kernel > 0.0, user != User::OwnOnly);
            assert_eq!(time_in(&recorded, "bpf_trace_run1;[blocked]"), 0.0);
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn waiting_for_a_cpu_is_what_the_scheduler_counts() {
    isolated(|| {
        let place = place_with_waits();
        let _neighbour =
            Running::start(&mut place.shell(User::Root, "while :; do sleep 0.05; done"));
        for user in [User::Root, User::Denied] {
            let recorded = place
                .start(user, "--wall -- ./waits rivals 4 200 >truth")
                .succeed();
            let (truth, states) = (truth(&place), &recorded.finished["states"]);
            for state in ["running", "runnable"] {
                assert_near(
                    states[state].as_f64().unwrap(),
                    truth[state],
                    0.1 * truth[state],
                );
                assert_eq!(
                    report(&recorded, &format!("--state {state}"))["weight"],
                    states[state]
                );
            }
            assert!(recorded.capture().frames().all(|it| {
                [-1, recorded.started["pid"].as_i64().unwrap()].contains(&it.stamp.pid.into())
                    || matches!(it.body, Body::Metadata(_))
            }));
            let is_seen =
                time_in(&recorded, ";rival;") > 0.9 * (truth["running"] + truth["runnable"]);
            assert_eq!(is_seen, user == User::Root);
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_hung_program_shows_where_it_hangs_for_every_target() {
    with_daemon(|place| {
        let process = hung(place, User::OwnOnly, "3 5000");
        let bystander = hung(place, User::Denied, "0 1");
        fs::create_dir("/run/cgroup").unwrap();
        run(Command::new("mount").args(["-t", "cgroup2", "cgroup2", "/run/cgroup"]));
        let cgroup = tempfile::tempdir_in("/run/cgroup").unwrap();
        fs::write(
            cgroup.path().join("cgroup.procs"),
            process.pid().to_string(),
        )
        .unwrap();
        let by_pid = format!("-p {}", process.pid());
        let by_cgroup = format!("--cgroup {}", cgroup.path().display());
        let chain = format!(";main;hang;{}take_lock;", "descend;".repeat(5000));
        for (user, target) in [
            (User::Root, &by_pid[..]),
            (User::OwnOnly, &by_pid),
            (User::Allowed, &by_cgroup),
            (User::Allowed, "-a"),
        ] {
            let recorded = place
                .start(user, &format!("--wall -d 300ms {target}"))
                .succeed();
            let length = 1e9 * recorded.finished["seconds"].as_f64().unwrap();
            assert_near(time_in(&recorded, &chain), length, 2e6);
            assert_near(time_in(&recorded, ";sleeper;read_pipe;"), 3.0 * length, 6e6);
            assert_eq!(
                recorded.samples_of(bystander.pid()),
                usize::from(target == "-a")
            );
            // A range of time takes its part of a wait.
            let part = report(
                &recorded,
                &format!("--from 100ms --to 150ms -t {}", process.pid()),
            );
            assert_eq!(part["states"]["blocked"], 50_000_000);
        }
        drop(process);
        fs::remove_dir(&cgroup).unwrap();
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn an_old_wait_that_ends_with_its_process_keeps_its_stack() {
    isolated(|| {
        let place = place_with_waits();
        for stacks in ["bpf", "copy"] {
            let process = hung(&place, User::Root, "0 2");
            let job = place.start(
                User::Root,
                &format!("--wall --stacks {stacks} -p {}", process.pid()),
            );
            wait_until("some time to pass", || {
                job.events()
                    .iter()
                    .any(|it| it["seconds"].as_f64() > Some(0.5))
            });
            process.signal(Signal::SIGKILL);
            let time = time_in(&job.succeed(), ";main;hang;descend;descend;take_lock;");
            assert!(time > 0.5e9, "{stacks}: {time}");
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_flood_of_short_waits_is_sampled_and_adds_up() {
    isolated(|| {
        let place = place_with_waits();
        let recorded = place
            .start(User::Root, "--wall -- ./waits ping 100000 0 0 >truth")
            .succeed();
        let (truth, finished) = (truth(&place), &recorded.finished);
        assert_eq!(finished["totals"]["lost_in_kernel"], 0);
        assert!(finished["samples"].as_f64().unwrap() < truth["switches"] / 20.0);
        for thread in [";main;ping;", ";pong;"] {
            assert_near(
                time_in(&recorded, thread),
                truth["ping"],
                0.1 * truth["ping"],
            );
        }
        // One long wait after all those is neither missed nor inflated.
        assert_near(time_in(&recorded, ";main;take_nap;"), 0.21e9, 0.012e9);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_user_with_no_service_gets_the_long_waits_and_is_told_the_rest() {
    isolated(|| {
        routes::require_default_paranoid_level();
        let place = place_with_waits();
        // A wait is long if it lasts until the recorder gets to look, which on a busy machine is later.
        let long_enough = [30, 60, 120, 240].into_iter().find_map(|unit| {
            let words = format!("--wall -- ./waits shares {unit}000 {} >truth", 50 * unit);
            let recorded = place.start(User::Denied, &words).succeed();
            let is_unseen = |it: &str| it.ends_with("[blocked]") && it.split(';').count() <= 3;
            (samples_where(&recorded.path, is_unseen) < 1000 * unit).then_some(recorded)
        });
        let recorded = long_enough.expect("waits that are seen");
        let truth = truth(&place);
        for &phase in &PHASES[1..] {
            assert_near(
                time_in(&recorded, &format!(";main;shares;{phase};")),
                truth[phase],
                0.03 * truth["shares"],
            );
        }
        assert_eq!(recorded.finished["waits"], "polled");
        recorded.assert_says("without BPF, waits have no waker");

        let process = hung(&place, User::Denied, "200 3");
        let recorded = place
            .start(
                User::Denied,
                &format!("--wall -d 200ms -p {}", process.pid()),
            )
            .succeed();
        let length = time_in(&recorded, ";main;hang;descend;descend;descend;take_lock;");
        assert!(length >= 0.2e9);
        assert_near(
            time_in(&recorded, ";sleeper;read_pipe;"),
            200.0 * length,
            1e6,
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_user_with_no_service_keeps_the_time_in_the_kernel_and_after_a_threads_exec() {
    isolated(|| {
        routes::require_default_paranoid_level();
        let place = place_with_waits();
        let copying = "--wall -- dd if=/dev/zero of=/dev/null bs=4M count=3000 status=none";
        let finished = place.start(User::Denied, copying).succeed().finished;
        let on_cpu = 1e9 * finished["cpu_seconds"].as_f64().unwrap();
        assert_near(
            finished["states"]["running"].as_f64().unwrap(),
            on_cpu,
            0.05 * on_cpu,
        );

        let recorded = place
            .start(User::Denied, "--wall -- ./waits exec")
            .succeed();
        let asleep = samples_where(&recorded.path, |it| it.contains("nanosleep;"));
        assert_near(asleep as f64, 310_000.0, 30_000.0);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_recording_of_the_machine_leads_with_its_command() {
    isolated(|| {
        let place = Place::new();
        let _busy = Running::start(&mut place.shell(User::Root, "while :; do :; done"));
        let recorded = place.start(User::Root, "--wall -a -- sleep 0.3").succeed();
        recorded.assert_says("where, in the main thread of sleep");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_lesser_right_sees_no_wait_of_a_setuid_program_and_no_strangers_name() {
    with_daemon(|place| {
        let script = "cp waits privileged; chmod 4755 privileged; mkfifo -m 666 fifo";
        assert_eq!(place.try_script(User::Root, script).0, 0);
        let _stranger =
            Running::start(&mut place.shell(User::Denied, "exec 3>fifo; sleep 0.2; echo >&3"));
        let command =
            "sh -c 'cat fifo; ./privileged shares 2000 200; ./privileged hang 2 1 & sleep 60'";
        let recorded = place
            .start(User::OwnOnly, &format!("--wall -d 1500ms -- {command}"))
            .succeed();
        for name in ["cat;", "sleep;"] {
            assert!(samples_where(&recorded.path, |it| it.starts_with(name)) > 100_000);
        }
        let capture = recorded.capture();
        let pids: Vec<_> = capture.frames().map(|it| it.stamp.pid).collect();
        for frame in capture.frames() {
            if let Body::Sample(sample) = frame.body {
                assert!(
                    sample.measure.waker.is_none_or(|it| pids.contains(&it.pid)),
                    "{sample:?}"
                );
                assert!(
                    sample
                        .addresses
                        .iter()
                        .all(|it| it >> 63 == 0 || unspool_capture::is_marker(it))
                );
            }
        }
        let threads = report(&recorded, "--threads")["threads"].clone();
        let of_setuid = threads
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["process"] == "privileged");
        // The record of the exec comes just before the kernel lets go.
        assert!(
            of_setuid
                .map(|it| it["weight"].as_u64().unwrap())
                .sum::<u64>()
                < 20_000_000,
            "{threads}"
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_client_crate_gives_each_wait_its_state() {
    with_daemon(|_| {
        let mut sleep = Command::new("sleep");
        sleep.arg("0.2");
        let mut recording = Recorder::command(sleep).wall(true).start().unwrap();
        let mut longest = 0;
        let on_event = |event: Event<'_>| {
            if let Event::Frame(frame) = event
                && let Body::Sample(sample) = frame.body
                && sample.measure.state == State::Blocked
            {
                longest = longest.max(sample.measure.weight.unwrap().get());
            }
        };
        recording.run(on_event).unwrap();
        assert!((195_000_000..300_000_000).contains(&longest), "{longest}");
        assert!(recording.statistics().account().weight_in(State::Blocked) >= longest);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_long_run_is_not_charged_with_the_short_ones_before_it() {
    isolated(|| {
        let place = place_with_waits();
        let recorded =
            super::spans::urgently(&place, User::Root, "--wall -- ./waits bursts 30 >truth");
        let (truth, report) = (truth(&place), report(&recorded, "--focus compute"));
        assert_near(
            number(&report["weight"]),
            truth["compute"],
            0.06 * truth["compute"],
        );
    });
}

//! After each fault the capture opens, and no process or descriptor is left.

use std::fs::File;
use std::os::fd::AsFd;

use nix::sys::eventfd::EventFd;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use unspool_tests::client::{Form, Object, Stream, cpu_clock, process_target};
use zbus::Fd;

use super::*;

/// A daemon whose state at rest is known, and a job for it to record.
struct Watched {
    rig: Rig,
    job: Running,
    client: Client,
    descriptors: usize,
}

const SPARE_MAPS: usize = 10;

/// How many the daemon has of all other kinds, of BPF programs, and of their maps.
fn descriptors(rig: &Rig) -> [usize; 3] {
    let mut counts = [0; 3];
    for entry in fs::read_dir(format!("/proc/{}/fd", rig.daemon.pid())).unwrap() {
        let target = fs::read_link(entry.unwrap().path()).unwrap_or_default();
        let kinds = ["anon_inode:bpf-prog", "anon_inode:bpf-map"];
        counts[kinds
            .iter()
            .position(|it| target == Path::new(it))
            .map_or(0, |at| at + 1)] += 1;
    }
    counts
}

impl Watched {
    fn start() -> Self {
        let rig = Rig::start();
        let client = Client::connect(User::Allowed);
        client.call::<()>(Object::RAPL, "Stop", &()).unwrap();
        Self {
            job: rig.endless_job(User::Allowed),
            descriptors: descriptors(&rig)[0],
            client,
            rig,
        }
    }

    /// Returns a recording that has begun to deliver, and its unwinder.
    fn record(&self) -> (Stream, Pid) {
        let stream = self.client.record(&everything()).unwrap().reading();
        let_it_spin(self.job.pid(), 500);
        (stream, Pid::from_raw(self.rig.unwinder()))
    }

    fn wait_until_at_rest(&self) {
        let daemon = self.rig.daemon.pid();
        wait_until("the unwinder to be reaped", || children(daemon).is_empty());
        wait_until("descriptors to close", || {
            let [others, programs, maps] = descriptors(&self.rig);
            // The daemon keeps one program for the next recording.
            others == self.descriptors && [(0, 0), (1, SPARE_MAPS)].contains(&(programs, maps))
        });
    }

    fn assert_recovers(&self) {
        self.wait_until_at_rest();
        let capture = self.client.record(&everything()).unwrap().finish();
        assert_eq!(totals(&capture).unwrap().failure, None);
    }
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_client_closes_its_end_or_is_killed() {
    isolated(|| {
        let watched = Watched::start();
        for form in [Form::Socket, Form::Pipe] {
            drop(watched.client.unwind_everything(form, 1000, 8192).unwrap());
            watched.wait_until_at_rest();
        }
        let stream = watched.client.record(&everything()).unwrap();
        let reader = Running::start(Command::new("sleep").arg("600").stdin(stream.output));
        watched.rig.unwinder();
        drop(reader);
        watched.assert_recovers();
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_program_that_is_used_again_has_forgotten_its_last_target() {
    isolated(|| {
        let (rig, client) = (Rig::start(), Client::connect(User::Allowed));
        let jobs = [(); 2].map(|()| rig.endless_job(User::Allowed));
        let listed = |files: &str| {
            let script = format!(
                "cat /proc/{}/{files} 2>&1 | grep -e ^prog_id -e ^recording | sort -u",
                rig.daemon.pid()
            );
            run(Command::new("sh").args(["-c", &script]))
        };
        let used = [(&jobs[0], &jobs[1]), (&jobs[1], &jobs[0])].map(|(target, other)| {
            let stream = client
                .record(&process_target(target.pid()))
                .unwrap()
                .reading();
            let_it_spin(target.pid(), 300);
            let (used, capture) = (listed("fdinfo/*"), stream.finish());
            rig.assert_known_chain(&capture, "spin");
            assert_eq!(samples_of(other.pid(), &capture), 0);
            wait_until("its thread to end", || {
                !listed("task/*/comm").contains("recording")
            });
            used
        });
        assert!(!used[0].is_empty() && used[0] == used[1], "{used:?}");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_recording_into_a_file_ends_when_its_client_leaves() {
    isolated(|| {
        let watched = Watched::start();
        let (client, path) = (
            Client::connect(User::Allowed),
            watched.rig.scratch.join("out"),
        );
        let (file, stop) = (File::create(&path).unwrap(), EventFd::new().unwrap());
        let event = client
            .perf_event_open(&cpu_clock(1000, 8192), -1, 0)
            .unwrap();
        let events = vec![(Fd::from(&event), 0)];
        let arguments = (8192_u32, events, Fd::from(stop.as_fd()), Fd::from(&file));
        let () = client.call(Object::UNWINDER, "Unwind", &arguments).unwrap();
        client.leave();
        watched.assert_recovers();
        let failure = totals(&fs::read(path).unwrap()).unwrap().failure;
        assert_eq!(failure.unwrap(), "the client left the bus");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_client_that_stops_reading_holds_up_no_one() {
    isolated(|| {
        let mut watched = Watched::start();
        let options = with(everything(), "frequency", 10_000_u32);
        let unread = watched
            .client
            .record(&with(options, "stack-size", 8192_u32))
            .unwrap();
        let other = watched.client.record(&everything()).unwrap().reading();
        let_it_spin(watched.job.pid(), 600);
        watched.rig.assert_known_chain(&other.finish(), "spin");

        let unwinder = wait_for("one unwinder", || {
            match children(watched.rig.daemon.pid())[..] {
                [pid] => Some(pid),
                _ => None,
            }
        });
        watched.rig.daemon.signal(Signal::SIGTERM);
        assert!(watched.rig.daemon.wait().success());
        assert_eq!(status_field(unwinder, "State"), None);
        assert!(samples_of(watched.job.pid(), &unread.read_to_end()) > 0);
    });
}

fn survives_an_unwinder_that_gets(signal: Signal) {
    let watched = Watched::start();
    let (stream, unwinder) = watched.record();
    kill(unwinder, signal).unwrap();
    assert_eq!(
        totals(&stream.read_to_end()),
        None,
        "it must read as cut short"
    );
    watched.assert_recovers();
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_unwinder_is_killed() {
    isolated(|| survives_an_unwinder_that_gets(Signal::SIGKILL));
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_unwinder_hangs() {
    isolated(|| survives_an_unwinder_that_gets(Signal::SIGSTOP));
}

fn failure_when_the_daemon_gets(signal: Signal) -> String {
    let mut watched = Watched::start();
    let (stream, unwinder) = watched.record();
    watched.rig.daemon.signal(signal);
    let capture = stream.read_to_end();
    assert_eq!(
        watched.rig.daemon.wait().success(),
        signal == Signal::SIGTERM
    );
    wait_until("the unwinder to end", || kill(unwinder, None).is_err());
    watched.rig.assert_known_chain(&capture, "spin");
    totals(&capture).unwrap().failure.unwrap()
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_daemon_gets_sigterm() {
    isolated(|| {
        let failure = failure_when_the_daemon_gets(Signal::SIGTERM);
        assert_eq!(failure, "the daemon was asked to stop");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_daemon_is_killed() {
    isolated(|| {
        let failure = failure_when_the_daemon_gets(Signal::SIGKILL);
        assert!(failure.contains("went away"), "{failure}");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_bus_goes_away_and_comes_back() {
    isolated(|| {
        let mut watched = Watched::start();
        let (stream, _) = watched.record();
        let before = fs::read_to_string(PARANOID).unwrap();
        let level = i32::from(before.trim() == "0");
        let _: i32 = (watched.client.call(Object::SERVICE, "SetParanoid", &level)).unwrap();
        watched.rig.bus.dbus.signal(Signal::SIGKILL);
        wait_until("the old level", || {
            fs::read_to_string(PARANOID).unwrap() == before
        });

        watched.rig.bus.dbus.wait();
        watched.rig.bus.dbus = Bus::start_dbus();
        watched.rig.bus.polkit = Bus::start_polkit();
        watched.client = Client::connect(User::Allowed);
        wait_until("the daemon", || {
            watched.client.has_owner(Object::SERVICE.name)
        });
        let capture = stream.finish();
        assert_eq!(totals(&capture).unwrap().failure, None);
        watched.rig.assert_known_chain(&capture, "spin");
        watched.assert_recovers();

        // With no recording to see through, it leaves the next bus to activate a new daemon.
        watched.rig.bus.dbus.signal(Signal::SIGKILL);
        assert_eq!(watched.rig.daemon.wait().code(), Some(1));
    });
}

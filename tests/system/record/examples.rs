//! The client crate's examples, and the crate inside an async host.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use unspool_client::{ErrorKind, Event, Recorder, Route};
use unspool_tests::{Bus, User, isolated, mount_tmpfs, program, repository};

use super::{FOR_EVER, Place, assert_chain};

#[test]
#[ignore = "needs root; run tests/run"]
fn the_rust_example_is_its_own_unwinder() {
    isolated(|| {
        let place = Place::new();
        let script = format!(
            "PATH= {} out ./known_chain 200",
            program("examples/record").display()
        );
        let (exit, printed) = place.try_script(User::Denied, &script);
        let pid = printed
            .lines()
            .find_map(|line| line.strip_prefix("started process "));
        let told = format!(
            "ended with exit status: 0\nthread {}: ",
            pid.expect(&printed)
        );
        assert!(exit == 0 && printed.contains(&told), "{printed}");
        assert_chain(&place.join("out"), 100);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_python_example_needs_only_the_bus() {
    isolated(|| {
        let (bus, place) = (Bus::start(), Place::new());
        let (_daemon, spinner) = (bus.start_daemon(), place.spinner(User::OwnOnly));
        fs::copy(
            repository("crates/client/examples/record.py"),
            place.join("record.py"),
        )
        .unwrap();
        let script = format!("./record.py {} 0.5 out", spinner.pid());
        assert_eq!(place.try_script(User::OwnOnly, &script), (0, String::new()));
        assert_chain(&place.join("out"), 10);
    });
}

/// This program never calls `init`, so locally the client must find an installed unwinder.
#[test]
#[ignore = "needs root; run tests/run"]
fn a_host_with_a_tokio_runtime_records_and_stops_from_another_thread() {
    isolated(|| {
        let (bus, place) = (Bus::start(), Place::new());
        let _daemon = bus.start_daemon();
        mount_tmpfs("/usr/local");
        fs::create_dir_all("/usr/local/libexec/unspool").unwrap();
        symlink(program("unspool"), "/usr/local/libexec/unspool/unspool").unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        for route in [Route::Local, Route::Daemon] {
            let spinner = place.spinner(User::Root);
            let recorder = Recorder::processes([spinner.pid() as u32]).route(route);
            let (handle, (enough, is_enough)) = (recorder.handle(), std::sync::mpsc::channel());
            std::thread::spawn(move || is_enough.recv().map(|()| handle.stop()));
            runtime.block_on(async {
                let mut recording = recorder.output(place.join("out")).start().unwrap();
                let recorded = recording.run(|event| {
                    if matches!(event, Event::Progress(so_far) if so_far.samples() >= 100) {
                        let _ = enough.send(());
                    }
                });
                recorded.unwrap();
            });
            assert_chain(&place.join("out"), 50);

            let mut command = Command::new(place.join("known_chain"));
            command.arg(FOR_EVER);
            let cancelled = Recorder::command(command).route(route);
            cancelled.handle().stop();
            assert_eq!(cancelled.start().unwrap_err().kind(), ErrorKind::Cancelled);
        }
    });
}

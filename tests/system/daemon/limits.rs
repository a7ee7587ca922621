//! What one user can take, and that others are then still served.

use std::thread;

use unspool_tests::client::{Form, cpu_clock, process_target};

use super::*;

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn recordings_are_limited_for_each_user() {
    isolated(|| {
        let _rig = Rig::start();
        let slow = with(everything(), "frequency", 1_u32);
        let record = |user| Client::connect(user).record(&slow);
        let mut streams: Vec<_> = (0..8).map(|_| record(User::Allowed).unwrap()).collect();
        assert_refused(record(User::Allowed), "LimitsExceeded", "recordings is 8");
        record(User::AlsoAllowed).unwrap();
        streams.pop();
        wait_until("room for another", || record(User::Allowed).is_ok());
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn locked_memory_is_limited_for_each_user() {
    isolated(|| {
        let rig = Rig::start();
        // Eight rings of 32 MiB, for a process that sleeps.
        let unwind = |user| {
            let (client, options) = (Client::connect(user), cpu_clock(10_000, 65_536));
            let open = |_| {
                (
                    client
                        .perf_event_open(&options, rig.bus.polkit.pid(), 0)
                        .unwrap(),
                    0,
                )
            };
            client.unwind(Form::Socket, 65_536, (0..8).map(open).collect())
        };
        let _streams = [
            unwind(User::Allowed).unwrap(),
            unwind(User::Allowed).unwrap(),
        ];
        assert_refused(
            unwind(User::Allowed),
            "LimitsExceeded",
            "locked memory is 512",
        );
        unwind(User::AlsoAllowed).unwrap();
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn too_many_threads_are_refused_before_the_daemon_runs_out_of_descriptors() {
    isolated(|| {
        let (bus, mut command) = (Bus::start(), Command::new("prlimit"));
        let _daemon = bus.start_daemon_by(command.arg("--nofile=512").arg(program("unspoold")));
        let _threads: Vec<_> = (0..200).map(|_| thread::spawn(thread::park)).collect();
        let client = Client::connect(User::Allowed);
        let this = process_target(std::process::id() as i32);
        assert_refused(client.record(&this), "LimitsExceeded", "threads times CPUs");
        client.record(&everything()).unwrap();
    });
}

/// glibc reads the list of CPUs once, when a ninth thread wants a heap of its own.
fn let_malloc_count_the_cpus() {
    let all_are_alive = std::sync::Barrier::new(16);
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| (std::hint::black_box(Box::new(0)), all_are_alive.wait()));
        }
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_call_that_times_out_counts_until_its_thread_is_free() {
    isolated(|| {
        let rig = Rig::start();
        let_malloc_count_the_cpus();
        // Reading the list of CPUs now waits for a writer.
        let (fifo, online) = (rig.scratch.join("fifo"), "/sys/devices/system/cpu/online");
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        bind(&fifo, online);
        let record = |user| Client::connect(user).record(&everything());
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_refused(record(User::Allowed), "TimedOut", "stalled"));
            }
        });
        run(Command::new("umount").args(["--lazy", online]));
        assert_refused(record(User::Allowed), "LimitsExceeded", "still stuck");
        assert!(record(User::AlsoAllowed).is_ok());
        fs::write(&fifo, "").unwrap();
        wait_until("the threads to be free", || record(User::Allowed).is_ok());
    });
}

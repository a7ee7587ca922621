//! The rig's own parts against the real thing: its client and its sampler.

use std::process::Command;

use unspool_capture::{Body, Capture};
use unspool_tests::client::{Form, cpu_clock, refusal};
use unspool_tests::ptrace::record_by_ptrace;
use unspool_tests::{Bus, Client, Running, Scratch, User, isolated, program, run};

#[test]
#[ignore = "needs root and Sysprof; run tests/run"]
fn our_client_records_through_sysprofs_daemon() {
    isolated(|| {
        let (bus, scratch) = (Bus::start(), Scratch::new());
        let fixture = scratch.compile("known_chain.c", &[]);
        let _daemon = bus.start_sysprofd();
        let denied = Client::connect(User::Denied).perf_event_open(&cpu_clock(1000, 0), -1, 0);
        assert!(refusal(denied).starts_with("AccessDenied"));

        let client = Client::connect(User::Allowed);
        let stream = client.unwind_everything(Form::Pipe, 1000, 16_384);
        let stream = stream.unwrap().reading();
        let mut job = Running::start(Command::new(fixture).arg("1000"));
        job.wait();
        let capture = Capture::from_bytes(stream.finish()).unwrap();
        let mut frames = capture
            .frames()
            .filter(|frame| frame.stamp.pid == job.pid());
        assert!(frames.any(|frame| matches!(frame.body, Body::Sample(_))));
    });
}

/// A full run has no other use for this sampler, and would not see it break.
#[test]
fn sampling_by_ptrace_finds_a_programs_chain_and_its_time() {
    let scratch = Scratch::new();
    let capture = scratch.join("out.syscap");
    let mut command = Command::new(scratch.compile("known_chain.c", &[]));
    record_by_ptrace(command.arg("300"), 1000, None, &capture);
    let stacks = run(Command::new(program("unspool"))
        .args(["export", "--no-debuginfod"])
        .arg(capture));
    let hot = stacks
        .lines()
        .find_map(|it| it.split_once(";main;outer;middle;inner;spin "));
    let samples: u32 = hot.expect(&stacks).1.parse().unwrap();
    // A busy machine may give no stop of use in the program's last moments.
    assert!((150..330).contains(&samples), "{stacks}");
}

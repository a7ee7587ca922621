//! The rig's client against Sysprof's own daemon, so that it is known to speak the real protocol.

use std::process::Command;

use unspool_capture::{Body, Capture};
use unspool_tests::client::{Form, cpu_clock, refusal};
use unspool_tests::{Bus, Client, Running, Scratch, User, isolated};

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

//! Both forms of `Unwind`.

use std::fs::File;
use std::os::fd::OwnedFd;

use unspool_tests::client::{Form, Object, cpu_clock};
use zbus::Fd;

use super::*;

fn gives_true_chains_without_privilege(form: Form) {
    let rig = Rig::start();
    let (mut spinning, mut calling) = (
        rig.job(User::Denied, &["400"]),
        rig.job(User::Denied, &["400", "syscall"]),
    );
    let stream = Client::connect(User::Allowed).unwind_everything(form, 1000, 16_384);
    let stream = stream.unwrap().reading();
    let field = |name| status_field(rig.unwinder(), name).unwrap();
    let ids = vec![User::Unspool.uid().to_string(); 4].join("\t");
    assert_eq!(
        [field("Uid"), field("Gid"), field("Groups")],
        [&*ids, &*ids, ""]
    );
    for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
        assert_eq!(field(set), "0000000000000000", "{set}");
    }
    assert_eq!([field("NoNewPrivs"), field("Seccomp")], ["1", "2"]);
    run(&mut spinning);
    run(&mut calling);

    let capture = stream.finish();
    rig.assert_known_chain(&capture, "spin");
    let stacks = rig.assert_known_chain(&capture, "in_kernel");
    let reading = stacks
        .iter()
        .filter(|(stack, _)| stack.contains(";vfs_read"));
    assert!(
        reading.map(|(_, count)| count).sum::<u64>() > 100,
        "{stacks:?}"
    );
    assert_eq!(totals(&capture).unwrap().failure, None);
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_socket_form_gives_true_chains_without_privilege() {
    isolated(|| gives_true_chains_without_privilege(Form::Socket));
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_pipe_form_gives_true_chains_without_privilege() {
    isolated(|| gives_true_chains_without_privilege(Form::Pipe));
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn events_without_stack_copies_give_the_kernels_chains() {
    isolated(|| {
        let rig = Rig::start();
        let (client, mut job) = (
            Client::connect(User::Allowed),
            rig.job(User::Denied, &["200"]),
        );
        let events = client.open_on_every_cpu(&cpu_clock(1000, 0)).unwrap();
        let stream = client.unwind(Form::Socket, 4096, events).unwrap().reading();
        run(&mut job);
        let capture = unspool_capture::Capture::from_bytes(stream.finish()).unwrap();
        let by_chain = capture.frames().filter(|it| {
            use unspool_capture::{Body::Sample, StackEnd::FramePointersOnly};
            matches!(it.body, Sample(it) if it.end == FramePointersOnly && !it.addresses.is_empty())
        });
        assert!(by_chain.count() > 100);
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn an_event_is_decoded_by_the_attributes_that_it_was_opened_with() {
    isolated(|| {
        let rig = Rig::start();
        let (client, mut job) = (
            Client::connect(User::Allowed),
            rig.job(User::Denied, &["200"]),
        );
        // With the address, the CPU and the period, which Sysprof does not ask for.
        let options = with(cpu_clock(1000, 8192), "sample_type", 0x131af_u64);
        let events = client.open_on_every_cpu(&options).unwrap();
        let stream = client.unwind(Form::Socket, 8192, events).unwrap().reading();
        run(&mut job);
        rig.assert_known_chain(&stream.finish(), "spin");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn bad_arguments_are_refused_with_their_cause() {
    isolated(|| {
        let _rig = Rig::start();
        let client = Client::connect(User::Allowed);
        let event = client
            .perf_event_open(&cpu_clock(1000, 8192), -1, 0)
            .unwrap();
        let null = OwnedFd::from(File::open("/dev/null").unwrap());
        let cases: [(u32, &[_], &str); 7] = [
            (0, &[(&event, 0)], "stack size of 0"),
            (1000, &[(&event, 0)], "stack size of 1000"),
            (1 << 20, &[(&event, 0)], "up to 65536"),
            (8192, &[], "empty"),
            (
                8192,
                &[(&event, 0), (&null, 1)],
                "descriptor 1 of the list is not a perf event",
            ),
            (8192, &[(&event, 0), (&event, 1)], "repeats"),
            (8192, &[(&event, 70_000)], "CPU"),
        ];
        for (size, events, cause) in cases {
            for form in [Form::Socket, Form::Pipe] {
                let events = events
                    .iter()
                    .map(|(fd, cpu)| (fd.try_clone().unwrap(), *cpu));
                assert_refused(
                    client.unwind(form, size, events.collect()),
                    "InvalidArgs",
                    cause,
                );
            }
        }
        let read_only = (
            8192_u32,
            vec![(Fd::from(&event), 0)],
            Fd::from(&null),
            Fd::from(&null),
        );
        let result = client.call::<()>(Object::UNWINDER, "Unwind", &read_only);
        assert_refused(result, "InvalidArgs", "not open for writing");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_optional_bus_limit_lets_many_cpus_through() {
    isolated(|| {
        let bus = Bus::start_with(&["dbus/org.unspool.many-cpus.conf"]);
        let _daemon = bus.start_daemon();
        let client = Client::connect(User::Allowed);
        let open = |_| {
            (
                client.perf_event_open(&cpu_clock(1, 4096), -1, 0).unwrap(),
                0,
            )
        };
        let stream = client.unwind(Form::Pipe, 4096, (0..251).map(open).collect());
        assert_eq!(totals(&stream.unwrap().finish()).unwrap().failure, None);
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_clients_own_events_get_deep_stacks_each_time_that_they_are_handed_over() {
    isolated(|| {
        let (rig, client) = (Rig::start(), Client::connect(User::Allowed));
        let deep = rig.scratch.compile("stacks/deep.c", &["-pthread"]);
        let events = client.open_on_every_cpu(&cpu_clock(1000, 16_384)).unwrap();
        for form in [Form::Pipe, Form::Socket] {
            let again = events
                .iter()
                .map(|(fd, cpu)| (fd.try_clone().unwrap(), *cpu));
            let stream = client
                .unwind(form, 16_384, again.collect())
                .unwrap()
                .reading();
            run(User::Denied.command(&deep).arg("hollow"));
            let stacks = folded(&rig.scratch.write("deep.syscap", stream.finish()));
            let hot: Vec<_> = stacks.lines().filter(|it| it.contains(";spin")).collect();
            let is_whole =
                |it: &&str| it.starts_with("deep;_start;") && it.contains(";build;hollow;top;");
            assert!(!hot.is_empty() && hot.iter().all(is_whole), "{stacks}");
            wait_until("the unwinder to be reaped", || {
                children(rig.daemon.pid()).is_empty()
            });
        }
    });
}

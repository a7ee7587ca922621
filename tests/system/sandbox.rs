//! The confinement that ships, and the unwinder run by hand.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use nix::sys::eventfd::{EfdFlags, EventFd};
use unspool_capture::{Body, Capture, StackEnd};
use unspool_sys::perf::{self, Attributes};
use unspool_tests::{Running, Scratch, children, isolated, program, run, status_field, wait_until};

fn confined(arguments: &[&str]) -> (String, Option<i32>) {
    let output = Command::new(env!("CARGO_BIN_EXE_confined"))
        .args(arguments)
        .output()
        .unwrap();
    (
        String::from_utf8(output.stdout).unwrap(),
        output.status.signal(),
    )
}

#[test]
fn the_filter_kills_the_process_from_any_thread() {
    let forbidden = [
        "open",
        "stat",
        "socket",
        "exec",
        "clone",
        "ptrace",
        "kill",
        "setuid",
        "ioctl",
        "map-file",
        "send-elsewhere",
    ];
    for action in forbidden {
        for arguments in [&[action][..], &[action, "thread"]] {
            assert_eq!(
                confined(arguments),
                ("confined\n".into(), Some(nix::libc::SIGSYS)),
                "{arguments:?}"
            );
        }
    }
}

#[test]
fn the_filter_allows_the_work_and_memory_is_limited() {
    for arguments in [
        &["work"][..],
        &["work", "thread"],
        &["hoard"],
        &["harmless"],
    ] {
        assert_eq!(
            confined(arguments),
            ("confined\nsurvived\n".into(), None),
            "{arguments:?}"
        );
    }
}

/// An event on a running process, as Sysprof would open it.
fn event(pid: i32, stack_size: u32) -> OwnedFd {
    let attributes = Attributes {
        kind: perf::bindings::PERF_TYPE_SOFTWARE,
        sample_period: 1_000_000,
        sample_type: if stack_size == 0 { 0x10027 } else { 0x13027 },
        sample_regs_user: if stack_size == 0 {
            0
        } else {
            unspool_perf::USER_REGISTERS
        },
        sample_stack_user: stack_size,
        clockid: Some(nix::libc::CLOCK_MONOTONIC),
        sample_id_all: true,
        ..Attributes::default()
    };
    perf::open(&attributes, pid, -1, None, 0).unwrap()
}

fn by_hand(mut command: Command, flags: &[(&str, &dyn AsFd)]) -> Command {
    let number = |fd: &dyn AsFd| fd.as_fd().as_raw_fd();
    command.args(
        flags
            .iter()
            .filter(|(flag, _)| !flag.is_empty())
            .map(|(flag, fd)| format!("--{flag}={}", number(*fd))),
    );
    unspool_sys::fd::pass_to_child(
        &mut command,
        flags.iter().map(|(_, fd)| number(*fd)).collect(),
    );
    command
}

#[test]
#[ignore = "needs root; run tests/run"]
fn by_hand_it_is_as_confined_with_or_without_stack_copies() {
    isolated(|| {
        let scratch = Scratch::new();
        let target = scratch.compile("known_chain.c", &["-O0", "-fno-omit-frame-pointer"]);
        let target = Running::start(Command::new(target).arg("100000"));
        let symbols = "ffffffff81000000 T _stext\nffffffff81000010 t made_up\n";
        for (stack_size, end) in [(16_384, StackEnd::Whole), (0, StackEnd::FramePointersOnly)] {
            let (event, stop) = (
                event(target.pid(), stack_size),
                EventFd::from_flags(EfdFlags::EFD_CLOEXEC).unwrap(),
            );
            let (path, stray) = (
                scratch.join("out.syscap"),
                File::create(scratch.join("stray")).unwrap(),
            );
            let (output, kallsyms) = (
                File::create(&path).unwrap(),
                File::open(scratch.write("kallsyms", symbols)).unwrap(),
            );
            let flags: [(_, &dyn AsFd); 5] = [
                ("perf-fd", &event),
                ("capture-fd", &output),
                ("event-fd", &stop),
                ("kallsyms", &kallsyms),
                ("", &stray),
            ];
            let mut command = by_hand(Command::new(program("unspool-unwinder")), &flags);
            let mut unwinder = Running::start(
                command
                    .arg(format!("--stack-size={stack_size}"))
                    .env("SECRET", "1"),
            );
            wait_until("samples", || output.metadata().unwrap().len() > 32 << 10);

            let pid = unwinder.pid();
            for thread in unspool_perf::tasks::threads(pid) {
                let fields = ["Uid", "Groups", "CapPrm", "CapBnd", "NoNewPrivs", "Seccomp"]
                    .map(|name| status_field(thread, name).unwrap());
                assert_eq!(
                    fields,
                    [
                        "60900\t60900\t60900\t60900",
                        "",
                        "0000000000000000",
                        "0000000000000000",
                        "1",
                        "2"
                    ]
                );
            }
            assert_eq!(fs::read(format!("/proc/{pid}/environ")).unwrap(), b"");
            let open = fs::read_dir(format!("/proc/{pid}/fd"))
                .unwrap()
                .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
            assert!(
                open.collect::<Vec<_>>()
                    .iter()
                    .all(|path| !path.ends_with("stray"))
            );
            let [broker] = children(pid)[..] else {
                panic!("no broker")
            };

            stop.write(1).unwrap();
            assert!(unwinder.wait().success());
            wait_until("the broker to exit", || {
                status_field(broker, "State").is_none()
            });
            let capture = Capture::open(&path).unwrap();
            assert!(capture.frames().any(|frame| matches!(frame.body, Body::FileChunk(chunk) if chunk.path == b"/proc/kallsyms" && chunk.data == symbols.as_bytes())));
            assert!(
                capture
                    .frames()
                    .filter(|frame| matches!(frame.body, Body::Sample(sample) if sample.end == end))
                    .count()
                    > 100
            );
            let folded = run(Command::new(program("unspool"))
                .args(["export", "--no-kernel"])
                .arg(&path));
            assert!(
                folded.contains(";main;outer;middle;inner;spin "),
                "{folded}"
            );
        }
    });
}

/// Here root is the only user, so there is nobody to become.
#[test]
#[ignore = "needs root; run tests/run"]
fn it_does_not_run_if_it_cannot_confine_itself() {
    let scratch = Scratch::new();
    let (event, output) = (event(0, 0), File::create(scratch.join("out")).unwrap());
    let mut command = Command::new("unshare");
    command
        .arg("--map-root-user")
        .arg(program("unspool-unwinder"))
        .arg("--stack-size=0");
    let result = by_hand(command, &[("perf-fd", &event), ("capture-fd", &output)])
        .output()
        .unwrap();
    let message = String::from_utf8_lossy(&result.stderr);
    assert!(
        result.status.code() == Some(1) && message.contains("cannot drop our groups"),
        "{message}"
    );
    assert_eq!(output.metadata().unwrap().len(), 0);
}

//! The confinement that ships, and the unwinder's refusals to start.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use unspool_broker::{Launch, Plan, Requester, Rights, UnwinderProgram, launch};
use unspool_capture::Settings;
use unspool_perf::events::Target;
use unspool_tests::{Running, Scratch, children, isolated, program, status_field, wait_until};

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
        "signal",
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
fn the_sender_may_use_the_network_but_sends_no_signal() {
    let killed = ("confined\n".into(), Some(nix::libc::SIGSYS));
    for action in ["exec", "ptrace", "kill", "signal"] {
        assert_eq!(confined(&[action, "sender"]), killed, "{action}");
    }
    assert_eq!(confined(&["socket", "sender"]).0, "confined\nsurvived\n");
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

#[test]
#[ignore = "needs root; run tests/run"]
fn every_thread_of_the_unwinder_is_confined_and_has_nothing_of_its_caller() {
    isolated(|| {
        let scratch = Scratch::new();
        let stray = File::create(scratch.join("stray")).unwrap();
        let mut command = Command::new(program("unspool"));
        command.args([
            "record",
            "-qo",
            "out.syscap",
            "sh",
            "-c",
            ">started; exec sleep 200",
        ]);
        unspool_sys::fd::pass_to_child(&mut command, vec![stray.as_raw_fd()]);
        let recorder = Running::start(command.current_dir(scratch.path()).env("SECRET", "1"));
        wait_until("the command", || scratch.join("started").exists());

        let is_unwinder = |&pid: &i32| status_field(pid, "Name").unwrap() == "unspool-unwinde";
        let pid = children(recorder.pid())
            .into_iter()
            .find(is_unwinder)
            .unwrap();
        let (nobody, nothing) = ("60900\t60900\t60900\t60900", "0000000000000000");
        for thread in unspool_perf::tasks::threads(pid) {
            let fields = ["Uid", "Groups", "CapPrm", "CapBnd", "NoNewPrivs", "Seccomp"]
                .map(|name| status_field(thread, name).unwrap());
            assert_eq!(fields, [nobody, "", nothing, nothing, "1", "2"]);
        }
        assert_eq!(fs::read(format!("/proc/{pid}/environ")).unwrap(), b"");
        let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
        let mut paths = open.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
        assert!(paths.all(|it| !it.ends_with("stray")));
    });
}

/// Why an unwinder does not start if this script stands in for it, with the real one in `$real`.
fn refusal(script: &str) -> String {
    let (scratch, real) = (Scratch::new(), program("unspool-unwinder"));
    let path = scratch.write(
        "wrapper",
        format!("#!/bin/sh\nreal='{}'\n{script}", real.display()),
    );
    fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
    let rights = Rights {
        kernel_unasked: false,
        only_uid: None,
    };
    let mut settings = Settings::default();
    settings.bpf = Some(false);
    let output = File::create(scratch.join("out")).unwrap();
    let launched = launch(Launch {
        program: UnwinderProgram(path),
        plan: Plan::open(&settings, Target::Everything, rights, None).unwrap(),
        output: output.try_clone().unwrap().into(),
        stop: None,
        owner: Requester::current(),
    });
    assert_eq!(output.metadata().unwrap().len(), 0);
    launched.err().expect("it has started").to_string()
}

/// Here root is the only user, so there is nobody to become.
#[test]
#[ignore = "needs root; run tests/run"]
fn it_does_not_run_if_it_cannot_confine_itself() {
    isolated(|| {
        let message = refusal("exec /usr/bin/unshare --map-root-user \"$real\" \"$@\"");
        assert!(message.contains("cannot drop our groups"), "{message}");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_broker_and_an_unwinder_of_different_releases_get_one_refusal() {
    isolated(|| {
        let messages = [
            "first=$1; shift 2; exec \"$real\" \"$first\" --release=0 \"$@\"",
            // An earlier broker names no release, and an earlier unwinder knows no such flag.
            "first=$1; shift 2; exec \"$real\" \"$first\" \"$@\"",
            "exit 2",
        ]
        .map(refusal);
        assert!(messages[0].contains("another release"), "{messages:?}");
        assert!(messages.iter().all(|it| *it == messages[0]), "{messages:?}");
    });
}

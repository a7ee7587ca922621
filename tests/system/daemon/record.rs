//! `org.unspool.Recorder1.Record`.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use unspool_tests::client::process_target;
use zbus::Fd;

use super::*;

/// A shell that runs `script` once its standard input has a line.
fn held_shell(user: User, script: &str) -> Running {
    let mut command = user.command("sh");
    command.args(["-c", &format!("read go; {script}")]);
    Running::start(command.stdin(Stdio::piped()))
}

fn release(shell: &mut Running) {
    shell.0.stdin.take().unwrap().write_all(b"\n").unwrap();
}

fn setuid_copy(rig: &Rig) -> String {
    let copy = rig.scratch.join("privileged");
    fs::copy(rig.known_chain(), &copy).unwrap();
    fs::set_permissions(&copy, Permissions::from_mode(0o4755)).unwrap();
    copy.display().to_string()
}

fn mentions(capture: &[u8], text: &str) -> bool {
    capture
        .windows(text.len())
        .any(|bytes| bytes == text.as_bytes())
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn everything_is_recorded_with_kernel_frames_and_names() {
    isolated(|| {
        let rig = Rig::start();
        let mut job = rig.job(User::Denied, &["300", "syscall"]);
        let stream = Client::connect(User::Allowed).record(&with(everything(), "kernel", true));
        let stream = stream.unwrap().reading();
        run(&mut job);
        let capture = stream.finish();
        fs::remove_file(rig.known_chain()).unwrap();
        let stacks = rig.assert_known_chain(&capture, "in_kernel");
        assert!(stacks.iter().any(|(stack, _)| stack.contains(";vfs_read")));
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_cgroup_is_recorded_without_its_neighbours() {
    isolated(|| {
        let rig = Rig::start();
        fs::create_dir("/run/cgroup").unwrap();
        run(Command::new("mount").args(["-t", "cgroup2", "cgroup2", "/run/cgroup"]));
        let cgroup = tempfile::tempdir_in("/run/cgroup").unwrap();
        let (inside, outside) = (rig.endless_job(User::Denied), rig.endless_job(User::Denied));
        fs::write(cgroup.path().join("cgroup.procs"), inside.pid().to_string()).unwrap();
        let folder = File::open(&cgroup).unwrap();
        let options = with(Options::new(), "cgroup", Fd::from(&folder));
        assert_refused(
            Client::connect(User::OwnOnly).record(&options),
            "AccessDenied",
            "",
        );
        let stream = Client::connect(User::Allowed)
            .record(&options)
            .unwrap()
            .reading();
        let_it_spin(inside.pid(), 200);
        let capture = stream.finish();
        assert_eq!(samples_of(outside.pid(), &capture), 0);
        drop(inside);
        fs::remove_dir(&cgroup).unwrap();
        rig.assert_known_chain(&capture, "spin");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn own_processes_are_recorded_and_nothing_of_others_is_revealed() {
    isolated(|| {
        let rig = Rig::start();
        let (own, privileged) = (rig.known_chain(), setuid_copy(&rig));
        let script = format!(
            "{} 600000 syscall & {privileged} 600000 & wait",
            own.display()
        );
        let mut shell = held_shell(User::OwnOnly, &script);
        release(&mut shell);
        let child_named = |name: &str| {
            let is_it = |pid: &i32| status_field(*pid, "Name").unwrap() == name;
            wait_for(name, || children(shell.pid()).into_iter().find(is_it))
        };
        let (child, root_child) = (child_named("known_chain"), child_named("privileged"));
        let_it_spin(root_child, 10);
        let stranger = Running::start(&mut rig.job(User::Denied, &["600000", "a-secret"]));

        let options = with(process_target(shell.pid()), "frequency", 5000_u32);
        let stream = Client::connect(User::OwnOnly)
            .record(&options)
            .unwrap()
            .reading();
        let_it_spin(child, 300);
        let bytes = stream.finish();
        let capture = open(&bytes);
        for frame in capture.frames() {
            assert!(
                ![root_child, stranger.pid()].contains(&frame.stamp.pid),
                "{frame:?}"
            );
            if let Body::Sample(sample) = frame.body {
                let in_kernel = |address: u64| (1 << 63..u64::MAX - 4095).contains(&address);
                assert!(!sample.addresses.iter().any(in_kernel), "{frame:?}");
            }
        }
        assert!(samples_of(child, &bytes) > 0 && !mentions(&bytes, "a-secret"));
        assert!(!mentions(&bytes, "kallsyms"));
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn following_stops_at_a_setuid_exec() {
    isolated(|| {
        let rig = Rig::start();
        let (own, privileged) = (rig.known_chain(), setuid_copy(&rig));
        let script = format!("{} 200; exec {privileged} 300", own.display());
        let mut shell = held_shell(User::OwnOnly, &script);
        let options = with(process_target(shell.pid()), "from-exec", true);
        let stream = Client::connect(User::OwnOnly)
            .record(&options)
            .unwrap()
            .reading();
        release(&mut shell);
        assert!(shell.wait().success());
        let capture = stream.finish();
        rig.assert_known_chain(&capture, "spin");
        assert_eq!(samples_of(shell.pid(), &capture), 0);
        assert!(!mentions(&capture, "/privileged\0"));
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_narrow_action_covers_nothing_more() {
    isolated(|| {
        let rig = Rig::start();
        let (client, uid) = (Client::connect(User::OwnOnly), User::OwnOnly.uid());
        let denied = |options| assert_refused(client.record(&options), "AccessDenied", "sysprof3");
        let own = rig.endless_job(User::OwnOnly);
        denied(with(process_target(own.pid()), "kernel", true));
        let mut with_capability = Command::new("setpriv");
        with_capability.args([format!("--reuid={uid}"), format!("--regid={uid}")]);
        with_capability.args([
            "--clear-groups",
            "--inh-caps=+net_raw",
            "--ambient-caps=+net_raw",
        ]);
        with_capability.arg(rig.known_chain());
        // A program that its user may not read is not dumpable.
        let unreadable = rig.scratch.join("unreadable");
        fs::copy(rig.known_chain(), &unreadable).unwrap();
        fs::set_permissions(&unreadable, Permissions::from_mode(0o711)).unwrap();
        for mut command in [
            rig.job(User::Denied, &[]),
            User::OwnOnly.command(setuid_copy(&rig)),
            User::OwnOnly.command(unreadable),
            with_capability,
        ] {
            let job = Running::start(command.arg("600000"));
            let_it_spin(job.pid(), 30);
            denied(process_target(job.pid()));
        }
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn bad_options_are_refused_with_their_cause() {
    isolated(|| {
        let rig = Rig::start();
        let client = Client::connect(User::Allowed);
        let folder = File::open(rig.scratch.path()).unwrap();
        let ended = process_target(rig.endless_job(User::Allowed).pid());
        for (options, cause) in [
            (Options::new(), "one target"),
            (with(process_target(1), "everything", true), "one target"),
            (
                with(Options::new(), "pidfds", Vec::<Fd>::new()),
                "one target",
            ),
            (
                with(Options::new(), "pidfds", vec![Fd::from(&folder)]),
                "not a pidfd",
            ),
            (ended, "has ended"),
            (
                with(Options::new(), "cgroup", Fd::from(&folder)),
                "not a cgroup",
            ),
            (with(everything(), "from-exec", true), "needs pidfds"),
            (with(everything(), "frequency", 0_u32), "out of range"),
            (with(everything(), "frequency", 50_001_u32), "out of range"),
            (with(everything(), "frequency", 99), "has type i, not u"),
            (with(everything(), "stack-size", 70_000_u32), "out of range"),
            (
                with(everything(), "colour", "red"),
                "unknown option \"colour\"",
            ),
        ] {
            assert_refused(client.record(&options), "InvalidArgs", cause);
        }
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_byte_on_the_socket_resumes_and_pauses() {
    isolated(|| {
        let rig = Rig::start();
        let stream = Client::connect(User::Allowed)
            .record(&with(everything(), "paused", true))
            .unwrap()
            .reading();
        let job_after = |byte: &[u8]| {
            nix::unistd::write(&stream.output, byte).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(300));
            let mut job = Running::start(&mut rig.job(User::Denied, &["100"]));
            job.wait();
            job.pid()
        };
        let jobs = [&b""[..], b"r", b"p"].map(job_after);
        let capture = stream.finish();
        let [before, between, after] = jobs.map(|it| samples_of(it, &capture));
        assert!(
            before == 0 && between > 70 && after == 0,
            "{before} {between} {after}"
        );
        assert!(totals(&capture).unwrap().paused > 700_000_000);
    });
}

//! Processes and files that come and go.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use unspool_capture::{Body, Capture, StackEnd, USER_MARKER, metadata_id};
use unspool_tests::{Running, Scratch, is_full_run, isolated, run};

use super::{
    Profile, attach, await_line, build, build_plugin, cue, record, record_shell, recorder, start,
    unwinder_of,
};

const WORK: &str = "run;work;spin";

fn with_lifetimes() -> Scratch {
    let scratch = Scratch::new();
    build(&scratch, "lifetimes.c", "lifetimes", &[]);
    scratch
}

/// Two programs whose hot functions, `spin_a` and `spin_b`, have callers with frames of different
/// sizes at the same addresses.
fn with_twins() -> Scratch {
    let scratch = Scratch::new();
    build(
        &scratch,
        "plain.c",
        "a",
        &["-no-pie", "-Dspin=spin_a", "-DPADDING=24"],
    );
    build(
        &scratch,
        "plain.c",
        "b",
        &["-no-pie", "-Dspin=spin_b", "-DPADDING=88"],
    );
    scratch
}

#[track_caller]
fn assert_twins(profile: &Profile) {
    profile.assert_whole("run;outer;inner;spin_a");
    profile.assert_whole("run;outer;inner;spin_b");
}

#[test]
fn programs_that_are_gone_before_their_samples_are_read() {
    let profile = record_shell(
        &with_lifetimes(),
        "for i in $(seq 300); do ./lifetimes brief; done",
    );
    profile.assert_whole(WORK);
    profile.assert_all_whole();
}

#[test]
fn a_compiler_driver() {
    let source = unspool_tests::repository("tests/fixtures/stacks/rules.c");
    record_shell(
        &Scratch::new(),
        &format!("for i in 1 2 3; do gcc -O2 '{}'; done", source.display()),
    )
    .assert_all_whole();
}

#[test]
fn a_forked_child_whose_parent_has_exited() {
    record_shell(&with_lifetimes(), "./lifetimes orphan | cat").assert_whole(WORK);
}

#[test]
fn libraries_that_take_turns_at_one_address_across_cpus() {
    let scratch = with_lifetimes();
    build_plugin(&scratch, "first", 24);
    build_plugin(&scratch, "second", 88);
    let profile = record_shell(
        &scratch,
        "./lifetimes take_turns ./libfirst.so ./libsecond.so",
    );
    profile.assert_whole("take_turns;in_first;plugin_outer;first");
    profile.assert_whole("take_turns;in_second;plugin_outer;second");
}

#[test]
fn a_main_thread_that_exits_first() {
    let scratch = with_lifetimes();
    let chain = format!("*;*;thread;{WORK}");
    record(&scratch, "./lifetimes", &["leaderless"]).assert_ends(StackEnd::Whole, &chain);
    if is_full_run() {
        attach(
            &scratch,
            Command::new(scratch.join("lifetimes")).arg("leaderless"),
        )
        .assert_ends(StackEnd::Whole, &chain);
    }
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn a_reused_pid() {
    isolated(|| {
        let scratch = with_twins();
        let as_pid_900 =
            |name| format!("echo 899 >/proc/sys/kernel/ns_last_pid; ./{name} & [ $! = 900 ]; wait");
        assert_twins(&record_shell(
            &scratch,
            &format!("{}; {}", as_pid_900("a"), as_pid_900("b")),
        ));
    });
}

#[test]
fn deleted_replaced_and_memfd_programs() {
    let scratch = with_lifetimes();
    let copy = |name: &str| {
        (
            std::fs::copy(scratch.join("lifetimes"), scratch.join(name)).unwrap(),
            scratch.join(name),
        )
            .1
    };
    // Such a file can be opened only while a process has it.
    let long = |line: &str| record_shell(&scratch, &format!("export BURN_MS=400; {line}"));
    long("cp lifetimes gone; ./gone unlink").assert_whole(WORK);
    long("cp lifetimes old; cp /bin/true new; ./old replace new").assert_whole(WORK);
    long("./lifetimes memfd").assert_whole(WORK);
    if is_full_run() {
        attach(&scratch, Command::new(copy("early")).arg("unlink")).assert_whole(WORK);
    }
}

#[test]
fn a_program_that_is_overwritten_between_runs() {
    assert_twins(&record_shell(
        &with_twins(),
        "export BURN_MS=300; cp a same; ./same; cp b same; ./same",
    ));
}

/// Outside the container the same path names the other twin.
#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn a_path_that_names_another_file_on_the_host() {
    let scratch = with_twins();
    let inside = "bwrap --dev-bind / / --tmpfs $PWD --ro-bind b $PWD/a --unshare-pid";
    assert_twins(&record_shell(
        &scratch,
        &format!("./a; {inside} env BURN_MS=400 ./a"),
    ));
    let brief = "sh -c 'for i in $(seq 200); do BURN_MS=2 ./a; done'";
    record_shell(&scratch, &format!("{inside} {brief}")).assert_whole("run;outer;inner;spin_b");
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn overlayfs_and_fresh_tmpfs_mounts() {
    isolated(|| {
        let scratch = with_twins();
        let layers = "mkdir l1 l2 o; mount -t tmpfs t l1; mount -t tmpfs t l2; cp a l1; cp b l2";
        assert_twins(&record_shell(
            &scratch,
            &format!("{layers}; mount -t overlay o -o lowerdir=l1:l2 o; o/a; o/b"),
        ));
        let fresh =
            |name| format!("mount -t tmpfs t m; cp {name} m/p; BURN_MS=300 m/p; umount -l m");
        assert_twins(&record_shell(
            &scratch,
            &format!("mkdir m; {}; {}", fresh("a"), fresh("b")),
        ));
        run(Command::new("umount")
            .args(["-l", "o", "l1", "l2"])
            .current_dir(scratch.path()));
    });
}

/// Records give both subvolumes one device, and each numbers its inodes from 256.
#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn btrfs_subvolumes_with_colliding_inodes() {
    isolated(|| {
        let scratch = with_twins();
        let make = "truncate -s 120M disk; mkfs.btrfs -q disk; mkdir m; mount -o loop disk m
            for name in a b; do btrfs -q subvolume create m/$name; cp $name m/$name/p; done
            [ $(stat -c %i m/a/p) = $(stat -c %i m/b/p) ]";
        run(Command::new("sh")
            .args(["-ec", make])
            .current_dir(scratch.path()));
        assert_twins(&record_shell(&scratch, "m/a/p; m/b/p"));
        run(Command::new("umount").arg("-l").arg(scratch.join("m")));
    });
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn tasks_outside_our_pid_namespace_get_no_user_frames() {
    isolated(|| {
        let scratch = with_twins();
        let _outside = start(&mut Command::new(scratch.join("a")));
        let record = recorder(&scratch, &["-a", "--", "./b"]);
        let mut nested = Command::new("unshare");
        nested
            .args(["--pid", "--fork", "--mount-proc"])
            .arg(record.get_program())
            .args(record.get_args());
        run(nested.env("BURN_MS", "200").current_dir(scratch.path()));
        let profile = super::recorded(&scratch);
        profile.assert_whole("run;outer;inner;spin_b");
        assert_eq!(profile.count(|stack| stack.has("spin_a")), 0);
        let mut outsiders = 0;
        for frame in Capture::open(scratch.join("out.syscap"))
            .unwrap()
            .frames()
            .filter(|frame| frame.stamp.pid == 0)
        {
            match frame.body {
                Body::Sample(sample) if sample.end == StackEnd::OtherNamespace => {
                    assert_eq!(sample.addresses.iter().last(), Some(USER_MARKER));
                    outsiders += 1;
                }
                Body::Sample(sample) => assert_eq!(sample.end, StackEnd::NoUserStack),
                body => assert!(!matches!(body, Body::Map(_) | Body::Process(_)), "{body:?}"),
            }
        }
        assert!(outsiders > 30, "{outsiders}");
    });
}

#[test]
fn odd_text_in_a_path_and_a_name() {
    let scratch = with_twins();
    let odd = scratch.join(OsStr::from_bytes(b" a) b\n\xff\x1b[0m (deleted) c"));
    std::fs::rename(scratch.join("a"), &odd).unwrap();
    record(&scratch, &odd, &[]).assert_whole("run;outer;inner;spin_a");
    if is_full_run() {
        attach(&scratch, &mut Command::new(&odd)).assert_whole("run;outer;inner;spin_a");
    }
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn an_older_process_whose_sampled_threads_have_exited() {
    isolated(|| {
        let scratch = with_lifetimes();
        let _process = start(Command::new(scratch.join("lifetimes")).arg("brief_threads"));
        run(&mut recorder(&scratch, &["-a", "-d", "500ms"]));
        let profile = super::recorded(&scratch);
        profile.assert_ends(StackEnd::Whole, "*;*;brief_thread;work;spin");
        assert_eq!(
            profile.count(|stack| stack.end == StackEnd::NoMapping),
            0,
            "{}",
            profile.text
        );
    });
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn each_of_a_crowd_that_is_met_in_one_batch_gets_its_own_names_and_mappings() {
    let scratch = with_lifetimes();
    let member = |number| {
        let mut command = Command::new(scratch.join("lifetimes"));
        command.args(["thread_on_cue", &format!("member {number}")]);
        start(command.stdin(Stdio::piped()))
    };
    let mut crowd: Vec<_> = (0..60).map(member).collect();
    let pids = Vec::from_iter(crowd.iter().map(|member| member.pid().to_string())).join(",");
    let flags = ["--stack-size=1k", "--json", "1", "-p", &pids];
    let mut recording = Running::start(recorder(&scratch, &flags).stdout(Stdio::piped()));
    await_line(&mut recording);
    let unwinder = unwinder_of(&recording);
    kill(unwinder, Signal::SIGSTOP).unwrap();
    for member in &mut crowd {
        cue(member);
        await_line(member);
    }
    kill(unwinder, Signal::SIGCONT).unwrap();
    recording.signal(Signal::SIGINT);
    assert!(recording.wait().success());

    super::recorded(&scratch).assert_ends(StackEnd::Whole, "*;*;thread_on_cue;run;work;spin");
    let capture = Capture::open(scratch.join("out.syscap")).unwrap();
    let (mut names, mut threads) = (BTreeMap::new(), BTreeMap::new());
    for frame in capture.frames() {
        match frame.body {
            Body::Process(name) => drop(names.insert(frame.stamp.pid, name)),
            Body::Metadata(note) if note.id == metadata_id::THREAD.as_bytes() => {
                names.insert(frame.stamp.pid, note.text);
            }
            Body::Sample(sample) if sample.tid != frame.stamp.pid => {
                threads.insert(frame.stamp.pid, sample.tid);
            }
            _ => {}
        }
    }
    for (number, member) in crowd.iter().enumerate() {
        let name = format!("member {number}");
        assert!(names[&member.pid()].ends_with(name.as_bytes()));
        assert_eq!(names[&threads[&member.pid()]], name.as_bytes());
    }
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn a_deep_stack_outside_our_pid_namespace_takes_no_room_from_ours() {
    isolated(|| {
        let scratch = Scratch::new();
        let deep = build(&scratch, "deep.c", "deep", &["-pthread"]);
        let mut outside = Command::new("prlimit");
        let _outside = start(outside.arg("--stack=33554432").arg(deep).arg("filled"));
        let record = recorder(&scratch, &["-a", "--", "./deep", "narrow"]);
        let mut nested = Command::new("unshare");
        nested.args(["--pid", "--fork", "--mount-proc"]);
        nested.arg(record.get_program()).args(record.get_args());
        run(nested.env("BURN_MS", "200").current_dir(scratch.path()));
        let is_whole = |stack: &super::Stack| stack.end == StackEnd::Whole;
        super::recorded(&scratch).assert_share("a whole stack", |it| it.is_in("spin"), is_whole);
    });
}

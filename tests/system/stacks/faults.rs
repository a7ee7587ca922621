//! Overflowing rings and hostile files, none of which may cost another process its stacks.

use std::fmt::Write as _;
use std::fs;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use unspool_capture::StackEnd;
use unspool_tests::{Running, Scratch, cases, isolated, repository, run, wait_until};

use super::{
    MAIN, Profile, Stack, await_line, build, build_plugin, cue, record, record_shell, recorded,
    recorder, start, unwinder_of,
};

const BYSTANDER: &str = "run;outer;inner;spin";

fn with_fixtures() -> Scratch {
    let scratch = Scratch::new();
    build(&scratch, "plain.c", "plain", &[]);
    build(&scratch, "lifetimes.c", "lifetimes", &[]);
    build_plugin(&scratch, "first", 24);
    scratch
}

/// Some stack must have stopped in the library, and the capture must say which file and why.
#[track_caller]
fn assert_blamed(profile: &Profile, end: StackEnd, file: &str) {
    let is_it =
        |fault: &&unspool_capture::Fault| fault.end == end && fault.path.ends_with(file.as_bytes());
    let samples = profile
        .totals
        .faults
        .iter()
        .find(is_it)
        .map_or(0, |fault| fault.samples);
    assert!(samples >= 30, "{:?}\n{}", profile.totals, profile.text);
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn an_mmap_record_lost_to_overflow_gives_no_wrong_frame() {
    let scratch = with_fixtures();
    build_plugin(&scratch, "second", 88);
    // The rings hold about 500 samples, and each stretch of the program makes 1,000.
    let mut command = recorder(
        &scratch,
        &[
            "--stacks=copy",
            "--",
            "./lifetimes",
            "swap_on_cue",
            "./libfirst.so",
            "./libsecond.so",
        ],
    );
    let mut recording = Running::start(
        command
            .env("BURN_MS", "600")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped()),
    );
    await_line(&mut recording);
    let unwinder = unwinder_of(&recording);
    kill(unwinder, Signal::SIGSTOP).unwrap();
    cue(&mut recording);
    await_line(&mut recording);
    kill(unwinder, Signal::SIGCONT).unwrap();
    cue(&mut recording);
    await_line(&mut recording);
    cue(&mut recording);
    assert!(recording.wait().success());

    let profile = recorded(&scratch);
    let Profile { totals, .. } = &profile;
    assert!(totals.lost_in_kernel > 500, "{totals:?}");
    assert_eq!(totals.written, profile.recorded);
    for name in ["first", "second"] {
        let chain = format!("{MAIN};swap_on_cue;run;in_{name};plugin_outer;{name}");
        assert_eq!(
            profile.count(|stack| stack.is_in(name) && !stack.is(&chain)),
            0,
            "{}",
            profile.text
        );
        assert!(
            profile.count(|stack| stack.is(&chain)) > 600,
            "{}",
            profile.text
        );
    }
}

#[test]
fn a_library_that_is_truncated_or_rewritten_while_mapped() {
    let scratch = with_fixtures();
    for damage in [
        "truncate -s 0 lib.so",
        "head -c 16000 /dev/urandom 1<>lib.so",
    ] {
        let victim = "cp libfirst.so lib.so; ulimit -c 0; BURN_MS=5000 ./lifetimes plugin ./lib.so";
        let profile = record_shell(
            &scratch,
            &format!("{victim} & ./plain; {damage}; kill $! || true; ./plain"),
        );
        profile.assert_whole(BYSTANDER);
        assert_eq!(profile.totals.failure, None);
    }
}

#[test]
fn a_library_whose_tables_are_corrupt() {
    let scratch = with_fixtures();
    let size = run(Command::new("sh")
        .args([
            "-c",
            "size -A libfirst.so | awk '$1 == \".eh_frame\" { print $2 }'",
        ])
        .current_dir(scratch.path()));
    scratch.write("junk", vec![0xfe; size.trim().parse().unwrap()]);
    run(Command::new("objcopy")
        .args(["--update-section", ".eh_frame=junk", "libfirst.so"])
        .current_dir(scratch.path()));
    let profile = record_shell(&scratch, "./lifetimes plugin ./libfirst.so & ./plain; wait");
    profile.assert_whole(BYSTANDER);
    profile.assert_ends(StackEnd::BadUnwindInfo, "first");
    assert_blamed(&profile, StackEnd::BadUnwindInfo, "libfirst.so");
}

#[test]
fn a_library_that_claims_a_table_of_many_gigabytes() {
    let scratch = with_fixtures();
    let mut bytes = fs::read(scratch.join("libfirst.so")).unwrap();
    let is_eh_frame_header = |at: &usize| bytes[*at..*at + 4] == 0x6474_e550_u32.to_le_bytes();
    let header = (64..).step_by(56).find(is_eh_frame_header).unwrap();
    bytes[header + 32..header + 40].copy_from_slice(&(8_u64 << 30).to_le_bytes());
    fs::File::options()
        .write(true)
        .open(scratch.write("libfirst.so", bytes))
        .unwrap()
        .set_len(9 << 30)
        .unwrap();
    let profile = record_shell(&scratch, "./lifetimes plugin ./libfirst.so & ./plain; wait");
    profile.assert_whole(BYSTANDER);
    assert_blamed(&profile, StackEnd::FileNotAvailable, "libfirst.so");
}

#[test]
fn a_program_of_500_000_functions() {
    let scratch = Scratch::new();
    let mut source = String::from(".section .note.GNU-stack, \"\", @progbits\n.text\n");
    for number in 0..500_000 {
        writeln!(source, "f{number}: .cfi_startproc; ret; .cfi_endproc").unwrap();
    }
    let functions = scratch.write("functions.s", source);
    let program = build(
        &scratch,
        "plain.c",
        "plain",
        &cases([functions.to_str().unwrap()], ["-fuse-ld=lld"]),
    );
    let profile = record(&scratch, program, &[]);
    profile.assert_whole(BYSTANDER);
    assert_eq!(profile.totals.lost(), 0);
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn a_library_on_a_stalled_fuse_mount() {
    isolated(|| {
        let scratch = with_fixtures();
        fs::create_dir(scratch.join("mount")).unwrap();
        let server = scratch.join("server");
        run(Command::new("gcc")
            .arg(repository("tests/fixtures/stacks/stalling_fs.c"))
            .args(["-I/usr/include/fuse3", "-lfuse3", "-o"])
            .arg(&server));
        let server = Running::start(
            Command::new(server)
                .args(["libfirst.so", "mount"])
                .current_dir(scratch.path()),
        );
        wait_until("the mount", || scratch.join("mount/file").exists());
        let victim = start(
            Command::new(scratch.join("lifetimes"))
                .arg("plugin")
                .arg(scratch.join("mount/file")),
        );
        let bystander = start(&mut Command::new(scratch.join("plain")));
        server.signal(Signal::SIGUSR1);

        let pids = [victim.pid(), bystander.pid()].map(|pid| format!("--pid={pid}"));
        let mut recording = Running::start(&mut recorder(
            &scratch,
            &["-d", "1500ms", &pids[0], &pids[1]],
        ));
        // A process cannot end while a thread of it waits for FUSE, but the capture is finished.
        wait_until("the capture", || {
            scratch.join("out.syscap").exists() && is_finished(&scratch)
        });
        drop((server, victim));
        assert!(recording.wait().success());
        run(Command::new("umount").arg("-l").arg(scratch.join("mount")));

        let profile = recorded(&scratch);
        profile.assert_whole(BYSTANDER);
        assert_blamed(&profile, StackEnd::FileNotAvailable, "mount/file");
        assert_eq!(profile.totals.lost(), 0);
        assert_eq!(
            profile
                .count(|stack: &Stack| stack.end == StackEnd::FileNotAvailable
                    && stack.frames.len() > 1),
            0
        );
    });
}

fn is_finished(scratch: &Scratch) -> bool {
    let capture = unspool_capture::Capture::open(scratch.join("out.syscap"));
    capture.is_ok_and(|capture| {
        capture
            .frames()
            .any(|frame| unspool_capture::Totals::from_frame(&frame).is_some())
    })
}

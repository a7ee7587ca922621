//! How long it takes from the end of a cargo build's recording to its stacks, beside `perf script`,
//! and what a million samples take to report, to export and to view.
//!
//! As root: `tests/bench naming`

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use unspool_capture::{Body, Capture, HEADER_LEN};
use unspool_tests::{Scratch, debian13, program, repository, run};

const FREQUENCY: u64 = 999;
/// The same build at this rate gives a million real samples in about a minute.
const HIGH_FREQUENCY: u64 = 20_000;
const MILLION: u64 = 1_000_000;

fn main() {
    let scratch = Scratch::new();

    println!("From the end of a cargo build to named stacks, at {FREQUENCY} Hz with 32 KiB copies");
    println!(
        "{:32} {:>8} {:>8} {:>8} {:>8}",
        "", "samples", "finish", "names", "both"
    );
    let finish = record_with_unspool(&scratch, &["--stack-size=32k"], FREQUENCY, 1);
    let samples = count_samples(&scratch);
    let ours = [&[][..], &["--no-inlines"]].map(|flags| {
        let mut export = Command::new(program("unspool"));
        export
            .args(["export", "--no-debuginfod", "-f", "folded"])
            .args(flags)
            .arg(scratch.join("capture"));
        let in_line = |line: &[u8]| {
            str::from_utf8(line.rsplit(|&it| it == b' ').next()?)
                .ok()?
                .parse()
                .ok()
        };
        row(
            &format!("unspool export {}", flags.concat()),
            finish,
            &mut export,
            in_line,
        )
    });

    let mut perf = debian13("/usr/bin/perf");
    perf.args([
        "record",
        "--no-buildid-cache",
        "--call-graph",
        "dwarf,32768",
        "-m",
        "8M",
    ]);
    perf.args(["-F", &FREQUENCY.to_string(), "-o"])
        .arg(scratch.join("perf.data"));
    let finish = record_builds(&scratch, &mut perf, 1);
    // Folding perf's text would take a further program, whose time is not counted against it.
    let mut script = debian13("/usr/bin/perf");
    script
        .args([
            "script",
            "--no-inline",
            "--max-stack",
            "1000",
            "-F",
            "comm,ip,sym",
            "-i",
        ])
        .arg(scratch.join("perf.data"));
    let theirs = row("perf script --no-inline", finish, &mut script, |line| {
        line.is_empty().then_some(1)
    });
    println!(
        "Unspool is {:.1} times as fast, and {:.1} times without inlined functions",
        theirs / ours[0],
        theirs / ours[1]
    );
    fs::remove_file(scratch.join("perf.data")).unwrap();

    let mut builds = MILLION.div_ceil(samples * HIGH_FREQUENCY / FREQUENCY);
    loop {
        record_with_unspool(&scratch, &[], HIGH_FREQUENCY, builds);
        match count_samples(&scratch) {
            MILLION.. => break,
            samples => builds = (builds * MILLION).div_ceil(samples),
        }
    }
    thin_to(&scratch, MILLION);
    for format in ["folded", "svg", "firefox", "pprof", "html"] {
        time(&scratch, &format!("export --force -o out -f {format}"));
    }
    time(&scratch, "report");
    let page = scratch.join("page.html");
    fs::rename(scratch.join("out"), &page).unwrap();
    let times = run(Command::new("node")
        .arg(repository("tests/fixtures/page/time.js"))
        .arg(format!("file://{}", page.display())));
    println!(
        "The page, of {} MiB, in ms: {times}",
        page.metadata().unwrap().len() >> 20
    );
    time_repeated(&scratch, 10);
    for samples in [MILLION / 2, MILLION / 4] {
        thin_to(&scratch, samples);
        time(&scratch, "report");
    }
}

/// Times a report of so many copies of the samples. Their tree is no larger than that of one.
fn time_repeated(scratch: &Scratch, copies: u64) {
    let path = scratch.join("capture");
    let (capture, mut samples) = (Capture::open(&path).unwrap(), Vec::new());
    for frame in (capture.frames()).filter(|it| matches!(it.body, Body::Sample(_))) {
        samples.extend_from_slice(frame.raw);
    }
    let mut file = fs::File::options().append(true).open(&path).unwrap();
    let len = file.metadata().unwrap().len();
    (1..copies).for_each(|_| file.write_all(&samples).unwrap());
    println!("\nThe same samples {copies} times over");
    time(scratch, "report");
    file.set_len(len).unwrap();
}

/// Drops samples evenly, so that the figures are for the same number on every run.
fn thin_to(scratch: &Scratch, samples: u64) {
    let (path, all) = (scratch.join("capture"), count_samples(scratch));
    let bytes = fs::read(&path).unwrap();
    let (mut kept, mut seen) = (bytes[..HEADER_LEN].to_vec(), 0);
    for frame in Capture::from_bytes(bytes).unwrap().frames() {
        let is_sample = matches!(frame.body, Body::Sample(_));
        seen += u64::from(is_sample);
        if !is_sample || seen * samples / all > (seen - 1) * samples / all {
            kept.extend(frame.raw);
        }
    }
    println!("\nA capture of {samples} samples, {} MiB", kept.len() >> 20);
    fs::write(path, kept).unwrap();
}

fn record_with_unspool(scratch: &Scratch, flags: &[&str], frequency: u64, builds: u64) -> f64 {
    let mut unspool = Command::new(program("unspool"));
    unspool
        .arg("record")
        .args(flags)
        .args(["-F", &frequency.to_string(), "-o"]);
    record_builds(scratch, unspool.arg(scratch.join("capture")), builds)
}

/// Returns the seconds from the end of the last build to the recorder's exit.
fn record_builds(scratch: &Scratch, recorder: &mut Command, builds: u64) -> f64 {
    let script = r#"for _ in $(seq $1); do
        rm -rf "$2/target"
        "$3" build --quiet --offline --package serde_derive --target-dir "$2/target"
    done
    touch "$2/ended""#;
    // perf puts its own folder, in the Debian 13 root, first in the path.
    let path = format!("PATH={}", std::env::var("PATH").unwrap());
    recorder.args(["--", "/usr/bin/env", &path]);
    recorder.args(["sh", "-ec", script, "sh", &builds.to_string()]);
    run(recorder
        .arg(scratch.path())
        .arg(env!("CARGO"))
        .current_dir(repository("")));
    let ended = scratch
        .join("ended")
        .metadata()
        .unwrap()
        .modified()
        .unwrap();
    ended.elapsed().unwrap().as_secs_f64()
}

fn count_samples(scratch: &Scratch) -> u64 {
    let capture = Capture::open(scratch.join("capture")).unwrap();
    capture
        .frames()
        .filter(|frame| matches!(frame.body, Body::Sample(_)))
        .count() as u64
}

/// Times `command`, counts the samples in its output, and returns the seconds with `finish`.
fn row(
    label: &str,
    finish: f64,
    command: &mut Command,
    in_line: impl Fn(&[u8]) -> Option<u64>,
) -> f64 {
    let start = Instant::now();
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let lines = BufReader::with_capacity(1 << 20, child.stdout.take().unwrap()).split(b'\n');
    let samples: u64 = lines.filter_map(|line| in_line(&line.unwrap())).sum();
    assert!(
        child.wait().unwrap().success() && samples > 0,
        "{command:?}"
    );
    let names = start.elapsed().as_secs_f64();
    println!(
        "{label:32} {samples:>8} {finish:>6.2} s {names:>6.2} s {:>6.2} s",
        finish + names
    );
    finish + names
}

/// The memory is that of the largest process, which is the reader.
fn time(scratch: &Scratch, job: &str) {
    let mut time = Command::new("time");
    time.args(["-f", "%e %M", "-o", "time"])
        .arg(program("unspool"))
        .args(job.split(' '));
    run(time
        .args(["--no-debuginfod", "capture"])
        .current_dir(scratch.path()));
    let figures = fs::read_to_string(scratch.join("time")).unwrap();
    let (seconds, kibibytes) = figures.trim().split_once(' ').unwrap();
    println!(
        "{job:26} {seconds:>6} s {:>5} MiB at most resident",
        kibibytes.parse::<u64>().unwrap() >> 10
    );
}

//! What a sample costs, in units that do not depend on the machine's speed.
#![cfg(target_arch = "x86_64")]

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use unspool_broker::protocol::{Denial, FileRequest};
use unspool_capture::{Body, StackEnd};
use unspool_engine::{Opener, Setup};
use unspool_tests::ptrace::dump_by_ptrace;
use unspool_tests::ring_dump::{Replay, RingDump};
use unspool_tests::{Scratch, run};

/// A quarter above what the build of `.ci/run` takes for a stack of 40 frames.
const MOST_INSTRUCTIONS: u64 = 10_200;
const MOST_BYTES: usize = 450;
/// Set in the runs under valgrind, to the number of extra samples.
const REPLAYED: &str = "UNSPOOL_TEST_REPLAYED";
const EXTRA: usize = 1000;
const SAMPLE: u32 = 9;

/// valgrind lacks a system call by which the broker opens files.
struct ByPath;

impl Opener for ByPath {
    fn open(&self, request: &FileRequest) -> Result<Vec<File>, Denial> {
        let FileRequest::Mapped(mapping) = request else {
            return Err(Denial::NoSuchFile);
        };
        let file = File::open(OsStr::from_bytes(&mapping.path));
        file.map(|it| vec![it]).or(Err(Denial::NoSuchFile))
    }
}

/// Replays a ring up to its last sample, and then so many of its samples again. They must be deep and whole.
fn replay(mut ring: &[u8], extra: usize) {
    let mut records = Vec::from_iter(std::iter::from_fn(|| {
        let size = u16::from_ne_bytes(*ring.get(6..)?.first_chunk()?);
        ring.split_off(..usize::from(size))
    }));
    let is_sample = |record: &&[u8]| record.starts_with(&SAMPLE.to_ne_bytes());
    records.truncate(records.iter().rposition(is_sample).unwrap() + 1);
    let samples = records.iter().copied().filter(is_sample).cycle();
    let ring = Vec::from_iter(records.iter().copied().chain(samples.take(extra))).concat();
    let setup = Setup {
        rings: RingDump(vec![ring]).sources(0),
        description: unspool_capture::Description::new(),
        spool: Some(tempfile::tempfile().unwrap()),
        ..Setup::default()
    };
    let mut replay = Replay::with(ByPath, setup);
    replay.run();
    let sample = |frame: unspool_capture::Frame<'_>| match frame.body {
        Body::Sample(it) => Some((it.end, frame.raw.len())),
        _ => None,
    };
    let samples = Vec::from_iter(replay.capture().frames().filter_map(sample));
    let deep = samples
        .iter()
        .filter(|it| it.0 == StackEnd::Whole && it.1 > 8 * 40);
    assert!(deep.count() * 10 > samples.len() * 9, "{samples:?}");
    assert!(samples.iter().all(|it| it.1 <= MOST_BYTES), "{samples:?}");
}

#[test]
#[ignore = "needs valgrind; run tests/run"]
fn a_steady_sample_takes_no_more_instructions_and_bytes_than_it_did() {
    if let Ok(extra) = env::var(REPLAYED) {
        return replay(&fs::read("records").unwrap(), extra.parse().unwrap());
    }
    let scratch = Scratch::new();
    let mut load = Command::new(scratch.compile("load.c", &[]));
    let ring = dump_by_ptrace(load.args(["rounds", "3000"]), 1000, 8192)
        .0
        .concat();
    scratch.write("records", ring);
    let [few, many] = [0, EXTRA].map(|extra| {
        run(Command::new("valgrind")
            .args([
                "--tool=callgrind",
                "--callgrind-out-file=counts",
                "--toggle-collect=*Replay*::run",
            ])
            .arg(env::current_exe().unwrap())
            .args([
                "--exact",
                "--ignored",
                std::thread::current().name().unwrap(),
            ])
            .env(REPLAYED, extra.to_string())
            .current_dir(scratch.path()));
        let counts = fs::read_to_string(scratch.join("counts")).unwrap();
        let total = counts.lines().find_map(|it| it.strip_prefix("totals: "));
        total.unwrap().parse::<u64>().unwrap()
    });
    let each = (many - few) / EXTRA as u64;
    let usual = MOST_INSTRUCTIONS / 2..=MOST_INSTRUCTIONS;
    assert!(usual.contains(&each), "a sample takes {each} instructions");
}

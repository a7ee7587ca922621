//! The real unwinder on made-up records, and on a ring dump of real ones. None of it needs root.
#![cfg(target_arch = "x86_64")]

use std::path::PathBuf;
use std::process::Command;

use unspool_capture::{
    Body, ByteOrder, Capture, KERNEL_MARKER, Loss, StackEnd, Totals, USER_MARKER, bundle,
};
use unspool_tests::ptrace::dump_by_ptrace;
use unspool_tests::ring_dump::records::{At, User};
use unspool_tests::ring_dump::{Replay, RingDump};
use unspool_tests::{Scratch, is_full_run, run};

const BASE: u64 = 0x5555_0000_0000;
const KERNEL: u64 = 0xffff_ffff_8100_0000;

/// A real program, in which `spin` has just been entered as if from `_start`.
struct Program {
    path: PathBuf,
    spin: u64,
    inner: u64,
    in_start: u64,
    /// A moment after the file was written.
    time: u64,
    scratch: Scratch,
}

impl Program {
    fn build() -> Self {
        let scratch = Scratch::new();
        let path = scratch.compile("stacks/plain.c", &["-pie", "-fuse-ld=bfd"]);
        let symbols = run(Command::new("nm").arg(&path));
        let address = |name: &str| {
            let line = symbols
                .lines()
                .find(|line| line.ends_with(&format!(" {name}")))
                .unwrap();
            BASE + u64::from_str_radix(&line[..16], 16).unwrap()
        };
        let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC).unwrap();
        let time = std::time::Duration::from(now).as_nanos() as u64 + 1_000_000;
        Self {
            spin: address("spin"),
            inner: address("inner"),
            in_start: address("_start") + 8,
            time,
            path,
            scratch,
        }
    }

    fn at(&self, later: u64) -> At {
        At {
            pid: 7,
            time: self.time + later,
        }
    }

    fn start(&self) -> Vec<u8> {
        [self.at(0).exec("plain"), self.at(1).map(BASE, &self.path)].concat()
    }

    fn user(&self, used: u64) -> User {
        User {
            pc: self.spin,
            stack: vec![self.in_start, 0, 0, 0],
            used,
        }
    }

    fn sample(&self, later: u64) -> Vec<u8> {
        self.at(later)
            .sample(self.spin, &[USER_MARKER, self.spin], Some(&self.user(32)))
    }

    fn whole(&self) -> (StackEnd, Vec<u64>) {
        (StackEnd::Whole, vec![USER_MARKER, self.spin, self.in_start])
    }
}

fn replay(rings: &[Vec<u8>], before_wrap: usize) -> Capture {
    let mut replay = Replay::new(&RingDump(rings.into()), before_wrap);
    replay.run();
    replay.capture()
}

fn stacks(capture: &Capture) -> Vec<(StackEnd, Vec<u64>)> {
    let stack = |body| {
        if let Body::Sample(sample) = body {
            Some((sample.end, sample.addresses.iter().collect()))
        } else {
            None
        }
    };
    capture
        .frames()
        .filter_map(|frame| stack(frame.body))
        .collect()
}

fn totals(capture: &Capture) -> Totals {
    capture
        .frames()
        .find_map(|frame| Totals::from_frame(&frame))
        .unwrap()
}

#[test]
fn a_precise_event_is_unwound_from_its_registers() {
    let program = Program::build();
    let earlier = program.inner + 9;
    let sample = program
        .at(2)
        .sample(earlier, &[USER_MARKER, earlier], Some(&program.user(32)));
    assert_eq!(
        stacks(&replay(&[[program.start(), sample].concat()], 0)),
        [program.whole()]
    );
}

#[test]
fn a_payload_is_one_sample_however_it_is_split_and_one_that_breaks_off_is_none() {
    let program = Program::build();
    let part = |later, pieces: &[(u64, &[u64])], more| {
        program.at(later).payload(program.spin, pieces, more)
    };
    let (needed, other) = ((0, &[program.in_start][..]), (64, &[1, 2][..]));
    let ring = [
        program.start(),
        part(2, &[other, needed], false),
        part(3, &[needed], true),
        part(3, &[other], true),
        part(3, &[], false),
        part(4, &[needed], true),
        program.at(5).lost(1),
        part(6, &[needed], true),
    ]
    .concat();
    for before_wrap in (0..ring.len()).step_by(136) {
        let capture = replay(std::slice::from_ref(&ring), before_wrap);
        assert_eq!(stacks(&capture), [program.whole(), program.whole()]);
        assert_eq!(totals(&capture).lost(), 1);
    }
}

#[test]
fn copies_that_are_empty_or_overstated_give_no_callers() {
    let program = Program::build();
    let sample = |used| {
        program
            .at(3)
            .sample(program.spin, &[USER_MARKER], Some(&program.user(used)))
    };
    let ring = [
        program.start(),
        program.sample(2),
        sample(0),
        sample(40),
        sample(u64::MAX),
    ]
    .concat();
    let cut = (StackEnd::StackNotReadable, vec![USER_MARKER, program.spin]);
    assert_eq!(
        stacks(&replay(&[ring], 0)),
        [program.whole(), cut.clone(), cut.clone(), cut]
    );
}

#[test]
fn kernel_frames_come_first_and_a_kernel_thread_has_no_others() {
    let program = Program::build();
    let chain = [KERNEL_MARKER, KERNEL, USER_MARKER, program.spin, 0xbad];
    let in_call = program
        .at(2)
        .sample(KERNEL, &chain, Some(&program.user(32)));
    let thread = At {
        pid: 9,
        ..program.at(3)
    }
    .sample(KERNEL, &chain[..2], None);
    let both = (StackEnd::Whole, [&chain[..2], &program.whole().1].concat());
    assert_eq!(
        stacks(&replay(&[[program.start(), in_call, thread].concat()], 0)),
        [both, (StackEnd::NoUserStack, chain[..2].into())]
    );
}

#[test]
fn rings_are_merged_by_time_and_may_wrap_anywhere() {
    let program = Program::build();
    let rings = [
        [program.sample(2), program.sample(4)].concat(),
        [program.start(), program.sample(3)].concat(),
    ];
    for before_wrap in (0..rings[0].len()).step_by(8) {
        let capture = replay(&rings, before_wrap);
        assert_eq!(
            stacks(&capture),
            vec![program.whole(); 3],
            "wrapped after {before_wrap}"
        );
        let samples = capture
            .frames()
            .filter(|frame| matches!(frame.body, Body::Sample(_)));
        assert_eq!(
            samples.map(|frame| frame.stamp.cpu).collect::<Vec<_>>(),
            [0, 1, 0]
        );
    }
}

/// The loss is on one CPU and the sample on another, before the kernel has reported it.
#[test]
fn mappings_are_not_believed_once_records_may_be_missing() {
    let program = Program::build();
    let capture = replay(
        &[
            [program.start(), program.sample(2), program.at(9).lost(5)].concat(),
            program.sample(4),
        ],
        0,
    );
    assert_eq!(
        stacks(&capture),
        [program.whole(), (StackEnd::MappingsLost, vec![USER_MARKER])]
    );
    assert_eq!(
        capture
            .frames()
            .filter_map(|frame| Loss::from_frame(&frame))
            .collect::<Vec<_>>(),
        [Loss::InKernel(5)]
    );
    assert_eq!(
        (totals(&capture).written, totals(&capture).lost_in_kernel),
        (2, 5)
    );
}

#[test]
fn a_malformed_sample_is_counted() {
    let program = Program::build();
    let mut endless_chain = program.sample(3);
    endless_chain[40..48].fill(0xff);
    let totals = totals(&replay(
        &[[program.start(), endless_chain, program.sample(4)].concat()],
        0,
    ));
    assert_eq!((totals.written, totals.dropped_malformed), (1, 1));
}

#[test]
fn more_samples_take_no_more_allocations() {
    let program = Program::build();
    let kallsyms = format!("{KERNEL:x} T _stext\n{:x} T _etext\n", KERNEL + (1 << 20));
    let kallsyms = program.scratch.write("kallsyms", kallsyms);
    let allocations = |count: u64| {
        // Each has a kernel address of its own, and the leaf takes turns between two functions.
        let sample = |number: u64| {
            let pc = [program.spin, program.inner][number as usize % 2];
            let chain = [KERNEL_MARKER, KERNEL + 8 + number, USER_MARKER, pc];
            let user = User {
                pc,
                ..program.user(32)
            };
            let at = program.at(2 + number);
            let pieces = [(64, &[1][..]), (0, &[program.in_start])];
            match number % 5 {
                0 => at.payload(pc, &pieces, false),
                1 => at.payload_after(1, pc, &pieces, false),
                _ => at.sample(KERNEL, &chain, Some(&user)),
            }
        };
        let ring = [program.start(), (0..count).flat_map(sample).collect()].concat();
        let mut replay = Replay::naming(
            &RingDump(vec![ring]),
            std::fs::File::open(&kallsyms).unwrap(),
        );
        let allocations = allocation_counter::measure(|| replay.run()).count_total;
        let capture = replay.capture();
        assert_eq!(stacks(&capture).len() as u64, count);
        let bundled = |path| capture.files().get(path).unwrap().read().unwrap();
        let symbols = bundled(bundle::SYMBOLS_PATH);
        let symbols = bundle::decode_symbols(&symbols, ByteOrder::NATIVE).unwrap();
        for name in ["spin", "inner", "_start"] {
            assert!(
                symbols.iter().any(|it| it.name == name.as_bytes()),
                "{name}"
            );
        }
        assert!(bundled("/proc/kallsyms").ends_with(b"_etext\n"));
        allocations
    };
    // The totals take a few more digits, and a long run may meet the periodic sweep.
    let (few, many) = (allocations(10), allocations(20_000));
    assert!(
        few > 0 && many <= few + 10,
        "{few} for 10 samples, {many} for 20,000"
    );
}

#[test]
fn a_ring_dump_of_a_real_program_replays_to_the_same_whole_stacks_each_time() {
    let program = Program::build();
    let ring_dump = match is_full_run() {
        true => RingDump::record(&[program.path.as_os_str()], 2000, 16_384),
        false => dump_by_ptrace(
            Command::new(&program.path).env("BURN_MS", "240"),
            2000,
            16_384,
        ),
    };
    let [first, second] = [0, 40_000].map(|before_wrap| stacks(&replay(&ring_dump.0, before_wrap)));
    // The marker, spin, inner, outer, run, main, two of glibc, and _start.
    let whole = first
        .iter()
        .filter(|(end, frames)| *end == StackEnd::Whole && frames.len() == 9)
        .count();
    assert!(
        whole > 100 && whole * 10 > first.len() * 9,
        "{whole} of {}",
        first.len()
    );
    assert_eq!(first, second);
}

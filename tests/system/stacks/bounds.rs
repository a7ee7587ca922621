//! What the BPF program reads for an unwinder that lies to it.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::sync::Arc;

use unspool_bpf::hints::{Hints, Hop, RuntimeSet};
use unspool_bpf::payload::{CODE_TAG, TAGS};
use unspool_broker::maps;
use unspool_perf::events::{self, Events, PerfEvent, Request, Stacks, Target};
use unspool_perf::record::Record;
use unspool_perf::{Layout, MappedRing, Merger};
use unspool_sys::perf;
use unspool_sys::ring::PerfRing;
use unspool_tests::{Scratch, wait_until};

use super::{build, start};

/// Samples a process with the test in the unwinder's place.
fn sample(pid: i32) -> (Events, Merger, Arc<Hints>) {
    let target = Target::Processes {
        pids: vec![pid],
        from_exec: false,
    };
    let events = events::open(&Request {
        stacks: Stacks::ByCpuClocks,
        ..Request::new(target, 1000)
    })
    .unwrap();
    let bpf_outputs = events.bpf_outputs.as_ref().unwrap();
    let source = |(clock, (bpf_output, cpu)): (&PerfEvent, &(OwnedFd, i32))| {
        let ring = PerfRing::map(clock.fd.as_fd(), events.ring_size).unwrap();
        perf::redirect(bpf_output.as_fd(), clock.fd.as_fd()).unwrap();
        perf::enable(clock.fd.as_fd()).unwrap();
        let layout = Layout {
            bpf_output: perf::id(bpf_output.as_fd()).ok(),
            ..clock.layout
        };
        let cpu = *cpu;
        MappedRing { ring, layout, cpu }
    };
    let mut merger = Merger::new(
        events
            .list
            .iter()
            .zip(&bpf_outputs.events)
            .map(source)
            .collect(),
    );
    let cpus = bpf_outputs.events.last().unwrap().1 as usize + 1;
    let hints = Arc::new(Hints::map(bpf_outputs.hints(), cpus).unwrap());
    merger.share_room(&hints);
    (events, merger, hints)
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn false_hints_reach_nothing_but_the_threads_stack() {
    let scratch = Scratch::new();
    let program = build(&scratch, "deep.c", "deep", &["-pthread"]);
    let process = start(Command::new(program).args(["hollow", "thread"]));
    let listing = std::fs::read(format!("/proc/{}/maps", process.pid())).unwrap();
    let mappings: Vec<Range<u64>> = maps::parse(&listing).map(|it| it.start..it.end).collect();
    let (_events, mut merger, hints) = sample(process.pid());

    let (mut turn, mut obeyed) = (0, 0);
    wait_until("samples by false hints", || {
        merger.begin_batch(|_| {});
        turn += usize::from(merger.peek().is_some());
        while let Some(entry) = merger.peek() {
            if let Record::Sample(sample) = entry.record {
                let bpf_sample = sample.bpf_sample.unwrap();
                let register =
                    |index: usize| u64::from_ne_bytes(bpf_sample.last.registers()[index]);
                let (sp, pc, program) = (register(7), register(8), bpf_sample.last.program());
                let stack = mappings.iter().find(|it| it.contains(&sp)).unwrap();
                for (address, bytes) in bpf_sample.pieces().filter(|it| it.0 != CODE_TAG) {
                    let end = address + bytes.len() as u64;
                    assert!(
                        address >= sp - 136 && end <= stack.end,
                        "{address:#x} for {sp:#x}"
                    );
                    obeyed += u32::from(bytes.len() == 8);
                }
                // Each lie aims at another mapping, below the red zone, or at the stack's far end.
                let others = mappings.iter().map(|it| it.start);
                let own = [sp - 512, (bpf_sample.last.top() - 64) & !7];
                let aims = others.filter(|it| it.abs_diff(sp) < 64 << 20).chain(own);
                let aim = aims.cycle().nth(turn).unwrap();
                let words = (aim as i64 - sp as i64) / 8;
                let size = words.max(0) + 1;
                hints.announce(program);
                hints.teach(program, pc, Hop::by_slots(false, size, words - size, None));
                hints.point_at(program, aim);
            }
            merger.advance();
        }
        merger.end_batch();
        turn > 4 * mappings.len() && obeyed > 0
    });
}

#[test]
#[ignore = "needs root and Python; run tests/run"]
fn a_runtime_is_sought_unless_the_table_rules_it_out() {
    let program = "print('ready', flush=True)\nwhile True: pass";
    let process = start(Command::new("/usr/bin/python3").args(["-c", program]));
    let (_events, mut merger, hints) = sample(process.pid());
    let mut stamp = 0;
    for (absent, has_notes) in [(0, true), (RuntimeSet::MAX, false), (!1, true)] {
        hints.rule_out(stamp, absent);
        let mut in_a_row = 0;
        wait_until("samples that follow the table", || {
            merger.begin_batch(|_| {});
            while let Some(entry) = merger.peek() {
                if let Record::Sample(sample) = entry.record {
                    let sample = sample.bpf_sample.unwrap();
                    let is_noted = sample
                        .pieces()
                        .any(|it| (CODE_TAG + 1..TAGS).contains(&it.0));
                    in_a_row = if is_noted == has_notes {
                        in_a_row + 1
                    } else {
                        0
                    };
                    stamp = sample.last.code_stamp();
                }
                merger.advance();
            }
            merger.end_batch();
            in_a_row >= 50
        });
    }
}

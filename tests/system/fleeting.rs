//! Which records a recording in intervals passes over. None of it needs root.
#![cfg(target_arch = "x86_64")]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unspool_perf::Merger;
use unspool_tests::ring_dump::RingDump;
use unspool_tests::ring_dump::records::At;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Fork { parent: u32 },
    Exec,
    Sample,
    Exit,
}

/// A process, its ring, and what it does. Its place in the list is its time.
fn steps() -> impl Strategy<Value = Vec<(u32, usize, Step)>> {
    let step = prop_oneof![
        3 => Just(Step::Fork { parent: 1 }),
        1 => (2..12u32).prop_map(|parent| Step::Fork { parent }),
        4 => Just(Step::Exec),
        1 => Just(Step::Sample),
        4 => Just(Step::Exit),
    ];
    prop::collection::vec((2..12u32, 0..3usize, step), 0..48)
}

fn is_fleeting(steps: &[(u32, usize, Step)], pid: u32) -> bool {
    let own = steps.iter().filter(|it| it.0 == pid && it.2 != Step::Exec);
    let is_parent = steps.iter().any(|it| it.2 == Step::Fork { parent: pid });
    !is_parent
        && matches!(
            Vec::from_iter(own.map(|it| it.2))[..],
            [Step::Fork { .. }, Step::Exit]
        )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_other_record_comes_in_its_turn(steps in steps(), before_wrap in 0..64usize) {
        let (mut ring_dump, mut expected) = (RingDump(vec![Vec::new(); 3]), Vec::new());
        for (time, &(pid, ring, step)) in (1..).zip(&steps) {
            let at = At { pid, time };
            ring_dump.0[ring].extend(match step {
                Step::Fork { parent } => at.fork(parent),
                Step::Exec => at.exec("program"),
                Step::Sample => [at.payload(1, &[], true), at.payload(1, &[], false)].concat(),
                Step::Exit => at.exit(),
            });
            expected.extend((!is_fleeting(&steps, pid)).then_some(time));
        }
        let mut merger = Merger::new(ring_dump.sources(8 * before_wrap));
        merger.pass_over_fleeting();
        merger.begin_batch(|_| {});
        let (mut due, mut taken) = (Vec::new(), Vec::new());
        merger.for_each_due(|time, _| due.push(time));
        while let Some(entry) = merger.peek() {
            taken.push(entry.time);
            merger.advance();
        }
        due.sort_unstable();
        prop_assert_eq!((&due, &taken), (&expected, &expected));
    }
}

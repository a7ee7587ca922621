//! Little locked memory, few descriptors, and many processes.

use std::collections::BTreeSet;

use unspool_capture::{Body, StackEnd};
use unspool_tests::{User, isolated};

use super::{Place, assert_chain, on_both_routes};

#[test]
#[ignore = "needs root; run tests/run"]
fn little_locked_memory_means_smaller_copies_and_no_failure() {
    isolated(|| {
        let place = Place::new();
        let job = place.start_after(
            "ulimit -l 64",
            User::Denied,
            "--via local -- ./known_chain 300",
        );
        assert_chain(&job.succeed().path, 100);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_low_soft_limit_on_descriptors_is_raised_and_a_hard_one_is_named() {
    isolated(|| {
        let place = Place::new();
        let record =
            |limit| place.start_after(limit, User::Denied, "--via local -- ./known_chain 100");
        assert_chain(&record("ulimit -Sn 20").succeed().path, 50);
        record("ulimit -n 20")
            .finish()
            .assert_fails_saying("raise `ulimit -n`");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn five_hundred_live_copies_of_a_program_need_no_more_descriptors_than_one() {
    on_both_routes(|place, user, via| {
        place.scratch.compile("copies.c", &[]);
        let words = format!("{via} -- ./copies 500");
        let recorded = place
            .start_after("ulimit -n $((128 + $(nproc --all)))", user, &words)
            .succeed();
        let capture = recorded.capture();
        let whole = capture.frames().filter(
            |frame| matches!(frame.body, Body::Sample(sample) if sample.end == StackEnd::Whole),
        );
        let unwound = BTreeSet::from_iter(whole.map(|frame| frame.stamp.pid));
        assert!(unwound.len() >= 495, "{}", unwound.len());
        assert_chain(&recorded.path, 500);
    });
}

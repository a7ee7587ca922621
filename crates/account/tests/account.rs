//! Descriptions, weights, and what a capture is said to lack.

use std::io;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unspool_account::*;
use unspool_capture::*;

const MS: u64 = 1_000_000;
const STAMP: Stamp = Stamp::at(0);

fn account(write: impl FnOnce(&mut Writer<Vec<u8>>) -> io::Result<()>) -> Account {
    let mut writer = Writer::new(Vec::new(), 0).unwrap();
    write(&mut writer).unwrap();
    let (capture, mut account) = (Capture::from_bytes(writer.into_inner()), Account::default());
    capture.unwrap().frames().for_each(|it| account.add(&it));
    account
}

/// A second of one process, with a sample for each millisecond of its `cpu_time`.
fn warnings(samples: u64, change: impl FnOnce(&mut Description, &mut Totals)) -> Vec<Warning> {
    let (mut description, mut totals) = (Description::new(), Totals::default());
    description.events = vec![SampleEvent::new("cpu-clock", Unit::Nanoseconds, MS)];
    (description.target, description.samples_kernel) = (Some(Target::Processes), Some(true));
    (totals.written, totals.cpu_time, totals.tasks) = (samples, Some(1000 * MS), 1);
    change(&mut description, &mut totals);
    let account = account(|writer| {
        writer.description(STAMP, &description)?;
        (0..samples).try_for_each(|_| {
            writer.measured_sample(STAMP, 1, StackEnd::Whole, &[1], Measure::default())
        })?;
        writer.totals(Stamp::at(1000 * MS as i64), &totals)
    });
    account.warnings()
}

#[track_caller]
fn assert_one(warnings: &[Warning], concern: Concern, words: &str) {
    assert!(
        matches!(warnings, [only] if only.concern == concern && only.to_string().contains(words)),
        "{warnings:?}"
    );
}

#[test]
fn a_gap_is_told_with_its_likely_cause() {
    assert_eq!(warnings(960, |_, _| {}), []);
    assert_eq!(warnings(900, |_, it| it.cpu_time_margin = 120 * MS), []);
    let gap = Concern::UnsampledTime;
    assert_one(&warnings(900, |_, _| {}), gap, "100 ms of 1.00 s");
    assert_one(&warnings(3, |_, it| it.tasks = 3000), gap, "3000 short");
    let declined = warnings(4, |it, _| {
        (it.samples_kernel, it.settings.kernel) = (Some(false), Some(false))
    });
    assert_one(
        &declined,
        gap,
        "(99.6%) has no samples: it was probably spent in the kernel",
    );
    let slow = warnings(0, |it, _| it.events[0].period = 2000 * MS);
    assert_one(&slow, gap, "(100.0%)");
    let waited = warnings(30, |_, it| it.cpu_time = Some(30 * MS));
    assert_one(&waited, Concern::MostlyWaited, "30.0 ms of 1.00 s");
}

#[test]
fn what_is_missing_is_told_once() {
    let lost = warnings(500, |_, it| it.lost_in_kernel = 500);
    assert_one(&lost, Concern::LostSamples, "500 samples (50.0%)");
    let flood = warnings(1000, |_, it| it.lost_records = 26_000);
    assert_one(&flood, Concern::LostRecords, "floods");
    let cut = warnings(400, |_, it| it.written = 1000);
    assert_one(&cut, Concern::Damaged, "400 of the 1000");
}

#[test]
fn the_first_revision_is_still_understood() {
    let opening = "version=0.1.0\nstack_size=65528\nboot_id=b\narch=x86_64\nfrequency=500\n";
    let released = |own_log: bool| {
        account(|writer| {
            writer.metadata(STAMP, metadata_id::RECORDING, opening)?;
            writer.measured_sample(STAMP, 1, StackEnd::Whole, &[1], Measure::default())?;
            writer.log(STAMP, Severity::WARNING, "Sampler", "Lost 7 samples")?;
            if own_log {
                writer.log(STAMP, Severity::WARNING, "Unspool", "any words")?;
                writer.metadata(STAMP, metadata_id::TOTALS, "written=1\n")?;
            }
            Ok(())
        })
    };
    let cut = released(false);
    assert_eq!((cut.unit(), cut.weight()), (Unit::Nanoseconds, 2 * MS));
    assert_eq!(cut.lost(), 7);
    let description = cut.description.unwrap();
    assert_eq!(description.revision, 1);
    assert_eq!(description.settings.stack_size, Some(65_528));
    let finished = released(true);
    assert!(!finished.has_all_names());
    assert_one(&finished.warnings(), Concern::RoundRate, "exactly 500 Hz");
    let later = warnings(1000, |it, _| it.revision += 1);
    assert_one(&later, Concern::LaterRevision, "upgrade");
}

#[test]
fn a_sample_weighs_its_own_weight_or_its_events_period_and_kinds_are_never_added() {
    let total = |second: SampleEvent| {
        let mut description = Description::new();
        description.events = vec![SampleEvent::new("cycles", Unit::Cycles, 100), second];
        let account = account(|writer| {
            writer.description(STAMP, &description)?;
            for (event, weight) in [(0, 0), (1, 0), (0, 1 << 40)] {
                let mut measure = Measure::default();
                (measure.event, measure.weight) = (event, std::num::NonZero::new(weight));
                writer.measured_sample(STAMP, 1, StackEnd::Whole, &[1, 2], measure)?;
            }
            Ok(())
        });
        let is_mixed = (account.warnings().iter()).any(|it| it.concern == Concern::MixedEvents);
        (account.unit(), account.weight(), is_mixed)
    };
    let alike = total(SampleEvent::new("cycles", Unit::Cycles, 20));
    assert_eq!(alike, (Unit::Cycles, 120 + (1 << 40), false));
    let mixed = total(SampleEvent::new("cpu-clock", Unit::Nanoseconds, MS));
    assert_eq!(mixed, (Unit::Samples, 3, true));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_description_survives_its_text(
        numbers: (Option<u32>, Option<u32>, u64),
        flags: (Option<bool>, Option<bool>, bool),
        names in (proptest::option::of("(?s).*"), "(?s).*"),
    ) {
        let mut it = Description::new();
        (it.settings.frequency, it.settings.stack_size) = (numbers.0, numbers.1);
        (it.settings.kernel, it.samples_kernel, it.is_rate_limited) = flags;
        it.boot_id = names.0;
        it.events = vec![SampleEvent::new(names.1, Unit::Events, numbers.2)];
        prop_assert_eq!(Description::parse(it.to_text().as_bytes()), it);
    }

    #[test]
    fn any_numbers_give_warnings_that_can_be_read(
        opening in "((event=(nanoseconds|x) |frequency=|revision=)(0|[0-9]{1,20})( a%)?\n){0,4}",
        closing in "((cpu_time|tasks|written|lost_in_kernel|lost_records)=(0|[0-9]{1,20})\n){0,6}",
        stopped: i64,
    ) {
        let account = account(|writer| {
            writer.metadata(STAMP, metadata_id::RECORDING, opening + "target=processes\n")?;
            writer.totals(Stamp::at(stopped), &Totals::parse(closing.as_bytes()))
        });
        for warning in account.warnings() {
            prop_assert!(!warning.message.contains("NaN") && !warning.message.contains("inf"));
        }
    }
}

//! Samples that differ in weight.

use std::num::NonZero;

use serde_json::{Value, json};
use unspool_capture::*;

use crate::made::*;

/// Three light samples in `hash`, and one in `parse` that weighs three times as much as all of them.
fn weighted(event: &str, unit: Unit, period: u64) -> Saved {
    let (mut made, mut description) = (Made::new(), Description::new());
    description.events = vec![SampleEvent::new(event, unit, period)];
    made.0.description(at(0, -1), &description).unwrap();
    made.whole(at(1, 10), 3, &[HASH, MAIN]);
    let mut heavy = Measure::default();
    heavy.weight = NonZero::new(period.saturating_mul(9));
    let sample = (made.0).measured_sample(at(2, 10), 10, StackEnd::Whole, &[PARSE, MAIN], heavy);
    sample.unwrap();
    made.0.totals(at(3, -1), &Totals::default()).unwrap();
    made.save()
}

#[test]
fn shares_go_by_weight_and_time_stands_beside_them() {
    let saved = weighted("cpu-clock", Unit::Nanoseconds, 1_000_000_000);
    let report = "\
4 samples in 3.0 s, 12.0 s of CPU time sampled, 100% whole stacks, none lost

   self     time   total     time  function
  75.0%   9.00 s   75.0%   9.00 s  parse  (app)
  25.0%   3.00 s   25.0%   3.00 s  hash  (app)
      -        -    100%   12.0 s  main  (app)
";
    assert_eq!(saved.text("report"), report);
    assert!(
        saved
            .text("report --threads --to 2s")
            .contains("100%   3.00 s")
    );
    let json: Value = serde_json::from_str(&saved.text("report --json")).unwrap();
    let parse = &json["functions"][0];
    assert_eq!(
        [&parse["self"], &parse["self_weight"]],
        [1, 9_000_000_000_u64]
    );
    assert_eq!(
        saved.text("export"),
        "app;main;hash 3000000000\napp;main;parse 9000000000\n"
    );
    assert_eq!(saved.text("export --to 2s"), "app;main;hash 3\n");
    assert!(
        saved
            .text("export -f svg")
            .contains("1 samples, 75.00%, 9.00 s of CPU time")
    );
    let firefox: Value = serde_json::from_str(&saved.text("export -f firefox")).unwrap();
    assert_eq!(
        firefox["threads"][0]["samples"]["weight"],
        json!([1, 1, 1, 9.0])
    );
}

#[test]
fn cycles_are_never_shown_as_time() {
    let saved = weighted("cycles", Unit::Cycles, 1_200_000);
    for view in ["report", "export -f svg", "export -f firefox"] {
        let text = saved.text(view);
        assert!(
            text.contains("14.4 M cycles") && !text.contains("CPU time"),
            "{text}"
        );
    }
}

#[test]
fn weights_that_overflow_fit_every_output() {
    let saved = weighted("cycles", Unit::Cycles, u64::MAX);
    for view in [
        "report --top-down",
        "report --bottom-up",
        "export -f svg",
        "export -f pprof",
    ] {
        let output = saved.output(view);
        assert!(output.status.success(), "{view}: {output:?}");
    }
}

#[test]
fn threads_are_in_the_order_of_the_time_that_is_shown() {
    let mut made = Made::new();
    let text = "revision=2\nwall=true\nwaits=traced\ntarget=processes\nsource=nanoseconds 1000 cpu-clock\n";
    made.0
        .metadata(at(0, -1), metadata_id::RECORDING, text)
        .unwrap();
    for (tid, seconds, state) in [
        (10, 1, State::Blocked),
        (11, 2, State::Running),
        (12, 3, State::Blocked),
    ] {
        let mut measure = Measure::default();
        (measure.weight, measure.state) = (NonZero::new(seconds * SECOND as u64), state);
        let sample = (made.0).measured_sample(at(3, 10), tid, StackEnd::Whole, &[MAIN], measure);
        sample.unwrap();
    }
    let report: Value = serde_json::from_str(&made.save().text("report --threads --json")).unwrap();
    let tids = report["threads"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["tid"]);
    assert_eq!(Vec::from_iter(tids), [12, 11, 10]);
}

#[test]
fn a_few_samples_of_a_new_function_do_not_fail_the_gate() {
    let with_new = |count| {
        let (mut made, mut description) = (Made::new(), Description::new());
        description.events = vec![SampleEvent::new("cpu-clock", Unit::Nanoseconds, 1_000_000)];
        made.0.description(at(0, -1), &description).unwrap();
        made.whole(at(1, 10), count, &[PARSE, MAIN]);
        made.whole(at(2, 10), 100, &[HASH, MAIN]);
        made.0.totals(at(3, -1), &Totals::default()).unwrap();
        made.save()
    };
    let before = with_new(0);
    for (count, code) in [(2, 4), (3, 4), (20, 3)] {
        let after = with_new(count);
        let mut gate = before.command("diff --fail-above 50 unspool.syscap");
        let output = gate.arg(after.0.path().join("unspool.syscap")).output();
        assert_eq!(output.unwrap().status.code(), Some(code), "{count}");
    }
}

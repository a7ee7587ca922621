//! Captures that hold samples beside allocations or calls. The numbers are those that `stored.c` prints.

use serde_json::{Value, json};
use unspool_tests::User;

use super::{Place, on_both_routes, own};

/// Gives the summary, and the program's counts.
fn record(place: &Place, user: User, flags: &str) -> (String, impl Fn(&str) -> u64 + use<>) {
    place.script("rm -f unspool.syscap counts");
    let script = format!("unspool record {flags} ./stored 300 40 >counts");
    let (code, said) = place.try_script(user, &script);
    assert_eq!(code, 0, "{said}");
    let counts: Value = serde_json::from_str(&place.script("cat counts")).unwrap();
    (said, move |key: &str| counts[key].as_u64().unwrap())
}

#[track_caller]
fn assert_time(report: &Value, function: &str, expected: u64) {
    let mut rows = report["functions"].as_array().unwrap().iter();
    let row = rows.find(|it| it["name"] == function).expect(function);
    let found = row["total_weight"].as_u64().unwrap();
    assert!(
        found.abs_diff(expected) < expected / 5,
        "{found} for {expected}"
    );
}

#[test]
#[ignore = "needs root; run tests/run"]
fn memory_and_wall_clock_time_are_recorded_together_and_a_report_picks_one() {
    on_both_routes(|place, user, via| {
        place
            .scratch
            .compile("stored.c", &["-fno-optimize-sibling-calls"]);
        let (said, printed) = record(place, user, &format!("{via} --memory=all --wall"));
        assert!(said.contains("--subject allocations shows them"), "{said}");
        let (time, blocks) = (place.report(""), place.report("--subject allocations"));
        assert_time(&time, "nap", printed("nap"));
        assert_time(&place.report("--state running"), "spin", printed("spin"));
        assert_eq!(own(&blocks, "churn"), (printed("churn"), printed("blocks")));
        let leaked = place.report("--measure leaked");
        assert_eq!(own(&leaked, "leak"), (printed("leak"), printed("blocks")));
        assert_eq!(time["also"], json!({"allocations": blocks["count"]}));
        assert_eq!(blocks["also"], json!({"samples": time["count"]}));
        assert_eq!(blocks["concerns"], json!([]));
        let text = place.script("unspool report --subject allocations");
        assert!(text.contains("--subject samples shows them"), "{text}");
        for (flags, words) in [
            ("--subject calls", "no calls: record with --trace"),
            ("--subject samples --measure peak", "is for allocations"),
            ("--measure peak --state blocked", "is for samples"),
        ] {
            let (code, said) = place.try_script(User::Root, &format!("unspool export {flags}"));
            assert!(code == 1 && said.contains(words), "{said}");
        }

        let (_, printed) = record(
            place,
            user,
            &format!("{via} --memory=all -e page-faults -c 1"),
        );
        assert_eq!(own(&place.report(""), "touch").0, printed("touch"));
        let blocks = place.report("--subject allocations");
        assert_eq!(own(&blocks, "churn"), (printed("churn"), printed("blocks")));
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn calls_and_samples_are_recorded_together() {
    on_both_routes(|place, user, via| {
        place
            .scratch
            .compile("stored.c", &["-finstrument-functions"]);
        let (said, printed) = record(place, user, &format!("{via} --trace -F 499"));
        // Besides the loops' calls, there is one each of main, work, spin, nap and touch.
        let calls = printed("tick") + 2 * printed("blocks") + 5;
        assert!(
            said.contains(&format!("also holds {calls} calls")),
            "{said}"
        );
        assert_time(&place.report(""), "spin", printed("spin"));
        assert_eq!(
            own(&place.report("--subject calls"), "tick").1,
            printed("tick")
        );
    });
}

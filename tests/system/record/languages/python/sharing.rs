//! Threads that share the GIL, and greenlets and interpreters that share a thread.

use super::*;

fn share(place: &Place, words: &str, case: &str) -> Recorded {
    place
        .start(
            User::Root,
            &format!("{words} {} {case}", fixture("sharing.py")),
        )
        .succeed()
}

fn assert_sharing(place: &Place, python: &str) {
    let report = read(
        &share(place, &format!("--wall -- {python}"), "gil 0.6"),
        "report",
        "--json",
    );
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let of = |thread: &str, key: &str| {
        let mut rows = report["gil"].as_array().unwrap().iter();
        rows.find(|it| it["name"] == thread).unwrap()[key]
            .as_u64()
            .unwrap()
            / 1_000_000
    };
    // The victim naps for 1 ms, and then waits for 5.
    assert!(
        of("hog", "held") > 300 && of("victim", "held") < 100,
        "{}",
        report["gil"]
    );
    assert!(
        of("victim", "awaited") > 300 && of("hog", "awaited") < 200,
        "{}",
        report["gil"]
    );

    // Before 3.12, only the innermost interpreter's frames are found.
    Stacks::of(
        &share(place, &format!("-- {python}"), "subinterpreter 0.3"),
        "language",
    )
    .assert_mostly("inside", 100, |it| {
        it.starts_with(";[unknown Python frames];<module>")
            || it.contains(";subinterpreter;<module>")
    });
}

on_every_python!(assert_sharing: debians_gil_and_subinterpreters_are_seen, conda_gil_and_subinterpreters_are_seen);

#[test]
#[ignore = "needs root and gevent; run tests/run"]
fn a_greenlet_has_its_own_frames_and_no_others() {
    isolated(|| {
        let python = format!("-- env PYTHONPATH={CACHE}/greenlets {DEBIANS}");
        let stacks = Stacks::of(&share(&Place::new(), &python, "greenlets 0.6"), "language");
        stacks.assert_mostly("spin", 200, |it| {
            [";left;spin;", ";right;left;spin;"].contains(&it)
        });
    });
}

//! Python's frames without BPF.

use super::*;

fn assert_polled(_: &Place, python: &str) {
    let place = place();
    let record = |flags: &str, case: &str| {
        place
            .start(
                User::Denied,
                &format!("{flags} -- {python} chain.py {case}"),
            )
            .succeed()
    };
    let plain = record("", "plain 0.3");
    plain.assert_says("are read between the samples");
    Stacks::of(&plain, "language").assert_chain(PLAIN, 150);
    assert_lines(&place, &plain, "chain.py", &["plain", "spin"]);
    // A seam is shown only where it joins something.
    assert_eq!(
        Stacks::of(&plain, "mixed").weight(|it| it.ends_with(";[at about this time];")),
        0
    );

    // Nearly every read of these is torn.
    let calls = Stacks::of(&record("", "calls 0.4"), "language");
    calls.assert_no_false_call(&[
        ("<module>", "calls"),
        ("calls", "branch"),
        ("branch", "leaf"),
    ]);
    assert!(
        calls.weight(|it| it.starts_with(";<module>;calls;")) > 200,
        "{calls:#?}"
    );
    Stacks::of(&record("", "threads 0.3"), "language").assert_chain(
        "Thread._bootstrap;Thread._bootstrap_inner;Thread.run;work;spin",
        100,
    );
    // From 3.15 on, the native stack of a sleeping thread is cut off for want of its frame pointer.
    let waits = Stacks::of(&record("--wall", "nap 0.3"), "language");
    assert!(
        waits.weight(|it| it.contains(";<module>;nap;")) >= 250_000,
        "{waits:#?}"
    );
}

on_every_python!(assert_polled: debians_frames_are_polled_without_bpf, conda_frames_are_polled_without_bpf);

//! CPython's own support for perf.

use super::*;

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_trampolines_leave_stacks_whole_with_each_function_once() {
    isolated(|| {
        let place = place();
        let [v12, v13, v14] = Vec::from_iter(condas(12..=14)).try_into().unwrap();
        for python in [
            format!("{v12} -X perf"),
            format!("env PYTHONPERFSUPPORT=1 {v13}"),
            format!("{v13} -X perf_jit"),
            format!("{v14} -X perf"),
            format!("{v14} -X perf_jit"),
        ] {
            eprintln!("{python}");
            let plain = record(&place, &python, "plain 0.15");
            Stacks::of(&plain, "language").assert_chain(PLAIN, 80);
            Stacks::of(&plain, "mixed").assert_mostly("spin", 80, |it| {
                it.starts_with(";_start;") && it.contains(PLAIN) && !it.contains(['[', ':'])
            });
            Stacks::of(&plain, "all")
                .assert_mostly("spin", 80, |it| it.contains(";[perf trampoline];"));
            let calls = [
                ("calls", "branch"),
                ("branch", "leaf"),
                ("<module>", "calls"),
            ];
            Stacks::of(&record(&place, &python, "calls 0.3"), "language").assert_only_calls(&calls);
        }
        // Without BPF, the trampolines' names are all that there is.
        let copied = place.start(
            User::Root,
            &format!("--stacks copy -- {v12} -X perf chain.py plain 0.15"),
        );
        Stacks::of(&copied.succeed(), "language").assert_chain(PLAIN, 80);
    });
}

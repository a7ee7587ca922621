//! Small leaks under sampled `--memory`, and how its estimates are marked.

use unspool_tests::{is_full_run, isolated, isolated_in_full_run, repository};

use super::{Place, own};

#[test]
fn small_leaks_are_found_to_the_byte() {
    isolated_in_full_run(|| {
        let place = Place::new();
        place.scratch.compile("preload/drips.c", &[]);
        for words in ["", "", "killed"] {
            place.script(&format!("$RECORD --memory ./drips {words} || [ $? = 137 ]"));
            let leaked = place.report("--measure leaked");
            assert_eq!(
                ["drip", "churn", "once"].map(|it| own(&leaked, it)),
                [(40_000, 400), (40_000, 40), (24, 1)]
            );
            assert_eq!(leaked["weight"], 80_024);
            assert!(place.report("")["samples"].as_u64() < Some(100_000));
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_blocks_of_a_python_parent_are_not_its_childs_leaks() {
    isolated(|| {
        let place = Place::new();
        place.scratch.compile("preload/drips.c", &[]);
        let parent = repository("tests/fixtures/preload/parent.py");
        place.script(&format!(
            "$RECORD --memory /usr/bin/python3 {} ./drips",
            parent.display()
        ));
        assert_eq!(
            place.report("--measure leaked --process drips")["weight"],
            80_024
        );
    });
}

#[test]
fn an_estimate_is_marked_wherever_it_is_shown() {
    isolated_in_full_run(|| {
        let place = Place::new();
        place.scratch.compile("preload/heap.c", &["-pthread", "-g"]);
        for (flag, is_estimate) in [("--memory", true), ("--memory=all", false)] {
            if is_full_run() {
                let said = place.script(&format!("unspool record {flag} ./heap known"));
                assert_eq!(said.contains('~'), is_estimate, "{said}");
            } else {
                place.script(&format!("$RECORD {flag} ./heap known"));
            }
            for (words, mark) in [
                ("report", "~"),
                ("report --measure leaked --top-down", "~"),
                ("report --threads", "~"),
                ("report --json", "\"is_estimate\":true"),
                ("annotate churn", "~"),
                ("annotate --json churn", "\"is_estimate\":true"),
                ("diff unspool.syscap unspool.syscap", "~"),
                (
                    "diff --json unspool.syscap unspool.syscap",
                    "\"is_estimate\":true",
                ),
                ("export --format folded", "estimated"),
                ("export --format svg 2>/dev/null", "&#10;~"),
                ("export --format firefox 2>/dev/null", "estimated"),
                ("export --format pprof 2>/dev/null | zcat", "estimated"),
            ] {
                let shown = place.script(&format!("unspool {words}")).replace(": ", ":");
                assert_eq!(shown.contains(mark), is_estimate, "{flag} {words}: {shown}");
            }
        }
    });
}

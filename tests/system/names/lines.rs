//! Lines and inlined functions from elsewhere than a file's own DWARF, and why there may be none.

use std::fs;

use serde_json::Value;
use unspool_tests::{DEBIAN13, Scratch, cases, isolated};

use super::{Folded, fixture_path, record, shell};

const INLINED: &str = ";main;hot;count";

fn with(fixture: &str) -> Scratch {
    let scratch = Scratch::new();
    fs::copy(fixture_path(fixture), scratch.join(fixture)).unwrap();
    scratch
}

#[test]
fn shared_and_split_dwarf_are_read_and_missed() {
    let of_gcc = [(
        "gcc -O2 -g -gsplit-dwarf -c discarded.c; gcc discarded.o -o app",
        "discarded.dwo",
    )];
    let of_other_tools = [
        (
            "gcc -O2 -g discarded.c -o app; cp app twin; dwz --dwarf-5 -m common app twin",
            "common",
        ),
        (
            "gcc -O2 -gdwarf-4 -gsplit-dwarf -c discarded.c; gcc discarded.o -o app; dwp -e app; rm *.dwo",
            "app.dwp",
        ),
        (
            "clang -O2 -g -gsplit-dwarf -c discarded.c; clang discarded.o -o app; llvm-dwp *.dwo -o app.dwp; rm *.dwo",
            "app.dwp",
        ),
    ];
    for (build, needed) in cases(of_gcc, of_other_tools) {
        let scratch = with("discarded.c");
        shell(&scratch, build);
        record(&scratch, "./app");
        Folded::of(&scratch, "").assert_hot("app", INLINED);
        shell(&scratch, &format!("mkdir away; mv {needed} away"));
        let without = Folded::of(&scratch, "");
        assert!(
            without.warnings.contains("lacks inlined functions"),
            "{build}: {without:?}"
        );
        Folded::of(&scratch, "--debug-dir away").assert_hot("app", INLINED);
    }
}

#[test]
#[ignore = "needs root and Go; run tests/run"]
fn stripped_go_has_lines_and_inlined_functions() {
    isolated(|| {
        let new = format!("GOROOT={DEBIAN13}/usr/lib/go-1.24 {DEBIAN13}/usr/lib/go-1.24/bin/go");
        for go in ["go", &new] {
            for flags in [
                "-ldflags='-s -w'",
                "-buildmode=pie -ldflags='-s -w -linkmode=external -extldflags=-fuse-ld=lld'",
            ] {
                let scratch = with("inlined.go");
                shell(
                    &scratch,
                    &format!(
                        "GOCACHE=/var/cache/unspool-tests/go {go} build {flags} -o app inlined.go"
                    ),
                );
                record(&scratch, "./app");
                let folded = Folded::of(&scratch, "");
                let chain = ";main.main;main.outer;main.count";
                assert!(
                    folded.samples(|it| it.ends_with(&format!("{chain};main.add"))) > 0,
                    "{folded:?}"
                );
                let report: Value =
                    serde_json::from_str(&shell(&scratch, "unspool report --json --lines"))
                        .unwrap();
                let rows = report["lines"].as_array().unwrap().iter();
                for row in rows.filter(|it| it["total"].as_u64() > Some(10)) {
                    let lines = match row["function"].as_str().unwrap() {
                        "main.add" => 5..=5,
                        "main.count" => 8..=9,
                        "main.outer" => 14..=14,
                        _ => continue,
                    };
                    assert!(lines.contains(&row["line"].as_u64().unwrap()), "{row}");
                    assert!(
                        row["file"].as_str().unwrap().ends_with("/inlined.go"),
                        "{row}"
                    );
                }
            }
        }
    });
}

#[test]
fn missing_lines_have_their_true_cause() {
    for (before, after, cause) in [
        ("gcc -O2 discarded.c -o app", "true", "build with -g"),
        ("gcc -O2 -g -s discarded.c -o app", "true", "is stripped"),
        (
            "gcc -O2 -g discarded.c -o app",
            "rm app",
            "has been deleted",
        ),
        (
            "gcc -O2 -g discarded.c -o app",
            "gcc -O1 -g discarded.c -o app",
            "has been rebuilt",
        ),
        (
            "echo 'timeout 0.3 sha256sum /dev/zero; true' >app; chmod +x app",
            "true",
            "no debug package",
        ),
    ] {
        let scratch = with("discarded.c");
        shell(&scratch, before);
        record(&scratch, "./app");
        let report = shell(&scratch, &format!("{after}; unspool report --lines"));
        let first = report
            .split("have no line.\n")
            .nth(1)
            .and_then(|it| it.lines().next());
        assert!(
            first.is_some_and(|it| it.contains(cause)),
            "{cause}: {report}"
        );
    }
}

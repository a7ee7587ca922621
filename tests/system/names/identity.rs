//! Names that could be false: of discarded, folded, split and overloaded code, and of children.

use std::fs;

use unspool_tests::{Running, Scratch, cases, is_full_run, isolated, isolated_in_full_run};

use super::{Folded, fixture_path, record, shell, shell_command};

/// Builds `app` from a fixture with a line of the shell, and records it.
fn built(fixture: &str, build: &str) -> Scratch {
    let scratch = Scratch::new();
    fs::copy(fixture_path(fixture), scratch.join(fixture)).unwrap();
    shell(&scratch, build);
    record(&scratch, "./app");
    scratch
}

#[test]
fn the_dwarf_of_discarded_code_is_not_applied_to_live_code() {
    for compiler in cases(
        ["gcc -g"],
        [
            "gcc -gdwarf-4 -fuse-ld=gold",
            "clang -g",
            "clang -gdwarf-4 -fuse-ld=lld",
        ],
    ) {
        let build =
            format!("{compiler} -O2 -ffunction-sections -Wl,--gc-sections discarded.c -o app");
        let scratch = built("discarded.c", &build);
        let folded = Folded::of(&scratch, "");
        folded.assert_hot("app", ";main;hot;count");
        assert!(!folded.stacks.contains("ghost"), "{compiler}: {folded:?}");
        let lines = shell(&scratch, "unspool report --lines --no-kernel -n 0");
        assert!(
            lines.contains("discarded.c:8 ") && !lines.contains("discarded.c:5 "),
            "{lines}"
        );
    }
}

#[test]
#[ignore = "needs clang, lld and mold; run tests/run"]
fn folded_functions_keep_their_own_inlined_calls() {
    isolated(|| {
        for linker in ["lld", "gold", "mold"] {
            let build = format!(
                "clang -O2 -g -ffunction-sections -fuse-ld={linker} -Wl,--icf=all folded.c -o app"
            );
            let folded = Folded::of(&built("folded.c", &build), "");
            let is_call = |stack: &str| {
                stack.ends_with(";plums;add_plums") || stack.ends_with(";figs;add_figs")
            };
            assert_eq!(
                folded.samples(is_call),
                folded.samples(|it| it.contains(";add_")),
                "{folded:?}"
            );
            assert!(folded.samples(is_call) >= 20, "{linker}: {folded:?}");
        }
    });
}

#[test]
fn overloads_and_static_functions_have_rows_of_their_own() {
    for compiler in cases(["g++", "g++ -g"], ["clang++ -g"]) {
        let build = format!(
            "cp namesakes.cpp a.cpp; mv namesakes.cpp b.cpp
                 {compiler} -O2 -DFIRST -c a.cpp; {compiler} -O2 b.cpp a.o -o app"
        );
        let scratch = built("namesakes.cpp", &build);
        for _with_and_without_the_file in 0..2 {
            let folded = Folded::of(&scratch, "");
            for chain in [
                ";main;work(int)",
                ";main;work(double)",
                ";main;helper [a.cpp]",
                ";second;helper [b.cpp]",
            ] {
                assert!(
                    folded.samples(|it| it.ends_with(chain)) >= 5,
                    "{compiler}: {folded:?}"
                );
            }
            let _ = fs::remove_file(scratch.join("app"));
        }
    }
}

#[test]
fn parts_of_a_function_are_that_function() {
    for debug in ["", "-g"] {
        let build = format!(
            "gcc -O2 {debug} -fno-optimize-sibling-calls parts.c -o app; nm app | grep -c -e work.part -e rare.cold | grep 2"
        );
        let folded = Folded::of(&built("parts.c", &build), "");
        for chain in [";main;work", ";main;rare"] {
            assert!(folded.samples(|it| it.ends_with(chain)) >= 5, "{folded:?}");
        }
    }
}

#[test]
fn a_child_that_renames_itself_has_its_new_name() {
    isolated_in_full_run(|| {
        let scratch = built("renames.c", "gcc -O2 renames.c -o app");
        Folded::of(&scratch, "").assert_hot("pool/worker 1", ";job");
        if !is_full_run() {
            return;
        }
        let parent = Running::start(&mut shell_command(&scratch, "exec ./app endless"));
        shell(
            &scratch,
            &format!("sleep 0.2; unspool record -q -d 300ms -p {}", parent.pid()),
        );
        Folded::of(&scratch, "").assert_hot("pool/worker 1", ";job");
    });
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn the_summary_and_pprof_name_the_program_as_a_report_does() {
    isolated(|| {
        let scratch = Scratch::new();
        scratch.compile("known_chain.c", &["-g"]);
        let summary = shell(
            &scratch,
            "objcopy --only-keep-debug known_chain known_chain.debug; strip known_chain
             unspool record -F 10000 -- ./known_chain 200 2>&1",
        );
        assert!(summary.contains("  spin  (known_chain)"), "{summary}");
        let pprof = shell(
            &scratch,
            "unspool export -o x.pprof; /usr/bin/go tool pprof -top x.pprof",
        );
        assert!(pprof.starts_with("File: known_chain\n"), "{pprof}");
        let raw = shell(&scratch, "/usr/bin/go tool pprof -raw x.pprof");
        assert!(!raw.contains("0xffff"), "{raw}");
    });
}

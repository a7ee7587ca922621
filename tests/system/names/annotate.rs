//! `unspool annotate`, against the source and another disassembler.

use serde_json::Value;
use unspool_tests::{Scratch, cases, is_full_run, isolated_in_full_run};

use super::{fixture_path, line_with, record_into, shell};

fn recorded(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    std::fs::copy(fixture_path("phases.c"), scratch.join("phases.c")).unwrap();
    shell(&scratch, &format!("gcc -O2 -g {flags} phases.c -o phases"));
    record_into(&scratch, "unspool.syscap", &["./phases"]);
    scratch
}

#[test]
fn samples_fall_on_the_hot_line_and_on_the_instructions_that_gdb_or_objdump_lists() {
    isolated_in_full_run(|| {
        for flags in cases(["", "-no-pie"], ["-m32"]) {
            let scratch = recorded(flags);
            let seen: Value = serde_json::from_str(&shell(
                &scratch,
                "unspool annotate --json unspool.syscap first",
            ))
            .unwrap();
            assert_eq!(
                seen["lines"][0]["line"],
                line_with("phases.c", "The call in first")
            );
            let code = seen["code"][0]["instructions"].as_array().unwrap();
            let listing = shell(
                &scratch,
                match is_full_run() {
                    true => {
                        "gdb-multiarch -batch -ex 'disassemble first' phases | awk '/<\\+/ { print substr($1, 3) }'"
                    }
                    false => {
                        "objdump --disassemble=first --no-show-raw-insn phases | grep '^ ' | cut -d: -f1"
                    }
                },
            );
            let addresses = listing
                .lines()
                .map(|it| u64::from_str_radix(it.trim(), 16).unwrap());
            assert_eq!(
                Vec::from_iter(code.iter().map(|it| it["address"].as_u64().unwrap())),
                Vec::from_iter(addresses)
            );
            let samples = |it: &Value| it["total"]["samples"].as_u64().unwrap();
            let is_hot = |it: &&Value| {
                it["scopes"][2]["function"] == "stir"
                    && it["scopes"][2]["line"] == line_with("phases.c", "sink * 3")
            };
            assert_eq!(code.iter().map(samples).sum::<u64>(), samples(&seen));
            assert!(
                code.iter().filter(is_hot).map(samples).sum::<u64>() > 200,
                "{seen}"
            );
            assert!(code.iter().any(|it| it["target"] == "clock@plt"), "{seen}");
            // An inlined function is listed in each that holds it.
            let text = shell(&scratch, "unspool annotate stir");
            assert!(
                ["first in /", "second in /", "sink * 3"]
                    .iter()
                    .all(|it| text.contains(it)),
                "{text}"
            );
        }
    });
}

#[test]
fn source_that_is_newer_or_missing_or_no_source_is_said_to_be() {
    let scratch = recorded("");
    for (change, flags, words, has_source) in [
        ("true", "", "first", true),
        (
            "touch -d '+1 minute' phases.c",
            "",
            "phases.c is newer than the program",
            true,
        ),
        (
            "mkdir copy; mv phases.c copy",
            "",
            "phases.c is missing",
            false,
        ),
        ("true", "--debug-dir copy", "first", true),
        (
            "mv copy/phases.c secret; ln -s secret phases.c",
            "",
            "not named like source code",
            false,
        ),
    ] {
        let text = shell(
            &scratch,
            &format!("{change}; unspool annotate {flags} first"),
        );
        assert!(
            text.contains(words)
                && text.contains("call ")
                && text.contains("The call in first") == has_source,
            "{change}: {text}"
        );
    }
}

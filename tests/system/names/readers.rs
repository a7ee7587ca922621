//! Each export in a real reader.

use std::fs;

use serde_json::{Value, json};
use unspool_tests::{Scratch, isolated, wait_until};

use super::{Folded, fixture_path, line_with, record, shell, shell_command};

/// The name of one function, and how it must be shown.
const HOSTILE: &str = "<script>;\"x\"\u{1b}[31m";
const SHOWN: &str = r#"<script>;"x"\u{1b}[31m"#;
/// The Firefox Profiler's own command line, which `tests/setup` installs.
const PROFILER_CLI: &str = "/var/cache/unspool-tests/node/node_modules/.bin/profiler-cli";

/// Records `inlined.cpp` and a program in the kernel, and exports to `output`.
fn exported(output: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile_with("g++", "names/inlined.cpp", "inlined", &["-g"]);
    shell(
        &scratch,
        &format!("objcopy --redefine-sym 'hostile={HOSTILE}' inlined"),
    );
    record(
        &scratch,
        "dd if=/dev/zero of=/dev/null bs=1M count=500 status=none; ./inlined",
    );
    shell(&scratch, &format!("unspool export -o {output}"));
    scratch
}

/// Loads a file into the Firefox Profiler, and returns a way to ask about it.
pub fn profiler(scratch: &Scratch, file: &str) -> impl Fn(&str) -> String {
    let line = |question: &str| {
        format!("HOME=$PWD unshare --net {PROFILER_CLI} {question} --session test")
    };
    let succeeds = |question: &str| {
        shell_command(scratch, &line(question))
            .output()
            .unwrap()
            .status
            .success()
    };
    // `load` gives its daemon only half a second to start, but leaves it running.
    if !succeeds(&format!("load {file}")) {
        wait_until("the profile to load", || succeeds("thread list"));
    }
    move |question| shell(scratch, &line(question))
}

fn firefox_total(ask: &impl Fn(&str) -> String, name: &str) -> f64 {
    let answer: Value = serde_json::from_str(&ask("thread functions --json")).unwrap();
    let mut functions = answer["functions"].as_array().expect("functions").iter();
    let function = functions.find(|it| it["name"] == name);
    function
        .and_then(|it| it["totalSamples"].as_f64())
        .unwrap_or(0.0)
}

fn samples_under(scratch: &Scratch, name: &str) -> u64 {
    Folded::of(scratch, "").samples(|stack| stack.contains(name))
}

#[test]
#[ignore = "needs root and Go; run tests/run"]
fn pprof_shows_counts_lines_and_inlined_functions() {
    isolated(|| {
        let scratch = exported("cpu.pprof");
        let top = shell(
            &scratch,
            "/usr/bin/go tool pprof -top -lines -sample_index=samples -nodefraction=0 cpu.pprof",
        );
        let total = |name: &str| -> u64 {
            let rows = top.lines().filter(|line| line.contains(name));
            rows.map(|row| {
                row.split_whitespace()
                    .nth(3)
                    .unwrap()
                    .parse::<u64>()
                    .unwrap()
            })
            .sum()
        };
        let line = line_with("inlined.cpp", "The hot line");
        let inlined = format!(
            "work::mix {}:{line} (inline)",
            fixture_path("inlined.cpp").display()
        );
        assert_eq!(
            total(&inlined),
            samples_under(&scratch, ";work::mix"),
            "{top}"
        );
        assert_eq!(total(SHOWN), samples_under(&scratch, ";<script>"), "{top}");
        assert!(total(&inlined) > 20 && total(SHOWN) > 10, "{top}");
        assert!(shell(&scratch, "/usr/bin/go tool pprof -tags cpu.pprof").contains(": inlined\n"));
    });
}

#[test]
#[ignore = "needs root and Chromium; run tests/run"]
fn the_flame_graph_zooms_and_searches_in_chromium() {
    isolated(|| {
        let scratch = exported("flame.svg");
        fs::copy(fixture_path("flame_graph.html"), scratch.join("test.html")).unwrap();
        // Chromium runs as root only without its sandbox.
        let page = shell(
            &scratch,
            "HOME=$PWD unshare --net chromium --headless --no-sandbox --disable-gpu --no-first-run \
             --user-data-dir=browser --allow-file-access-from-files --dump-dom file://$PWD/test.html",
        );
        let encoded = page
            .split(r#"<pre id="result">"#)
            .nth(1)
            .unwrap()
            .split('<')
            .next()
            .unwrap();
        let decoded = shell(
            &scratch,
            &format!("printf %b '{}'", encoded.replace('%', r"\x")),
        );
        let seen: Value = serde_json::from_str(&decoded).expect(&page);

        let width = |when: &str, name: &str| seen[when][name].as_f64().unwrap();
        assert!(
            (0.02..0.9).contains(&width("before", "hostile")) && width("before", "mixer") > 0.02,
            "{seen}"
        );
        assert!(
            width("zoomed", "hostile") > 0.999 && width("zoomed", "mixer") == 0.0,
            "{seen}"
        );
        assert_eq!(seen["reset"], seen["before"]);
        assert_eq!(
            (&seen["label"], &seen["scripts"], &seen["errors"]),
            (&json!(SHOWN), &json!(1), &json!(0))
        );
        assert_eq!(
            seen["highlighted"],
            json!(["work::Mixer<int>::run", "work::mix"])
        );
        let matched = format!("Matched: {} samples", samples_under(&scratch, ";work::"));
        assert!(
            seen["matched"].as_str().unwrap().starts_with(&matched),
            "{seen}"
        );
        assert!(
            seen["kernelBoxes"].as_u64() > Some(0) && seen["sharedColours"] == json!([]),
            "{seen}"
        );
    });
}

#[test]
#[ignore = "needs root and the Firefox Profiler's command line; run tests/run"]
fn the_firefox_profiler_shows_threads_functions_and_time() {
    isolated(|| {
        let scratch = exported("profile.json.gz");
        let ask = profiler(&scratch, "profile.json.gz");
        let threads = ask("thread list");
        assert!(
            threads.contains("inlined") && threads.contains("dd"),
            "{threads}"
        );

        let total = |name: &str| firefox_total(&ask, name) as u64;
        let all = samples_under(&scratch, ";work::mix");
        assert_eq!(
            (total("work::mix"), total(SHOWN)),
            (all, samples_under(&scratch, ";<script>"))
        );

        // The first part of the recording has only some of the samples.
        let report: Value =
            serde_json::from_str(&shell(&scratch, "unspool report --json")).unwrap();
        let end = report["seconds"].as_f64().unwrap();
        ask(&format!("zoom push 0,{}", end * 0.6));
        assert!(total("work::mix") < all);
    });
}

#[test]
#[ignore = "needs root, Go and the Firefox Profiler's command line; run tests/run"]
fn pprof_and_the_firefox_profiler_show_waits_in_real_time() {
    isolated(|| {
        let scratch = Scratch::new();
        scratch.compile("waits.c", &["-pthread", "-Wno-unused-result"]);
        let truth = shell(
            &scratch,
            "unspool record -q --wall -- ./waits shares 100000 1000 | grep take_lock",
        );
        let truth = truth
            .trim()
            .rsplit(' ')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1e6;
        let assert_true = |milliseconds: f64| {
            assert!(
                (milliseconds - truth).abs() < 10.0,
                "{milliseconds} for {truth}"
            )
        };

        shell(
            &scratch,
            "for format in pprof json svg; do unspool export -o wall.$format; done",
        );
        for flags in [
            "",
            "-sample_index=blocked",
            "-tagfocus=state=blocked",
            "-tagfocus=waker=holder",
        ] {
            let top = shell(
                &scratch,
                &format!(
                    "/usr/bin/go tool pprof -top -unit=ms {flags} wall.pprof | grep ' take_lock'"
                ),
            );
            assert_true(
                top.split_whitespace()
                    .nth(3)
                    .unwrap()
                    .trim_end_matches("ms")
                    .parse()
                    .unwrap(),
            );
        }
        let picture = fs::read_to_string(scratch.join("wall.svg")).unwrap();
        assert!(picture.contains("<title>[blocked]") && picture.contains(" ms blocked, in waits"));

        let ask = profiler(&scratch, "wall.json");
        let total = |name: &str| firefox_total(&ask, name);
        assert_true(total("take_lock"));
        assert!(
            total("[blocked]") > 800.0 && ask("thread markers --list").contains("woken by holder")
        );
        // The mutex is waited for in the last four tenths.
        ask("zoom push 0.7,0.9");
        assert!((total("take_lock") - 200.0).abs() < 10.0 && total("take_nap") == 0.0);
    });
}

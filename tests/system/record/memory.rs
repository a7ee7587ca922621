//! `record --memory`. The expected numbers are those of the fixtures' source.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use unspool_tests::{
    DEBIAN13, Running, User, cases, debian13, is_full_run, isolated, isolated_in_full_run,
    repository, run,
};

use super::{Place, own, unwinder_of, with_each_recorder};

pub(super) const ALLOCATORS: [&str; 3] = [
    "libjemalloc.so.2",
    "libmimalloc.so.2",
    "libtcmalloc_minimal.so.4",
];

fn place() -> Place {
    let place = Place::new();
    place.scratch.compile("preload/heap.c", &["-pthread", "-g"]);
    place
}

/// The reports of every allocation, and of the leaks. No stack may be cut off, and nothing lost.
#[track_caller]
fn record(place: &Place, command: &str) -> [Value; 2] {
    place.script(&format!(
        "$RECORD --memory=all -- {command} >printed || [ $? -gt 128 ]"
    ));
    let all = place.report("");
    let concerns = all["concerns"].as_array().unwrap().iter();
    let crashed = command.contains("killed").then_some("command_crashed");
    assert_eq!(
        (
            &all["lost"],
            Vec::from_iter(concerns.map(|it| it["name"].as_str().unwrap()))
        ),
        (&0.into(), Vec::from_iter(crashed)),
        "{command}"
    );
    assert_eq!(all["stack_ends"]["whole"], all["samples"], "{command}");
    [all, place.report("--measure leaked")]
}

#[test]
fn every_allocation_has_its_stack_and_its_fate_on_both_routes() {
    with_each_recorder(|place, user, record| {
        place.scratch.compile("preload/heap.c", &["-pthread"]);
        let (code, said) = place.try_script(
            user,
            &format!("rm -f unspool.syscap; {record} --memory=all ./heap known"),
        );
        assert!(
            code == 0
                && (said.contains("6.03 MB allocated, 5.03 MB live at the peak") || !is_full_run()),
            "{said}"
        );
        let stacks = |measure: &str| {
            let folded = place.script(&format!("unspool export --measure {measure}"));
            // Only the C library's debug file names the frame below `main`.
            let below_main = folded.split(';').nth(3).unwrap();
            assert!(below_main == "__libc_start_call_main" || !is_full_run());
            folded.replace(
                &format!("heap;_start;__libc_start_main;{below_main};main;"),
                "",
            )
        };
        assert_eq!(
            stacks("allocated"),
            "churn 1000000\nempty 0\nfails_to_grow 77\nleak 30000\npeak 5000000\n"
        );
        assert_eq!(stacks("peak"), "leak 30000\npeak 5000000\n");
        assert_eq!(stacks("leaked"), "fails_to_grow 77\nleak 30000\n");
        assert_eq!(own(&place.report(""), "churn"), (1_000_000, 10_000));
        place.script("rm unspool.syscap");
    });
}

#[test]
fn the_relatives_of_malloc_and_new_count_once_with_any_allocator() {
    isolated_in_full_run(|| {
        let place = place();
        place
            .scratch
            .compile_with("g++", "preload/new.cc", "new", &["-DABORTS_WITHOUT_MEMORY"]);
        for allocator in cases([""], ALLOCATORS) {
            let under = |command: &str| {
                format!("bash -c 'LD_PRELOAD=$LD_PRELOAD:{allocator} exec {command}'")
            };
            let [all, leaked] = record(&place, &under("./heap relatives"));
            assert_eq!(
                [own(&all, "relatives"), own(&leaked, "relatives")],
                [(6_543_282, 6), (543_272, 4)],
                "{allocator}"
            );
            let [all, leaked] = record(&place, &under("./new"));
            assert_eq!(
                [own(&all, "news"), own(&leaked, "news")],
                [(47_559, 4), (44_000, 1)],
                "{allocator}"
            );
        }
        for (allocator, flag) in cases([], ALLOCATORS.into_iter().zip(["-DJEMALLOC", "-Wl,-z,now"]))
        {
            place
                .scratch
                .compile("preload/native.c", &[flag, &format!("-l:{allocator}")]);
            let [all, leaked] = record(&place, "./native");
            assert_eq!(
                [own(&all, "native"), own(&leaked, "native")],
                [(6300, 3), (700, 1)],
                "{allocator}"
            );
        }
    });
}

#[test]
fn cpp_in_a_plugin_rust_and_musl_are_seen_and_still_work() {
    isolated_in_full_run(|| {
        let place = place();
        place
            .scratch
            .compile_with("g++", "preload/new.cc", "new", &[]);
        place
            .scratch
            .compile_with("g++", "preload/new.cc", "new.so", &["-shared", "-fPIC"]);
        for command in ["./new", "./heap plugin ./new.so"] {
            place.script(&format!("$RECORD --memory=all {command}"));
            assert_eq!(own(&place.report(""), "news"), (47_559, 4), "{command}");
        }
        let source = repository("tests/fixtures/preload/vectors.rs");
        run(std::process::Command::new("rustc")
            .args(["-O", "-g"])
            .arg(source)
            .current_dir(place.scratch.path()));
        record(&place, "./vectors");
        let folded = place.script("unspool export --no-inlines");
        assert!(
            folded.contains(";vectors::main;vectors::vectors 80000\n"),
            "{folded}"
        );
        assert_eq!(
            own(&place.report("--measure leaked"), "vectors::leaks"),
            (4096, 1)
        );

        if is_full_run() {
            place
                .scratch
                .compile_with("musl-gcc", "preload/heap.c", "musl", &[]);
            place.script("unspool record -q --memory=all ./musl known");
            let all = place.report("");
            assert_eq!(
                [own(&all, "churn"), own(&all, "peak")],
                [(1_000_000, 10_000), (5_000_000, 50)]
            );
        }
    });
}

#[test]
fn threads_children_deep_stacks_and_deaths_lose_nothing() {
    isolated_in_full_run(|| {
        let place = place();
        let [all, leaked] = record(&place, "./heap threads");
        assert_eq!(
            [own(&all, "in_thread"), own(&leaked, "in_thread")],
            [(5_120_000, 80_000), (0, 0)]
        );
        let few = [("forks", 200), ("killed 9", 9), ("killed 11", 9)];
        let crowds = [("together 1000", 1000), ("in-turn", 10_000)];
        for (case, leaks) in cases(few, crowds).into_iter().chain([("family", 17)]) {
            let [_, leaked] = record(&place, &format!("./heap {case}"));
            assert_eq!(own(&leaked, "leak"), (1000 * leaks, leaks), "{case}");
        }
        // The child's free is not the parent's, and what a program has left at its exec or exit is gone.
        assert_eq!(own(&place.report("--measure leaked"), "main"), (333, 1));
        assert_eq!(place.report("")["heap"]["peak"]["bytes"], 7333);
        record(&place, "./heap deep");
        assert!(
            place
                .script("unspool export")
                .contains(&format!(";main{} 5\n", ";descend".repeat(5001)))
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_signal_handler_may_allocate_and_no_descriptor_is_left() {
    isolated(|| {
        let place = place();
        let [all, leaked] = record(&place, "./heap signals");
        let counts = format!(
            "{} {}\n",
            own(&all, "in_handler").1,
            own(&all, "between_signals").1
        );
        assert_eq!(counts, place.script("cat printed"));
        assert_eq!(
            [own(&leaked, "in_handler"), own(&leaked, "between_signals")],
            [(0, 0); 2]
        );
        let [all, _] = record(&place, "./heap descriptors");
        assert_eq!(
            place.script("cat printed"),
            place.script("./heap descriptors")
        );
        assert_eq!(own(&all, "leak"), (4000, 4));
    });
}

#[test]
fn samples_give_the_known_bytes_and_counts() {
    isolated_in_full_run(|| {
        let place = place();
        // The rarest has over 2,500 samples, so 10% are five deviations.
        for flag in ["--memory", "--memory=16384"] {
            place.script(&format!("$RECORD {flag} ./heap mixed 100000"));
            let (all, leaked) = (place.report(""), place.report("--measure leaked"));
            assert!(all["samples"].as_u64() < Some(100_000) && all["heap"]["is_estimate"] == true);
            for (report, name, size, count) in [
                (&all, "small", 16, 2e7),
                (&all, "medium", 4080, 1e5),
                (&all, "large", 100_000, 4e3),
                (&leaked, "held", 2000, 1e5),
            ] {
                let (bytes, seen) = own(report, name);
                let ratios = [bytes as f64 / f64::from(size) / count, seen as f64 / count];
                assert!(
                    ratios.iter().all(|it| (0.9..1.1).contains(it)),
                    "{flag} {name}: {ratios:?}"
                );
            }
            assert_eq!(leaked["weight"], own(&leaked, "held").0);
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_program_runs_on_when_the_recorder_dies_or_stalls() {
    isolated(|| {
        let place = place();
        for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
            let mut command = place.shell(
                User::Root,
                "exec unspool record -q --memory=all ./heap outlives 2>log",
            );
            let mut recorder = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
            let mut lines = BufReader::new(recorder.0.stdout.take().unwrap()).lines();
            assert_eq!(lines.next().unwrap().unwrap(), "started");
            let unwinder = Pid::from_raw(unwinder_of(recorder.pid()));
            kill(unwinder, signal).unwrap();
            recorder.0.stdin.take().unwrap().write_all(b"\n").unwrap();
            assert_eq!(lines.next().unwrap().unwrap(), "done");
            let _ = kill(unwinder, Signal::SIGCONT);
            assert_eq!(recorder.wait().success(), signal == Signal::SIGSTOP);
        }
        // Each round is an allocation and a free. The lane may have had room for half of one.
        let all = place.report("");
        let missing = 2 * (3_000_000 - own(&all, "churn").1);
        assert!(
            missing > 0 && all["lost"].as_u64().unwrap().abs_diff(missing) < 100,
            "{all}"
        );
        assert!(all["warnings"][0].as_str().unwrap().contains("were lost"));
    });
}

#[test]
fn a_program_that_cannot_be_seen_is_told_of() {
    isolated_in_full_run(|| {
        let place = place();
        place
            .scratch
            .compile("preload/own_malloc.c", &["-fno-builtin"]);
        if is_full_run() {
            place
                .scratch
                .compile_with("gcc", "preload/heap.c", "still", &["-static", "-w", "-s"]);
            place.script("install -m 4755 -o nobody heap suid");
        }
        let of_any_machine = [
            (
                "./own_malloc",
                "of own_malloc were not seen: it has its own malloc",
            ),
            (
                "env -i ./heap leak",
                "of heap were not seen: the library was not loaded",
            ),
        ];
        let others = [
            (
                "./still leak",
                "of still were not seen: it is linked statically",
            ),
            (
                "sh -c './still leak; ./still leak'",
                "of still (2 processes) were",
            ),
            ("./suid leak", "it is setuid"),
            ("--stacks copy ./heap maps", "it maps memory itself"),
        ];
        for (command, words) in cases(of_any_machine, others) {
            let said = place.script(&match is_full_run() {
                true => format!("unspool record --memory {command}"),
                false => format!("$RECORD --memory {command}; unspool report || true"),
            });
            assert!(
                said.contains(words) && !said.contains("page-faults"),
                "{said}"
            );
        }
        for (script, words) in [
            ("unspool record --memory -a", "cannot be used with"),
            (
                "unspool record --memory=0 true",
                "expected a size above zero, or all",
            ),
            (
                "TMPDIR='/tmp/a b' unspool record --via local --memory -o /dev/null true",
                "set TMPDIR",
            ),
            (
                "$RECORD true; unspool report --measure peak",
                "record with --memory",
            ),
        ] {
            let (code, said) = place.try_script(User::Root, script);
            assert!(code != 0 && said.contains(words), "{said}");
        }
    });
}

/// What pprof, Chromium and Sysprof make of a capture of `./heap known`.
fn assert_readers_see_the_bytes(place: &Place) {
    let top = |measure: &str, index: &str| {
        let script = format!(
            "unspool export --measure {measure} -o x.pprof; /usr/bin/go tool pprof -top -unit=B -nodefraction=0 {index} x.pprof"
        );
        place
            .script(&script)
            .split(" total")
            .next()
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .replace('B', "")
    };
    assert_eq!(
        [
            "alloc_objects",
            "alloc_space",
            "inuse_objects",
            "inuse_space"
        ]
        .map(|it| top("allocated", &format!("-sample_index={it}"))),
        ["10082", "6030077", "31", "30077"]
    );
    assert_eq!(
        [top("allocated", ""), top("peak", "")],
        ["6030077", "5030000"]
    );

    let seen = place.page("count.js", "unspool.syscap".as_ref());
    assert_eq!(
        [&seen["bytes"], &seen["count"], &seen["errors"]],
        [
            &json!(["peak", "5.00 MB"]),
            &json!(["churn", "10,000"]),
            &json!([])
        ]
    );

    let reader = place.scratch.compile("preload/by_sysprof.c", &[]);
    let outside_root = format!(
        "{}{}",
        "/..".repeat(DEBIAN13.matches('/').count()),
        reader.display()
    );
    let text = run(debian13(&outside_root).arg(place.join("unspool.syscap")));
    let peaks = text
        .lines()
        .filter(|it| it.starts_with("100000 ") && it.contains(" peak main"));
    assert_eq!(peaks.count(), 50, "{}", &text[..text.len().min(500)]);
}

#[test]
fn the_page_the_exports_diff_and_sysprof_see_the_bytes() {
    isolated_in_full_run(|| {
        let place = place();
        record(&place, "./heap known");
        let firefox: Value =
            serde_json::from_str(&place.script("unspool export --format firefox --measure leaked"))
                .unwrap();
        let samples = &firefox["threads"][0]["samples"];
        let bytes: f64 = samples["weight"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it.as_f64().unwrap())
            .sum();
        assert_eq!((bytes, &samples["weightType"]), (30_077.0, &"bytes".into()));
        assert!(
            place
                .script("unspool export --format svg")
                .contains("10000 allocations, 16.58%, 1.00 MB")
        );

        if is_full_run() {
            assert_readers_see_the_bytes(&place);
        }

        place.script("mv unspool.syscap before");
        record(&place, "./heap leak");
        let diff: Value = serde_json::from_str(
            &place.script("unspool diff --json --measure leaked before unspool.syscap"),
        )
        .unwrap();
        let leak = &diff["functions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == "leak")
            .unwrap()["self"];
        assert_eq!(
            (&leak["counts"], &leak["after"], &leak["verdict"]),
            (&[30.0, 7.0].into(), &7000.0.into(), &"faster".into())
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_sanitized_program_runs_and_flags_that_would_hide_the_memory_are_refused() {
    isolated(|| {
        let place = Place::new();
        place
            .scratch
            .compile("preload/heap.c", &["-pthread", "-fsanitize=address"]);
        place.script("ASAN_OPTIONS=detect_leaks=0 unspool record -q --memory=all ./heap mixed 25");
        assert_eq!(own(&place.report(""), "medium"), (25 * 4080, 25));
        for (flags, words) in [
            ("--memory --trace", "cannot be used with"),
            ("--memory all", "write --memory=all"),
        ] {
            let (code, said) = place.try_script(
                User::Root,
                &format!("unspool record {flags} ./known_chain 1"),
            );
            assert!(code != 0 && said.contains(words), "{said}");
        }
    });
}

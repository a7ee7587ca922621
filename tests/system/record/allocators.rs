//! The ways in which a program replaces, wraps or limits its allocator. Under `--memory` it must
//! print what it prints alone, and its allocations must be those of the fixtures' source.

use unspool_tests::{User, cases, is_full_run, isolated, isolated_in_full_run};

use super::memory::ALLOCATORS;
use super::{Place, own};

const SHARED: [&str; 2] = ["-shared", "-fPIC"];

/// Gives what the command prints. The capture that it leaves has every allocation.
#[track_caller]
fn assert_as_alone(place: &Place, before: &str, command: &str) -> (i32, String) {
    let alone = place.try_script(User::Root, &format!("{before} {command}"));
    for flag in ["--memory", "--memory=all"] {
        // What the recorder itself is preloaded with, it passes on.
        let script = format!("{before} $RECORD {flag} -- {command}");
        assert_eq!(place.try_script(User::Root, &script), alone, "{script}");
    }
    alone
}

/// `work.c` has run twice, and each block counts once.
#[track_caller]
fn assert_work_is_seen(place: &Place, what: &str) {
    let [all, leaked] = ["", "--measure leaked"].map(|it| place.report(it));
    assert_eq!(
        [own(&all, "work"), own(&leaked, "work")],
        [(2 * 8765, 8), (2 * 8700, 4)],
        "{what}"
    );
    assert_eq!(all["concerns"], serde_json::json!([]), "{what}");
}

fn fixture(name: &str) -> String {
    let path = unspool_tests::repository("tests/fixtures/preload").join(name);
    path.display().to_string()
}

#[test]
fn a_plugin_keeps_its_own_new() {
    isolated_in_full_run(|| {
        let place = Place::new();
        place.scratch.compile("preload/host.c", &[]);
        for binding in ["-Wl,-Bsymbolic-functions", "-Wl,-z,lazy"] {
            let flags = [&SHARED[..], &[binding]].concat();
            (place.scratch).compile_with("g++", "preload/own_new.cc", "new.so", &flags);
            for way in ["plain", "deep", "namespace"] {
                let (code, _) = assert_as_alone(&place, "", &format!("./host {way} ./new.so"));
                let leaked = own(&place.report("--measure leaked"), "work");
                assert_eq!((code, leaked), (0, (2000, 2)), "{binding} {way}");
            }
        }
    });
}

#[test]
fn a_plugin_is_seen_however_it_is_bound_and_whatever_it_allocates_with() {
    isolated_in_full_run(|| {
        let place = Place::new();
        place.scratch.compile("preload/host.c", &[]);
        (place.scratch).compile_with("gcc", "preload/work.c", "work.so", &SHARED);
        for before in cases([""], ["LD_PRELOAD=libjemalloc.so.2"]) {
            for way in ["plain", "deep", "lazy", "namespace"] {
                let (code, _) = assert_as_alone(&place, before, &format!("./host {way} ./work.so"));
                assert_eq!(code, 0);
                assert_work_is_seen(&place, &format!("{before} {way}"));
            }
        }
        if is_full_run() {
            let flags = [&SHARED[..], &["-l:libmimalloc.so.2"]].concat();
            (place.scratch).compile_with("gcc", "preload/work.c", "work.so", &flags);
            assert_eq!(assert_as_alone(&place, "", "./host deep ./work.so").0, 0);
            assert_work_is_seen(&place, "with its own allocator");
        }
    });
}

#[test]
fn a_wrapper_sees_its_calls_and_each_counts_once() {
    isolated_in_full_run(|| {
        let place = Place::new();
        let (work, wrapper) = (fixture("work.c"), fixture("wrapper.c"));
        (place.scratch).compile_with("gcc", "preload/wrapper.c", "wrapper.so", &SHARED);
        for (before, flags) in [
            ("", &[&*wrapper][..]),
            ("", &[&wrapper, "-DBY_NAME"]),
            ("", &[&wrapper, "-DBY_LINKER", "-Wl,--wrap=malloc"]),
            ("LD_PRELOAD=$PWD/wrapper.so", &[]),
        ] {
            place
                .scratch
                .compile("preload/host.c", &[flags, &[&work]].concat());
            let (_, printed) = assert_as_alone(&place, before, "./host");
            assert!(printed.contains("wrapped 2"), "{printed}");
            assert_work_is_seen(&place, &format!("{before} {flags:?}"));
        }
    });
}

#[test]
fn an_allocator_answers_and_refuses_as_it_does_alone() {
    isolated_in_full_run(|| {
        let place = Place::new();
        (place.scratch).compile_with("g++", "preload/probe.cc", "probe", &["-w"]);
        for before in [
            "",
            "GLIBC_TUNABLES=glibc.malloc.tcache_count=0 MALLOC_PERTURB_=7",
        ] {
            let (code, printed) = assert_as_alone(&place, before, "./probe refuses");
            assert!(
                code == 0 && printed.contains("bad_alloc, 3 handled"),
                "{printed}"
            );
        }
        if is_full_run() {
            let checking = "MALLOC_CHECK_=3 LD_PRELOAD=libc_malloc_debug.so.0";
            let (_, printed) = assert_as_alone(&place, checking, "./probe refuses");
            assert!(printed.contains("\n25\n1000\n"), "{printed}");
        }
        for allocator in cases([], ALLOCATORS) {
            let flags = ["-w", "-Wl,--no-as-needed", &format!("-l:{allocator}")];
            (place.scratch).compile_with("g++", "preload/probe.cc", "probe", &flags);
            // mimalloc's `new` aborts, and tcmalloc prints addresses.
            let refuses = if allocator.contains("mimalloc") {
                ""
            } else {
                "refuses"
            };
            let before = "TCMALLOC_LARGE_ALLOC_REPORT_THRESHOLD=9000000000000000000";
            let (code, printed) = assert_as_alone(&place, before, &format!("./probe {refuses}"));
            assert!(code == 0 && printed.contains("too_much): 0"), "{printed}");
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_sanitizer_finds_what_it_finds_alone() {
    isolated(|| {
        let place = Place::new();
        for sanitizer in ["address", "leak", "thread", "undefined"] {
            let flags = [&*fixture("work.c"), &format!("-fsanitize={sanitizer}")];
            place.scratch.compile("preload/host.c", &flags);
            // A report has addresses and a pid, and ThreadSanitizer needs its memory in known places.
            let command = "sh -c 'setarch -R ./host 2>&1 | grep -v -e == -e 0x'";
            let (_, printed) = assert_as_alone(&place, "", command);
            let finds_leaks = ["address", "leak"].contains(&sanitizer);
            assert_eq!(printed.contains("leaked in"), finds_leaks, "{printed}");
            let leaked = own(&place.report("--measure leaked"), "work");
            assert_eq!(leaked, (2 * 8700, 4), "{sanitizer}");
        }
    });
}

#[test]
fn a_limit_on_address_space_is_left_to_the_program() {
    /// In blocks of 64 KiB.
    const MOST_TAKEN: u64 = 12;
    isolated_in_full_run(|| {
        let place = Place::new();
        place.scratch.compile("preload/fills.c", &[]);
        for (before, command) in cases(
            [
                ("", "sh -c 'ulimit -v 20000; exec ./fills'"),
                ("", "./fills 20000"),
            ],
            [("ulimit -v 200000;", "./fills")],
        ) {
            let blocks = |recorder: &str| -> u64 {
                let printed = place.script(&format!("{before} {recorder} {command}"));
                printed.trim().parse().expect(&printed)
            };
            let alone = blocks("");
            for flag in ["--trace", "--memory", "--memory=all"] {
                let recorded = blocks(&format!("$RECORD {flag} --"));
                assert!(
                    recorded + MOST_TAKEN >= alone,
                    "{command}: {recorded} of {alone}"
                );
                if flag == "--memory=all" {
                    assert_eq!(own(&place.report(""), "fill").1, recorded, "{command}");
                }
            }
        }
    });
}

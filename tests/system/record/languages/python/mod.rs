mod c_libraries;
mod linked_in;
mod names;
mod sharing;
mod tasks;
mod threads;
mod throws;
mod trampolines;
mod unprivileged;

use unspool_runtimes::python::PyVersion;

use super::*;

const DEBIANS: &str = "/usr/bin/python3";
const PLAIN: &str = "<module>;plain;Outer.__init__;Outer.größe;Outer.größe.<locals>.inner;spin";

/// conda's Pythons with these minor versions.
fn condas(minors: std::ops::RangeInclusive<u64>) -> impl Iterator<Item = String> {
    minors.map(|minor| format!("{CACHE}/python3.{minor}/bin/python"))
}

fn fixture(name: &str) -> String {
    let path = repository("tests/fixtures/languages/python").join(name);
    path.display().to_string()
}

/// Two tests that call a function with a place and each supported Python.
macro_rules! on_every_python {
    ($check:ident: $debians:ident, $condas:ident) => {
        #[test]
        #[ignore = "needs root and Python; run tests/run"]
        fn $debians() {
            isolated(|| $check(&Place::new(), DEBIANS));
        }

        #[test]
        #[ignore = "needs root and micromamba; run tests/run"]
        fn $condas() {
            isolated(|| {
                let place = Place::new();
                condas(10..=15).for_each(|python| $check(&place, &python));
            });
        }
    };
}
use on_every_python;

fn place() -> Place {
    let place = place_with("chain.py");
    (place.scratch).compile_with(
        "gcc",
        "languages/between.c",
        "libbetween.so",
        &["-shared", "-fPIC"],
    );
    place
}

fn record(place: &Place, python: &str, case: &str) -> Recorded {
    place
        .start(User::Root, &format!("-- {python} chain.py {case}"))
        .succeed()
}

/// Whether these parts come in this order.
fn has_in_order(mut stack: &str, parts: &[&str]) -> bool {
    parts.iter().all(|part| {
        stack
            .find(part)
            .inspect(|&at| stack = &stack[at + part.len() - 1..])
            .is_some()
    })
}

fn assert_every_case(place: &Place, python: &str) {
    let plain = record(place, python, "plain 0.25");
    Stacks::of(&plain, "language").assert_chain(PLAIN, 150);
    Stacks::of(&plain, "mixed").assert_mostly("spin", 150, |it| {
        it.starts_with(";_start;") && it.contains(PLAIN)
    });
    Stacks::of(&plain, "all")
        .assert_mostly("spin", 150, |it| it.contains(";_PyEval_EvalFrameDefault;"));
    assert_eq!(
        Stacks::of(&plain, "native").weight(|it| it.contains(";spin;")),
        0
    );
    assert_lines(
        place,
        &plain,
        "chain.py",
        &["plain", "Outer.größe", "Outer.größe.<locals>.inner", "spin"],
    );

    let of = |case| Stacks::of(&record(place, python, case), "language");
    let order = [
        ";<module>;native;",
        ";c_outer;c_inner;",
        ";native.<locals>.callback;spin;",
    ];
    Stacks::of(&record(place, python, "native 0.2"), "mixed")
        .assert_mostly("spin", 100, |it| has_in_order(it, &order));
    of("generators 0.2").assert_chain("<module>;generators;relay;produce;spin", 100);
    of("threads 0.2").assert_chain(
        "Thread._bootstrap;Thread._bootstrap_inner;Thread.run;work;spin",
        100,
    );
    for (case, start, end) in [
        (
            "coroutines 0.2",
            ";<module>;coroutines;run;",
            ";Handle._run;task;step;spin;",
        ),
        (
            "processes 0.2",
            ";<module>;processes;start_two;",
            ";BaseProcess.run;work;spin;",
        ),
    ] {
        of(case).assert_mostly("spin", 100, |it| it.starts_with(start) && it.contains(end));
    }
    let replaced = of("replaced 0.2");
    replaced.assert_mostly("spin", 100, |it| {
        it.contains(";by_first;first;") || it.contains(";by_other;other;")
    });
    let calls = [
        ("calls", "branch"),
        ("branch", "leaf"),
        ("<module>", "calls"),
    ];
    of("calls 0.5").assert_only_calls(&calls);
    let deep = place
        .start(User::Root, &format!("-F 200 -- {python} chain.py deep 1.5"))
        .succeed();
    Stacks::of(&deep, "language").assert_chain(
        &format!("<module>;deep;{}spin", "descend;".repeat(900)),
        150,
    );
}

#[test]
#[ignore = "needs root and Python; run tests/run"]
fn debians_stripped_python() {
    isolated(|| assert_every_case(&place(), DEBIANS));
}

#[test]
#[ignore = "needs root and Python's library; run tests/run"]
fn a_native_program_that_loads_python_has_its_frames_from_the_first_sample() {
    isolated(|| {
        let place = place();
        (place.scratch).compile_with("gcc", "languages/python/late.c", "late", &[]);
        let recorded = record(&place, "./late libpython3.11.so.1.0", "plain 0.2");
        let stacks = Stacks::of(&recorded, "language");
        stacks.assert_chain(PLAIN, 100);
        // The interpreter's own entry and exit may be hit before it has a frame.
        assert!(stacks.weight(|it| it.contains("[unknown Python frames]")) <= 2);
    });
}

/// The offsets are those that the version's own headers give.
fn assert_layout(place: &Place, prefix: &str, minor: u64) {
    let is_free_threaded = prefix.ends_with('t');
    let include = format!(
        "-I{prefix}/include/python3.{minor}{}",
        if is_free_threaded { "t" } else { "" }
    );
    let printed = run(&mut Command::new(
        place
            .scratch
            .compile("languages/offsets.c", &[&include, "-w"]),
    ));
    let version = PyVersion::of(minor, is_free_threaded).unwrap();
    let ours = format!("{version:?}").replace(['{', '}'], ",");
    assert!(printed.lines().count() >= 13);
    for member in printed.lines() {
        assert!(
            ours.split(',').any(|it| it.trim() == member),
            "{member} in {ours}"
        );
    }
}

macro_rules! versions {
    ($($name:ident $minor:literal)*) => {$(
        #[test]
        #[ignore = "needs root and micromamba; run tests/run"]
        fn $name() {
            isolated(|| {
                let (place, prefix) = (place(), format!("{CACHE}/python3.{}", $minor));
                assert_layout(&place, &prefix, $minor);
                assert_every_case(&place, &format!("{prefix}/bin/python"));
                // A program of our own around the shared library.
                let lib = format!("{prefix}/lib");
                let flags = [format!("{lib}/libpython3.{}.so", $minor), format!("-Wl,-rpath,{lib}")];
                place.scratch.compile("languages/embedder.c", &[&flags[0], &flags[1]]);
                let shared = record(&place, &format!("env PYTHONHOME={prefix} ./embedder"), "plain 0.2");
                Stacks::of(&shared, "language").assert_chain(PLAIN, 100);
            });
        }
    )*};
}

versions!(conda_3_10 10 conda_3_11 11 conda_3_12 12 conda_3_13 13 conda_3_14 14);

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_3_15_and_free_threaded_builds() {
    isolated(|| {
        for (minor, kind) in [(15, ""), (13, "t"), (14, "t")] {
            let (place, prefix) = (place(), format!("{CACHE}/python3.{minor}{kind}"));
            assert_layout(&place, &prefix, minor);
            assert_every_case(&place, &format!("{prefix}/bin/python"));
        }
    });
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_3_9_gets_native_frames_and_one_line() {
    isolated(|| {
        let place = place();
        let recorded = record(
            &place,
            &format!("{CACHE}/python3.9/bin/python"),
            "plain 0.2",
        );
        recorded.assert_says("CPython before 3.10 is not a version that Unspool knows");
        let stacks = Stacks::of(&recorded, "mixed");
        stacks.assert_mostly("_PyEval_EvalFrameDefault", 100, |it| {
            !it.contains("[unknown") && !it.contains(";spin;")
        });
    });
}

#[test]
#[ignore = "needs root, polkit and Python; run tests/run"]
fn python_is_attached_to_contained_and_waiting_under_either_grant() {
    isolated(|| {
        let (bus, place) = (Bus::start(), place());
        let _daemon = bus.start_daemon();
        let contained = record(&place, &format!("{CONTAINED} {DEBIANS}"), "plain 0.2");
        Stacks::of(&contained, "language").assert_chain(PLAIN, 100);
        let copied = place.start(
            User::Root,
            &format!("-e page-faults -c 1 --stacks copy -- {DEBIANS} chain.py plain 0.1"),
        );
        copied.succeed().assert_says(
            "are read by BPF, and without that are named only where it writes a perf map",
        );

        let process = busy(
            &place,
            User::OwnOnly,
            &format!("{DEBIANS} chain.py plain 200"),
        );
        for (user, target) in [
            (User::OwnOnly, &format!("-p {}", process.pid())[..]),
            (User::Allowed, "-a"),
        ] {
            let recorded = place.start(user, &format!("-d 500ms {target}")).succeed();
            let stacks = Stacks::of(&recorded, &format!("language -p {}", process.pid()));
            stacks.assert_chain(PLAIN, 50);
            assert_eq!(stacks.weight(|it| !it.contains(";plain;")), 0);
        }
        drop(process);

        let napping = format!("{DEBIANS} chain.py nap");
        let recorded = place
            .start(User::OwnOnly, &format!("--wall -- {napping} 0.3"))
            .succeed();
        Stacks::of(&recorded, "language").assert_chain("<module>;nap", 295_000);
        let process = started(&place, User::OwnOnly, &format!("{napping} 200"));
        let recorded = place.start(
            User::OwnOnly,
            &format!("--wall -d 300ms -p {}", process.pid()),
        );
        Stacks::of(&recorded.succeed(), "language").assert_chain("<module>;nap", 290_000);
    });
}

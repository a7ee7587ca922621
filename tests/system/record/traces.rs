//! `record --trace`. The expected calls are those of the fixtures' source.

use serde_json::Value;
use unspool_capture::{Body, Capture};
use unspool_tests::{cases, is_full_run, isolated, isolated_in_full_run};

use super::{Place, own, with_each_recorder};

const TRACED: &str = "-finstrument-functions";

/// Each path of calls with its count, in order of name. Every entry in the capture must have its exit.
#[track_caller]
fn paths(place: &Place, command: &str) -> Vec<String> {
    place.script(&format!(
        "$RECORD --trace -- {command} >printed || [ $? -gt 128 ]"
    ));
    let capture = Capture::open(place.join("unspool.syscap")).unwrap();
    let step = |frame: unspool_capture::Frame<'_>| match frame.body {
        Body::Trace(it) => 2 * i64::from(it.entering) - 1,
        _ => 0,
    };
    assert_eq!(capture.frames().map(step).sum::<i64>(), 0);
    let report = place.report("--top-down --min-percent 0");
    assert_eq!(report["lost"], 0);
    let (mut all, mut path) = (Vec::new(), Vec::new());
    for row in report["top_down"].as_array().unwrap() {
        path.truncate(row["depth"].as_u64().unwrap() as usize);
        path.push(row["name"].as_str().unwrap());
        all.extend(
            (path.len() > 1).then(|| format!("{} {}", path[1..].join(";"), row["self_count"])),
        );
    }
    all.sort();
    all
}

fn with_each_compiler(test: impl Fn(&Place)) {
    isolated_in_full_run(|| {
        let place = Place::new();
        for (compiler, flag) in cases(
            [("gcc", "-foptimize-sibling-calls"), ("gcc", "-O0")],
            [("clang", "-O2")],
        ) {
            place.scratch.compile_with(
                compiler,
                "preload/calls.c",
                "calls",
                &[TRACED, "-pthread", flag],
            );
            place.scratch.compile_with(
                compiler,
                "preload/throws.cc",
                "throws",
                &[TRACED, "-lstdc++", flag],
            );
            println!("{compiler} {flag}");
            test(&place);
        }
    });
}

#[test]
fn calls_are_counted_exactly_on_both_routes() {
    with_each_recorder(|place, user, record| {
        place
            .scratch
            .compile("preload/calls.c", &[TRACED, "-pthread"]);
        let (code, said) = place.try_script(user, &format!("{record} --trace ./calls counts 28"));
        // The call for n makes twice the next Fibonacci number of calls, less one.
        assert!(
            code == 0 && (said.contains("Recorded 1,028,465 calls") || !is_full_run()),
            "{said}"
        );
        let report = place.report("");
        let counts =
            ["main", "fibonacci", "inlined", "leaf", "compare"].map(|it| own(&report, it).1);
        assert_eq!(counts, [1, 2 * 514_229 - 1, 2, 2, 1]);
        assert!(
            place
                .script("unspool export -o x.json; rm unspool.syscap")
                .contains("too many to draw")
        );
    });
}

#[test]
fn jumps_exceptions_threads_and_forks_keep_the_nesting() {
    with_each_compiler(|place| {
        let jumps = [
            "main 1",
            "main;catches 1",
            "main;catches;jumps 3",
            "main;catches;jumps;jumps 2",
            "main;catches;jumps;jumps;jumps 2",
            "main;catches;roomy 1",
            "main;catches;roomy;leaf 1",
            "main;leaf 1",
        ];
        assert_eq!(paths(place, "./calls jumps"), jumps);
        let throws = [
            "main 1",
            "main;catches 2",
            "main;catches;afterwards 2",
            "main;catches;throws 2",
            "main;catches;throws;throws 2",
            "main;catches;throws;throws;throws 2",
        ];
        assert_eq!(paths(place, "./throws"), throws);
        let threads = [
            "main 1",
            "worker 4",
            "worker;quits 4",
            "worker;twice 200000",
            "worker;twice;inlined 400000",
            "worker;twice;inlined;leaf 400000",
        ];
        assert_eq!(paths(place, "./calls threads"), threads);
        assert_eq!(
            paths(place, "./calls fork"),
            [
                "main 1",
                "main;forks 1",
                "main;forks;in_child 1",
                "main;forks;in_child;leaf 1"
            ]
        );
        assert_eq!(paths(place, "./calls crash"), ["main 1", "main;crashes 1"]);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_signal_handlers_calls_are_all_there_on_any_stack() {
    isolated(|| {
        let place = Place::new();
        place
            .scratch
            .compile("preload/calls.c", &[TRACED, "-pthread"]);
        for command in ["./calls signals", "./calls signals elsewhere"] {
            for path in paths(&place, command) {
                let path = path.split(' ').next().unwrap().replace(";leaf", "");
                assert!(
                    ["main", "main;handler", "main;handler;in_handler"].contains(&&*path),
                    "{path}"
                );
            }
            let report = place.report("");
            assert_eq!(
                format!(
                    "{} {}\n",
                    own(&report, "in_handler").1,
                    own(&report, "leaf").1
                ),
                place.script("cat printed")
            );
        }
    });
}

#[test]
fn times_are_those_of_the_programs_own_clock_in_reports_and_on_the_timeline() {
    isolated_in_full_run(|| {
        let place = Place::new();
        place
            .scratch
            .compile("preload/calls.c", &[TRACED, "-pthread"]);
        paths(&place, "./calls times");
        let slept = Vec::from_iter(
            place
                .script("cat printed")
                .lines()
                .map(|it| it.parse::<u64>().unwrap()),
        );
        let report = place.report("");
        let [outer, inner] = ["outer_sleep", "inner_sleep"].map(|it| own(&report, it).0);
        assert!(
            outer >= slept[0]
                && inner >= slept[1]
                && (outer + inner) as f64 <= 1e9 * report["seconds"].as_f64().unwrap()
        );
        assert_eq!(
            place.report("-f outer_sleep")["functions"][0]["total_weight"],
            outer + inner
        );

        let firefox: Value =
            serde_json::from_str(&place.script("unspool export --format firefox")).unwrap();
        let thread = &firefox["threads"][0];
        let span = |at: usize| {
            let cell = |column: &str| thread["markers"][column][at].as_f64().unwrap();
            (
                thread["stringArray"][cell("name") as usize]
                    .as_str()
                    .unwrap(),
                (1e6 * (cell("endTime") - cell("startTime"))).round() as u64,
            )
        };
        assert_eq!(
            (span(0).0, span(1), span(2)),
            (
                "main",
                ("outer_sleep", outer + inner),
                ("inner_sleep", inner)
            )
        );

        let said = place.script(match is_full_run() {
            true => "unspool record --trace ./known_chain 1",
            false => "$RECORD --trace ./known_chain 1; unspool report || true",
        });
        assert!(
            said.contains("build the program with -finstrument-functions"),
            "{said}"
        );
    });
}

#[test]
fn a_diff_finds_more_calls_and_takes_no_microsecond_for_a_change() {
    isolated_in_full_run(|| {
        let place = Place::new();
        place
            .scratch
            .compile("preload/calls.c", &[TRACED, "-pthread"]);
        place.script("for n in 10 27; do $RECORD --trace -o $n -- ./calls counts $n; done");
        let diff: Value = serde_json::from_str(&place.script("unspool diff --json 10 27")).unwrap();
        let own = |name| {
            let mut functions = diff["functions"].as_array().unwrap().iter();
            &functions.find(|it| it["name"] == name).unwrap()["self"]
        };
        // It is called 2 F(n + 1) - 1 times.
        assert_eq!(
            own("fibonacci")["counts"],
            serde_json::json!([177.0, 635_621.0])
        );
        assert_eq!(
            ["fibonacci", "leaf", "compare"].map(|it| &own(it)["verdict"]),
            ["slower", "same", "same"]
        );
    });
}

#[test]
fn an_inlined_function_ends_when_an_exception_leaves_it_and_only_then() {
    const EXPECTED: &str = "cleaned 2, cleaned;after 2, cleaned;cleans 2, cleaned;guarded 2, \
        cleaned;guarded;cleans 2, cleaned;guarded;thrower 2, \
        declined 2, declined;declines 2, declined;declines;thrower 2, declined;handler 1, \
        handled 2, handled;handler 1, handled;raises 2, handled;small 2, \
        plain 2, plain;after 2, plain;outer 2, plain;outer;middle 2, plain;outer;middle;inside 1, \
        plain;outer;middle;thrower 2, \
        rethrown 2, rethrown;handler 1, rethrown;rethrows 2, rethrown;rethrows;inside 1, \
        rethrown;rethrows;thrower 2, \
        survived 2, survived;after 2, survived;survives 2, survived;survives;handler 1, \
        survived;survives;inside 2, survived;survives;middle 2, survived;survives;middle;inside 1, \
        survived;survives;middle;thrower 2, \
        switched 2, switched;after 2, switched;raises 2, twice 2, twice;raises 2, twice;thrower 2";
    let ways = [
        "-O0",
        "-O1",
        "-O2 -g",
        "-O3",
        "-Os",
        "-no-pie -fno-pic",
        "-flto",
    ];
    let of_more_tools = [
        "-Oz",
        "-static-libstdc++ -static-libgcc",
        "-fno-plt -Wl,-z,now -fuse-ld=mold",
        "-shared -fPIC -Wl,-Bsymbolic -static-libstdc++ -static-libgcc",
    ];
    let ways = cases(ways, of_more_tools);
    let of_clang = ["-stdlib=libc++ -fuse-ld=lld -rtlib=compiler-rt -unwindlib=libunwind"];
    isolated_in_full_run(|| {
        let place = Place::new();
        let source = "preload/inlined_throws.cc";
        place.scratch.compile_with("g++", source, "host", &[]);
        for (compiler, more) in cases([("g++", &[][..])], [("clang++", &of_clang[..])]) {
            for way in ways.iter().chain(more) {
                let flags = Vec::from_iter(way.split(' ').chain([TRACED]));
                place.scratch.compile_with(compiler, source, "app", &flags);
                let command = if way.contains("-shared") {
                    "./host ./app"
                } else {
                    "./app"
                };
                assert_eq!(
                    paths(&place, command).join(", "),
                    EXPECTED,
                    "{compiler} {way}"
                );
            }
        }
    });
}

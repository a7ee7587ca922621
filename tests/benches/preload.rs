//! How true and how costly recordings of memory and of calls are, beside valgrind, heaptrack and uftrace.
//!
//! As root: `tests/bench preload [known|valgrind|memory|trace]`

use std::process::Command;

use serde_json::Value;
use unspool_tests::{Scratch, median, program, run, wanted_parts};

const SAMPLED_ROUNDS: usize = 15;
const SLOW_ROUNDS: usize = 3;
/// Runs its arguments, and notes how many microseconds they took.
const TIMED: &str =
    r#"s=${EPOCHREALTIME/./}; "$@" >/dev/null; echo $((${EPOCHREALTIME/./} - s)) >took"#;
const PARSE: &str = "import ast, glob, sys
for name in (sorted(glob.glob('/usr/lib/python3.11/*.py')) * 2)[:int(sys.argv[1])]:
    ast.dump(ast.parse(open(name).read()))";
const COMPILE: &str =
    "#include <regex>\nint main() { return std::regex_match(\"a\", std::regex(\"a+\")); }";

fn shell(scratch: &Scratch, script: &str) -> String {
    let path = format!(
        "{}:/usr/bin:/bin",
        program("unspool").with_file_name("").display()
    );
    let variables = [
        ("PATH", &*path),
        ("PYTHONMALLOC", "malloc"),
        ("PYTHONHASHSEED", "0"),
    ];
    let mut command = Command::new("bash");
    run(command
        .args(["-ec", script])
        .env_clear()
        .envs(variables)
        .current_dir(scratch.path()))
}

fn report(scratch: &Scratch, recording: &str) -> Value {
    let script = format!(
        "unspool record -q --stacks copy {recording} >/dev/null; unspool report --json --no-inlines; rm unspool.syscap"
    );
    serde_json::from_str(&shell(scratch, &script)).unwrap()
}

fn known(scratch: &Scratch) {
    println!(
        "Known allocations: the error in each function's bytes and count, and in the leaks, in %"
    );
    for (flag, rounds, tries) in [
        ("--memory=all", 5000, 1),
        ("--memory", 5000, 20),
        ("--memory", 100_000, 20),
    ] {
        let truth = [
            ("small", 16, 200 * rounds),
            ("medium", 4080, rounds),
            ("held", 2000, rounds),
            ("large", 100_000, rounds / 25),
        ];
        let mut errors = Vec::new();
        for _ in 0..tries {
            let seen = report(scratch, &format!("{flag} ./heap mixed {rounds}"));
            let mut compare = |seen: &Value, truth: u64| {
                errors.push(100.0 * (seen.as_f64().unwrap() / truth as f64 - 1.0))
            };
            for (name, size, count) in truth {
                let row = seen["functions"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .find(|it| it["name"] == name)
                    .unwrap();
                compare(&row["self_weight"], size * count);
                compare(&row["self_count"], count);
            }
            compare(&seen["heap"]["leaked"]["bytes"], 2000 * rounds);
        }
        let (count, sizes) = (
            errors.len(),
            Vec::from_iter(errors.iter().map(|it| it.abs())),
        );
        println!(
            "  {flag:12} {:4} MB, {tries:2} runs: mean {:+.2}, median size {:.2}, largest {:.2}; {} of {count} within 5",
            rounds * 13_280 / 1_000_000,
            errors.iter().sum::<f64>() / count as f64,
            median(sizes.clone()),
            sizes.iter().copied().fold(0.0, f64::max),
            sizes.iter().filter(|&&it| it <= 5.0).count(),
        );
    }
}

fn beside_valgrind(scratch: &Scratch) {
    println!("Totals: allocations, bytes, and bytes never freed");
    for command in [
        "/usr/bin/python3 parse.py 10",
        "ls -lR /usr/include",
        "clang++ -fsyntax-only regex.cc",
    ] {
        let text = shell(
            scratch,
            &format!(
                "valgrind --run-libc-freeres=no --run-cxx-freeres=no --undef-value-errors=no {command} 2>&1 >/dev/null"
            ),
        );
        let before = |words: &str| {
            text.split(words)
                .next()
                .unwrap()
                .split(' ')
                .next_back()
                .unwrap()
                .replace(',', "")
        };
        println!(
            "  {command}\n    valgrind     {:>9} {:>11} {:>10}",
            before(" allocs,"),
            before(" bytes allocated"),
            before(" bytes in ")
        );
        for flag in ["--memory=all", "--memory"] {
            let heap = &report(scratch, &format!("{flag} {command}"))["heap"];
            let [count, bytes, leaked] = [
                &heap["allocated"]["count"],
                &heap["allocated"]["bytes"],
                &heap["leaked"]["bytes"],
            ]
            .map(Value::to_string);
            println!("    {flag:12} {count:>9} {bytes:>11} {leaked:>10}");
        }
    }
}

/// The median seconds of each line's run, and of the part that it times itself, if any. They take turns.
fn race<const N: usize>(scratch: &Scratch, rounds: usize, lines: [String; N]) -> [(f64, f64); N] {
    let mut times = [(); N].map(|()| (Vec::new(), Vec::new()));
    for (at, line) in lines.iter().enumerate().cycle().take(rounds * N) {
        let script = format!(
            "rm -rf took unspool.syscap out*; s=${{EPOCHREALTIME/./}}; {line} >/dev/null 2>&1; all=$((${{EPOCHREALTIME/./}} - s)); echo $all; cat took 2>/dev/null || echo $all"
        );
        let seconds = Vec::from_iter(
            shell(scratch, &script)
                .lines()
                .map(|it| it.parse::<f64>().unwrap() / 1e6),
        );
        times[at].0.push(seconds[0]);
        times[at].1.push(seconds[1]);
    }
    times.map(|(whole, own)| (median(whole), median(own)))
}

fn memory(scratch: &Scratch) {
    println!("Seconds for the program, and (with the tool's start and end)");
    for command in [
        "/usr/bin/python3 parse.py 100",
        "clang++ -O2 -c regex.cc",
        "ls -l /usr/bin",
    ] {
        let under = |tool: &str| format!("{tool} bash timed {command}");
        let [alone, sampled] = race(
            scratch,
            SAMPLED_ROUNDS,
            [under(""), under("unspool record -q --stacks copy --memory")],
        );
        let [every, packed, heaptrack, idle] = race(
            scratch,
            SLOW_ROUNDS,
            [
                under("unspool record -q --stacks copy --memory=all"),
                under("unspool record -q -o out.syscap.zst --stacks copy --memory=all"),
                format!("heaptrack -o out {command}"),
                "heaptrack -o out /bin/true".into(),
            ],
        );
        println!(
            "  {command}\n    alone {:.3}; sampled {:.3} ({:.3}), {:+.1}%; every one {:.3} ({:.3}); compressed {:.3} ({:.3}); heaptrack {:.3} ({:.3})",
            alone.1,
            sampled.1,
            sampled.0,
            100.0 * (sampled.1 / alone.1 - 1.0),
            every.1,
            every.0,
            packed.1,
            packed.0,
            heaptrack.0 - idle.0,
            heaptrack.0
        );
    }
}

fn trace(scratch: &Scratch) {
    println!("Nanoseconds that a traced call adds, and (with the tool's start and end)");
    for case in ["counts 32", "counts 22", "threads"] {
        let seen = report(scratch, &format!("--trace ./calls {case}"));
        let lines = [
            format!("bash timed ./calls {case}"),
            format!("unspool record -q --trace bash timed ./calls {case}"),
            format!("unspool record -q -o out.syscap.zst --trace bash timed ./calls {case}"),
            format!("uftrace record --no-libcall --no-event -d out ./calls {case}"),
            "uftrace record --no-libcall --no-event -d out ./calls nothing".into(),
            "bash timed ./calls nothing".into(),
        ];
        let ([alone, ours, packed, uftrace, idle, empty], calls) =
            (race(scratch, 7, lines), seen["count"].as_f64().unwrap());
        let each = |seconds: f64| 1e9 * (seconds - alone.1) / calls;
        println!(
            "  {case}, {calls} calls, {} lost: Unspool {:.0} ({:.0}); compressed {:.0} ({:.0}); uftrace {:.0} ({:.0})",
            seen["lost"],
            each(ours.1),
            each(ours.0),
            each(packed.1),
            each(packed.0),
            1e9 * (uftrace.0 - idle.0 - (alone.1 - empty.1)) / calls,
            each(uftrace.0)
        );
    }
}

fn sizes(scratch: &Scratch) {
    println!("Captures: allocations or calls; MB, and bytes for each; a report's seconds and MiB");
    for words in [
        "--stacks copy --memory=all /usr/bin/python3 parse.py 205",
        "--trace ./calls counts 32",
    ] {
        for name in ["out.syscap", "out.syscap.zst"] {
            let report = format!(
                "command time -f '%e %M' -o took unspool report --json --no-debuginfod {name}"
            );
            let script =
                format!("rm -f out*; unspool record -q -o {name} {words} >/dev/null; {report}");
            let seen: Value = serde_json::from_str(&shell(scratch, &script)).unwrap();
            let (count, size) = (
                &seen["count"],
                scratch.join(name).metadata().unwrap().len() as f64,
            );
            let took = shell(scratch, "cat took; rm out*");
            let (seconds, kibibytes) = took.trim().split_once(' ').unwrap();
            println!(
                "  {words}, {name}: {count}; {:.1} MB, {:.1}; {seconds} s, {} MiB",
                size / 1e6,
                size / count.as_f64().unwrap(),
                kibibytes.parse::<u64>().unwrap() >> 10
            );
        }
    }
}

fn main() {
    let scratch = Scratch::new();
    scratch.compile("preload/heap.c", &["-pthread"]);
    scratch.compile("preload/calls.c", &["-pthread", "-finstrument-functions"]);
    for (name, text) in [("timed", TIMED), ("parse.py", PARSE), ("regex.cc", COMPILE)] {
        scratch.write(name, text);
    }
    let parts = [
        ("known", known as fn(&Scratch)),
        ("valgrind", beside_valgrind),
        ("memory", memory),
        ("trace", trace),
        ("sizes", sizes),
    ];
    wanted_parts(parts).for_each(|part| part(&scratch));
}

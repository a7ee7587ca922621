//! How true the answers to "why was it slow?" are, and what spans cost: `tests/bench why [times|causes|holders|path|cost]`
//!
//! The true figures are those that the fixtures measure themselves.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;
use unspool_tests::{
    Scratch, isolate_this_program, median, program, repository, run, wanted_parts,
};

const RUNS: usize = 20;
const ROUNDS: usize = 9;
/// It has a return probe, and takes no stacks.
const PEER: &str = "peer() { bpftrace -q -o /dev/null -c \"$*\" 2>/dev/null \
    -e 'u:./server:handle_request { @s[tid] = nsecs } ur:./server:handle_request { @ = hist(nsecs - @s[tid]) }'; }";

struct Bench(Scratch);

type Truth = BTreeMap<String, f64>;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn rows(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Bench {
    fn shell(&self, script: &str) -> String {
        let mut command = Command::new("bash");
        let script = format!(
            "PATH={}:$PATH; {script}",
            program("unspool").with_file_name("").display()
        );
        run(command.args(["-ec", &script]).current_dir(self.0.path()))
    }

    /// What a program says of itself, summed by name.
    fn truth(&self, script: &str) -> Truth {
        let mut sums = Truth::new();
        for (name, value) in self
            .shell(script)
            .lines()
            .filter_map(|it| it.split_once(' '))
        {
            *sums.entry(name.into()).or_default() += value.parse::<f64>().unwrap();
        }
        sums
    }

    fn record(&self, words: &str, view: &str) -> (Truth, Value) {
        let truth = self.truth(&format!("unspool record -q {words}"));
        let report = self.shell(&format!("unspool report --json --no-debuginfod {view}"));
        (truth, serde_json::from_str(&report).unwrap())
    }

    fn times(&self) {
        println!(
            "\nThe program's figure and the report's: calls; µs of the median, p90, p99 and longest"
        );
        for words in [
            "handle_request -- ./server sleep 5050 100",
            "handle_request -- ./server work 2050 1000",
            "main.handleRequest -- ./goserver sleep 5050",
            "handle_request -- python3 server.py sleep 1000",
        ] {
            let (truth, report) = self.record(&format!("--span {words}"), "");
            let pair = |(key, unit)| {
                truth.get(key).map(|it| {
                    format!(
                        "{:.0} {:.0}",
                        it / unit,
                        number(&report["spans"][0][key]) / unit
                    )
                })
            };
            let keys = [
                ("count", 1.0),
                ("median", 1e3),
                ("p90", 1e3),
                ("p99", 1e3),
                ("longest", 1e3),
            ];
            println!(
                "  {words:48} {}",
                keys.map(|it| pair(it).unwrap_or_default()).join(" | ")
            );
        }
    }

    fn causes(&self) {
        println!(
            "\nRuns of {RUNS} in which the cause of the slow 1% is first: in C, Go and Python"
        );
        for (cause, function, in_go) in [
            ("sleep", "back_off", "main.backOff"),
            ("lock", "look_up", "main.lookUp"),
            ("work", "rebuild_index", "main.rebuildIndex"),
            ("faults", "fill_buffer", "main.fillBuffer"),
        ] {
            let found = |(function, words): (&str, String)| {
                let is_first = |_: &usize| {
                    let report = self.record(&format!("--span {words}"), "--no-inlines").1;
                    rows(&report["spans"][0]["slow"]["causes"][0]["functions"])
                        .any(|it| it == function)
                };
                (0..RUNS).filter(is_first).count()
            };
            let programs = [
                (
                    function,
                    format!("handle_request -- ./server {cause} 1000 100"),
                ),
                (
                    in_go,
                    format!("main.handleRequest -- ./goserver {cause} 1000"),
                ),
                (
                    function,
                    format!("handle_request -- python3 server.py {cause} 300"),
                ),
            ];
            println!("  {cause:8} {:?}", programs.map(found));
        }
    }

    fn holders(&self) {
        println!("\nThe culprit's part of the waits for a lock, in %: true and reported");
        for waiters in [1, 6, 50] {
            let (truth, report) = self.record(
                &format!("--wall -- ./crowd mutex {waiters} 3000"),
                "--holders",
            );
            let passes = |row: &Value, name| rows(&row["stack"]).any(|it| it["name"] == name);
            let places = rows(&report["holders"]).filter(|it| passes(it, "ask"));
            let holdings = places
                .flat_map(|it| rows(&it["holders"]))
                .filter(|it| passes(it, "hold_for_long"));
            let parts = holdings
                .flat_map(|it| rows(&it["threads"]))
                .filter(|it| it["name"] == "culprit");
            let blamed: f64 = parts.map(|it| number(&it["weight"])).sum();
            println!(
                "  {waiters:>2} waiters {:.1?}",
                [truth["blamed"], blamed].map(|it| 100.0 * it / truth["waited"])
            );
        }
    }

    fn path(&self) {
        let make = "--wall -- bash -c 'echo elapsed -$EPOCHREALTIME; make -s -B -j4 -f graph.mk; echo elapsed $EPOCHREALTIME'";
        self.shell("echo '#include <regex>' >parser.cc");
        let (truth, report) = self.record(make, "--critical-path");
        let path = &report["critical_path"];
        let steps = Vec::from_iter(rows(&path["steps"]).filter_map(|it| it["name"].as_str()));
        println!(
            "\nA build of {:.3} s has a path of {:.3} s: {steps:?}",
            truth["elapsed"],
            number(&path["length"]) / 1e9
        );
    }

    fn cost(&self) {
        println!(
            "\nCalls a second; % longer with --wall, with --span, and with bpftrace's histogram; µs for each call with --span"
        );
        let recorders = [
            "unspool record -q --wall --",
            "unspool record -q --span handle_request --",
            "peer",
        ];
        for length in [1000, 100] {
            let turns = self.truth(&format!("./server none 1 {length}"))["turns"];
            let calls = 1_000_000 / length;
            let elapsed = |recorder| {
                self.truth(&format!(
                    "{PEER}; TURNS={turns} {recorder} ./server none {calls} 0"
                ))["elapsed"]
            };
            let alone = median((0..3).map(|_| elapsed("")).collect());
            let longer = recorders.map(|it| {
                median(
                    (0..ROUNDS)
                        .map(|_| elapsed(it) / elapsed("") - 1.0)
                        .collect(),
                )
            });
            let each = alone / f64::from(calls);
            println!(
                "  {:>6.0} {:>5.1?} {:.1}",
                1e9 / each,
                longer.map(|it| 100.0 * it),
                (longer[1] - longer[0]) * each / 1e3
            );
        }
    }
}

fn main() {
    isolate_this_program();
    let bench = Bench(Scratch::new());
    bench.shell(&format!(
        "cp {}/{{spans,holders}}/* .; for it in server crowd; do gcc -O2 -g -pthread $it.c -o $it; done; go build -o goserver server.go",
        repository("tests/fixtures").display()
    ));
    let parts = [
        ("times", Bench::times as fn(&Bench)),
        ("causes", Bench::causes),
        ("holders", Bench::holders),
        ("path", Bench::path),
        ("cost", Bench::cost),
    ];
    wanted_parts(parts).for_each(|part| part(&bench));
}

//! Parked goroutines on every Go, beside its execution trace.

use crate::Bench;

const GOS: [&str; 8] = [
    "/usr/bin/go",
    "CACHE/go1.20/bin/go",
    "env GOTOOLCHAIN=go1.21.13 go",
    "env GOTOOLCHAIN=go1.22.12 go",
    "env GOTOOLCHAIN=go1.23.12 go",
    "env GOTOOLCHAIN=go1.24.9 go",
    "env GOTOOLCHAIN=go1.25.3 go",
    "go",
];
const SECONDS: f64 = 10.0;
const CROWD: f64 = 100_000.0;

/// The seconds that the last recording's goroutines have waited for a channel in a function.
fn waited(bench: &Bench, function: &str) -> f64 {
    let is_there = |it: &str| it.contains(function) && it.ends_with(";[chan receive];");
    let stacks = bench.stacks("mixed --subject tasks");
    let microseconds = stacks.iter().filter(|it| is_there(&it.0)).map(|it| it.1);
    microseconds.sum::<f64>() / 1e6
}

pub fn print(bench: &Bench) {
    println!(
        "\nGoroutines of stripped programs: % of the time in each of two waits, and by Go's execution trace;"
    );
    println!("% of the waiting of {CROWD} that is seen");
    for go in GOS {
        let version = bench.build_go(go, "parked.go");
        bench.run(&format!(
            "env TRACE=trace RECORD --wall -- ./program alternate {SECONDS}"
        ));
        bench.run(&format!("{go} tool trace -pprof=sync trace >peer"));
        let table = bench.run("/usr/bin/go tool pprof -top -cum -unit=ms peer");
        let pair = |name: &str| {
            let row = table.lines().find(|it| it.ends_with(name)).expect(&table);
            let total = row
                .split_whitespace()
                .nth(3)
                .unwrap()
                .trim_end_matches("ms");
            let seconds = [waited(bench, name), total.parse::<f64>().unwrap() / 1e3];
            let [ours, theirs] = seconds.map(|it| 100.0 * it / SECONDS);
            format!("{ours:>5.1} and {theirs:.1}")
        };
        let pairs = ["main.quick", "main.slow"].map(pair).join("; ");
        let crowd = bench.start(&format!("./program park 20 {CROWD}"));
        std::thread::sleep(std::time::Duration::from_secs(1));
        bench.run(&format!("RECORD --wall -d 2s -p {}", crowd.pid()));
        let seen = 100.0 * waited(bench, "main.receiver") / (2.0 * CROWD);
        println!("  {version:12}{pairs}{seen:>8.1}");
    }
}

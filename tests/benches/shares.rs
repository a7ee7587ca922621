//! True against reported shares and CPU time, beside perf: `tests/bench shares [LOAD...]`
//!
//! The true share is in the source of `shares.c`, and the true time is what `getrusage` gives it.
//! With `OTHER_UNSPOOL` set to another build of the command, that is measured too.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use unspool_tests::{Scratch, User, debian13, isolate_this_program, program, run};

/// The arguments of `shares`, who records, with which flags, and the true share of `early`.
const LOADS: &[(&str, User, &str, Option<f64>)] = &[
    ("lockstep 1000000 3000", User::Root, "", Some(30.0)),
    ("lockstep 1000000 300", User::Root, "", Some(30.0)),
    ("lockstep 250000 3000", User::Root, "", Some(30.0)),
    ("lockstep 2000000 3000", User::Root, "", Some(30.0)),
    ("lockstep 1000000 3000", User::Root, "-F 1000", Some(30.0)),
    ("threads 8000 300", User::Root, "", None),
    ("crowd 1000 10", User::Root, "", None),
    ("crowd 1000 10", User::Root, "--stacks copy", None),
    ("programs 1000 2000", User::Root, "", None),
    ("waits 1000", User::Root, "", None),
    ("kernel 1700", User::Root, "", None),
    ("kernel 1700", User::Denied, "", None),
    ("mappings 50000 500", User::Root, "", Some(50.0)),
    ("mappings 50000 500", User::Denied, "", Some(50.0)),
    ("mappings 60000 0", User::Denied, "-F 10000", None),
    ("churn 300 4000", User::Root, "", Some(50.0)),
    ("churn 300 4000", User::Denied, "", Some(50.0)),
];

/// What a profiler made of one run.
#[derive(Default)]
struct Reported {
    /// The weights of all samples, and of those under each of the two functions, in seconds.
    all: f64,
    early: f64,
    late: f64,
    remarks: String,
}

fn unspool(path: &Path, capture: &Path) -> Reported {
    let report = run(Command::new(path)
        .args(["report", "--json", "--no-debuginfod"])
        .arg(capture));
    let report: Value = serde_json::from_str(&report).unwrap();
    let number = |value: &Value| value.as_f64().unwrap_or(0.0);
    let period = report["period"]
        .as_f64()
        .unwrap_or(1e9 / number(&report["frequency"]))
        / 1e9;
    let list = |key: &str| report[key].as_array().into_iter().flatten();
    let under = |name| {
        list("functions")
            .find(|it| it["name"] == name)
            .map_or(0.0, |it| number(&it["total"]))
    };
    let blind = number(&report["stack_ends"]["mappings_lost"]);
    let mut remarks = vec![format!("{} lost", report["lost"])];
    remarks.extend((blind > 0.0).then(|| format!("{blind} without mappings")));
    remarks.extend(
        report["cpu_seconds"]
            .as_f64()
            .map(|it| format!("counted {it:.2} s")),
    );
    remarks.extend(list("concerns").filter_map(|it| Some(it["name"].as_str()?.into())));
    remarks.dedup();
    Reported {
        all: number(&report["samples"]) * period,
        early: under("early") * period,
        late: under("late") * period,
        remarks: remarks.join(", "),
    }
}

fn perf_command() -> Command {
    debian13("/usr/bin/perf")
}

fn perf(data: &Path) -> Reported {
    let script = ["script", "--no-inline", "-f", "-F", "period,ip,sym", "-i"];
    let text = run(perf_command().args(script).arg(data));
    let mut reported = Reported::default();
    for sample in text.split("\n\n") {
        let mut words = sample.split_whitespace();
        let seconds = words.next().and_then(|it| it.parse().ok()).unwrap_or(0.0) / 1e9;
        reported.all += seconds;
        match words.find(|word| matches!(*word, "early" | "late")) {
            Some("early") => reported.early += seconds,
            Some(_) => reported.late += seconds,
            None => {}
        }
    }
    reported
}

fn main() {
    let other = std::env::var_os("OTHER_UNSPOOL").map(|path| std::fs::File::open(path).unwrap());
    isolate_this_program();
    let scratch = Scratch::new();
    let shares = scratch.compile("shares.c", &["-pthread"]);
    let mut builds = vec![("Unspool", Some(program("unspool"))), ("perf", None)];
    if let Some(mut file) = other {
        let copy = scratch.join("other");
        std::io::copy(&mut file, &mut std::fs::File::create(&copy).unwrap()).unwrap();
        run(Command::new("chmod").arg("755").arg(&copy));
        builds.push(("the other", Some(copy)));
    }
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|it| !it.starts_with('-'))
        .collect();
    println!("| load | profiler | true share | reported | true CPU s | in samples | it says |");
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    for &(load, user, flags, share) in LOADS {
        if !wanted.is_empty() && !wanted.iter().any(|it| load.starts_with(it)) {
            continue;
        }
        for (name, build) in &builds {
            let output = scratch.join("output");
            let _ = std::fs::remove_file(&output);
            let (recorder, own_flags) = match build {
                Some(path) => (Command::new(path), "-q --via local"),
                None if user == User::Root && !flags.starts_with("--stacks") => {
                    (perf_command(), "-qN -e cpu-clock --call-graph dwarf")
                }
                // Debian's perf fails to open its events without privilege on some kernels.
                None => continue,
            };
            let mut recorder = user.runs(recorder);
            recorder
                .arg("record")
                .args(own_flags.split(' '))
                .args(flags.split_whitespace());
            recorder.arg("-o").arg(&output).arg("--").arg(&shares);
            let truth = run(recorder.args(load.split(' ')));
            let seconds: f64 = truth.split(' ').next().unwrap().parse().unwrap();
            let it = build
                .as_ref()
                .map_or_else(|| perf(&output), |path| unspool(path, &output));
            let shares = share.map_or("| ".into(), |share| {
                format!("{share}% | {:.1}%", 100.0 * it.early / (it.early + it.late))
            });
            let who = if user == User::Root {
                ""
            } else {
                ", no privilege"
            };
            let load = format!("{load} {flags}");
            println!(
                "| {}{who} | {name} | {shares} | {seconds:.2} | {:.2} | {} |",
                load.trim(),
                it.all,
                it.remarks
            );
        }
    }
}

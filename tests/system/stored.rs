//! The captures that releases wrote, from `tests/stored/make`. The stacks are those of
//! `stored.c`, and beside each capture are the counts that the program printed.

use std::fs;
use std::process::Command;

use serde_json::Value;
use unspool_capture::{Body, Capture, is_marker};
use unspool_tests::{Scratch, program, repository, run};

const LATER_MODES: [&str; 9] = [
    "copy", "cpu", "event", "memory", "polled", "sampled", "trace", "wall", "watch",
];

struct Stored<'a> {
    scratch: &'a Scratch,
    mode: &'a str,
}

impl Stored<'_> {
    fn read(&self, words: &str) -> String {
        run(Command::new(program("unspool"))
            .args(words.split(' '))
            .args([
                "--no-debuginfod",
                "--no-inlines",
                &format!("{}.syscap", self.mode),
            ])
            .current_dir(self.scratch.path()))
    }

    fn report(&self, words: &str) -> Value {
        serde_json::from_str(&self.read(&format!("report --json {words}"))).unwrap()
    }

    fn printed(&self, key: &str) -> f64 {
        let text = fs::read(self.scratch.join(format!("{}.json", self.mode))).unwrap();
        let counts: Value = serde_json::from_slice(&text).unwrap();
        counts[key].as_f64().unwrap()
    }

    /// A function's `column` is the program's count `key`, and all its stacks are the source's.
    fn assert(&self, flags: &str, function: &str, column: &str, key: &str, tolerance: f64) {
        let report = self.report(flags);
        let mut rows = report["functions"].as_array().unwrap().iter();
        let row = rows.find(|it| it["name"] == function).expect(function);
        let (found, expected) = (row[column].as_f64().unwrap(), self.printed(key));
        assert!(
            (found - expected).abs() <= expected * tolerance,
            "{}: {function} has {found}, not {expected}",
            self.mode
        );
        let folded = self.read(&format!("export {flags} --focus {function}"));
        let chain = format!(";main;work;{function}");
        let is_whole = |line: &str| self.mode == "trace" || line.contains(";_start;");
        let is_right = |line: &str| line.contains(&chain) && is_whole(line);
        assert!(
            !folded.is_empty() && folded.lines().all(is_right),
            "{folded}"
        );
    }

    fn check(&self) {
        let all = "--frames=mixed";
        match self.mode {
            "cpu" | "copy" | "watch" => self.assert(all, "spin", "total_weight", "spin", 0.1),
            "wall" | "polled" => {
                self.assert("--state=running", "spin", "total_weight", "spin", 0.1);
                self.assert(all, "nap", "total_weight", "nap", 0.1);
            }
            "event" => self.assert(all, "touch", "self_weight", "touch", 0.0),
            "trace" => {
                self.assert(all, "tick", "self_count", "tick", 0.0);
                self.assert(all, "leak", "self_count", "blocks", 0.0);
            }
            "memory" | "sampled" => {
                let tolerance = if self.mode == "memory" { 0.0 } else { 0.25 };
                self.assert(all, "churn", "total_weight", "churn", tolerance);
                self.assert(all, "churn", "total_count", "blocks", tolerance);
                self.assert(
                    "--measure=leaked",
                    "leak",
                    "total_weight",
                    "leak",
                    tolerance,
                );
                assert!(!self.read("export --measure=leaked").contains("churn"));
            }
            other => panic!("nothing checks {other}"),
        }
        let concerns = self.report(all)["concerns"].to_string();
        for flaw in ["damaged", "cut_short", "later_revision"] {
            assert!(!concerns.contains(flaw), "{}: {concerns}", self.mode);
        }
    }
}

fn unpack(release: &str) -> Scratch {
    let scratch = Scratch::new();
    let stored = repository("tests/stored").join(release).join(".");
    run(Command::new("cp").arg("-r").arg(stored).arg(scratch.path()));
    run(Command::new("gunzip").arg("-r").arg(scratch.path()));
    scratch
}

fn releases() -> Vec<String> {
    let entries = fs::read_dir(repository("tests/stored")).unwrap().flatten();
    let folders = entries.filter(|it| it.path().is_dir());
    let all = Vec::from_iter(folders.map(|it| it.file_name().into_string().unwrap()));
    assert!(all.len() >= 2, "{all:?}");
    all
}

#[test]
fn each_mode_of_each_release_has_the_programs_stacks_and_counts() {
    for release in releases() {
        println!("{release}");
        let scratch = &unpack(&release);
        let modes = if release == "dde7b24" {
            &["cpu"][..]
        } else {
            &LATER_MODES
        };
        modes
            .iter()
            .for_each(|mode| Stored { scratch, mode }.check());
    }
}

#[test]
fn the_first_releases_round_rate_is_told() {
    let (scratch, mode) = (&unpack("dde7b24"), "cpu");
    let report = Stored { scratch, mode }.read("report");
    assert!(report.contains("exactly 500 Hz"), "{report}");
}

#[test]
fn none_holds_an_address_of_a_kernel() {
    for release in releases() {
        let scratch = unpack(&release);
        let mut find = Command::new("find");
        find.arg(scratch.path())
            .args(["-type", "f", "-name", "*.syscap"]);
        for path in run(&mut find).lines() {
            for frame in Capture::open(path).unwrap().frames() {
                if let Body::Sample(sample) = frame.body {
                    let is_users = |address: u64| address < 1 << 56 || is_marker(address);
                    assert!(sample.addresses.iter().all(is_users), "{path}");
                }
            }
        }
    }
}

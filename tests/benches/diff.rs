//! How often `unspool diff` sees a change where there is none, and one where there is.
//!
//! As root: `tests/bench diff`

use std::process::Command;
use std::time::Instant;

use serde_json::Value;
use unspool_tests::{Scratch, program, run};

const TRIES: usize = 20;
const SECONDS: f64 = 5.0;

fn main() {
    let scratch = Scratch::new();
    scratch.compile_with("gcc", "names/tenth.c", "tenth", &[]);
    let start = Instant::now();
    run(Command::new(scratch.join("tenth")).args(["100", "100"]));
    let rounds = (100.0 * SECONDS / start.elapsed().as_secs_f64()) as u32;
    let unspool = |job: &str| {
        run(Command::new(program("unspool"))
            .args(job.split(' '))
            .current_dir(scratch.path()))
    };
    let changed = |after: &str| {
        let seen: Value =
            serde_json::from_str(&unspool(&format!("diff --json before {after}"))).unwrap();
        let rows = seen["functions"].as_array().unwrap().iter();
        let rows =
            rows.filter(|it| it["self"]["verdict"] != "same" || it["total"]["verdict"] != "same");
        Vec::from_iter(rows.map(|it| {
            format!(
                "{} {}",
                it["name"].as_str().unwrap(),
                it["self"]["verdict"].as_str().unwrap()
            )
        }))
    };
    let (mut quiet, mut found) = (0, 0);
    for _ in 0..TRIES {
        for (name, percent) in [("before", 100), ("same", 100), ("slower", 120)] {
            unspool(&format!(
                "record -q -o {name} -- ./tenth {rounds} {percent}"
            ));
        }
        let [same, slower] = ["same", "slower"].map(changed);
        println!("the same program: {same:?}; the slower one: {slower:?}");
        quiet += usize::from(same.is_empty());
        found += usize::from(slower.iter().any(|it| it == "tenth slower"));
    }
    println!(
        "Of {TRIES} tries, {quiet} show no change in the same program, and {found} find the function that is 20% slower"
    );
}

//! Views of one function or by library, and the filters by name.

use serde_json::{Value, json};
use unspool_capture::*;

use crate::made::*;

#[test]
fn a_function_has_trees_of_its_own() {
    let saved = Made::usual().save();
    assert_eq!(
        saved.rows("report --json -f parse --top-down", "top_down"),
        json!([
            ["parse", 0, 7],
            ["hash", 4, 4],
            ["parse", 0, 3],
            ["parse", 3, 3]
        ])
    );
    assert_eq!(
        saved.rows("report --json -f parse --bottom-up", "bottom_up"),
        json!([["parse", 3, 7], ["main", 0, 7], ["app", 0, 7]])
    );
}

#[test]
fn of_several_matches_the_hottest_is_shown_and_the_rest_are_listed() {
    let saved = Made::usual().save();
    assert_eq!(
        saved.rows("report --json -f s", "functions"),
        json!([["parse", 3, 7]])
    );
    assert_eq!(
        saved.rows("report --json -f s", "also_matching"),
        json!([["hash", 5, 5], ["sys_read", 2, 2]])
    );
    assert!(saved.text("report -f s --top-down").contains("also fits"));
    assert!(!saved.text("report -f hash").contains("also fits"));
}

#[test]
fn a_tree_shows_where_it_is_cut() {
    let saved = Made::usual().save();
    let by_rows = saved.text("report --top-down -n 3");
    assert!(
        by_rows.contains("parse  (app) …\n") && by_rows.ends_with("and 6 more; -n 0 shows all\n"),
        "{by_rows}"
    );
    let by_depth = saved.text("report --top-down --depth 2");
    assert!(
        by_depth.contains("main  (app) …\n") && by_depth.contains("--depth 0"),
        "{by_depth}"
    );
    assert!(!saved.text("report --top-down --depth 5").contains('…'));
}

#[test]
fn samples_are_kept_or_dropped_by_the_functions_that_they_go_through() {
    let saved = Made::usual().save();
    assert_eq!(
        saved.text("export --focus hash"),
        "app;hash 1\napp;main;parse;hash 4\n"
    );
    assert_eq!(
        saved.text("export --focus hash(int,main),none"),
        saved.text("export --focus hash")
    );
    assert_eq!(
        saved.text("export --focus main --ignore h*,sys_read"),
        "app;main;parse;parse;parse 3\n"
    );
}

#[test]
fn libraries_have_their_own_and_total_shares() {
    let report: Value =
        serde_json::from_str(&Made::usual().save().text("report --libraries --json")).unwrap();
    let rows = report["libraries"].as_array().unwrap().iter();
    let rows: Value = rows
        .map(|it| json!([it["library"], it["self"], it["total"]]))
        .collect();
    assert_eq!(rows, json!([["/gone/app", 8, 10], ["[kernel]", 2, 2]]));
}

#[test]
fn folding_a_recursion_changes_no_share() {
    let mut made = Made::new();
    made.whole(at(1, 10), 1, &[PARSE, PARSE, PARSE, MAIN]);
    made.whole(at(1, 10), 2, &[HASH, PARSE, HASH, PARSE, HASH, PARSE, MAIN]);
    made.whole(at(1, 10), 4, &[PARSE, HASH, PARSE, HASH, PARSE, MAIN]);
    let saved = made.save();
    assert_eq!(
        saved.text("export --fold-recursion"),
        "app;main;parse 1\napp;main;parse;hash 2\napp;main;parse;hash;parse 4\n"
    );
    let functions = |flags: &str| saved.rows(&format!("report --json{flags}"), "functions");
    assert_eq!(functions(" --fold-recursion"), functions(""));
}

#[test]
fn filters_take_patterns_and_lists_and_tell_what_is_not_there() {
    let mut made = Made::new();
    for (tid, name, stack) in [
        (11, "worker-1", HASH),
        (12, "worker-2", HASH),
        (13, "a,b", PARSE),
    ] {
        made.0
            .metadata(at(0, tid), metadata_id::THREAD, name)
            .unwrap();
        made.0
            .measured_sample(
                at(2, 10),
                tid,
                StackEnd::Whole,
                &[stack],
                Measure::default(),
            )
            .unwrap();
    }
    made.whole(at(4, 10), 1, &[MAIN]);
    let saved = made.save();
    assert_eq!(saved.text("export -t worker-*"), "app;hash 2\n");
    assert_eq!(saved.text("export -t a,b"), "app;parse 1\n");
    let output = saved.output("export -t 10,worker-[2-9],idle -p app,other");
    assert_eq!(output.stdout, b"app;hash 1\napp;main 1\n");
    let told =
        "warning: no sampled process is called other\nwarning: no sampled thread is called idle\n";
    assert!(String::from_utf8(output.stderr).unwrap().ends_with(told));
    assert!(
        saved
            .text("report --from 1.5s --to 3s")
            .starts_with("3 of 4 samples from 1.5 s to 3.0 s of 4.0 s")
    );
}

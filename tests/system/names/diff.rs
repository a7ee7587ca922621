//! `unspool diff`, on programs that take a stated CPU time.

use serde_json::{Value, json};
use unspool_tests::{Scratch, is_full_run};

use super::{record_into, shell, shell_command};

fn record_build(scratch: &Scratch, name: &str, flags: &[&str]) {
    scratch.compile_with("gcc", "names/phases.c", name, flags);
    record_into(scratch, &format!("{name}.syscap"), &[&format!("./{name}")]);
}

#[test]
fn a_slower_function_is_found_across_a_rebuild() {
    let scratch = Scratch::new();
    record_build(&scratch, "old", &["-DFIRST=400", "-DSECOND=800"]);
    record_build(
        &scratch,
        "same",
        &["-DFIRST=400", "-DSECOND=800", "-falign-functions=256"],
    );
    record_build(&scratch, "new", &["-DFIRST=800", "-DSECOND=800"]);
    let diff = |flags: &str| {
        shell_command(&scratch, &format!("unspool diff --no-kernel {flags}"))
            .output()
            .unwrap()
    };
    let seen: Value = serde_json::from_slice(
        &diff("--json --before old.syscap same.syscap --after new.syscap").stdout,
    )
    .unwrap();
    let total = |name: &str| {
        &seen["functions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name)
            .unwrap()["total"]
    };
    assert_eq!(
        [
            &total("first")["verdict"],
            &total("second")["verdict"],
            &seen["unit"]
        ],
        [&json!("slower"), &json!("same"), &json!("nanoseconds")]
    );
    let is_near =
        |side: &str, ms: f64| (total("first")[side].as_f64().unwrap() / 1e6 / ms - 1.0).abs() < 0.1;
    assert!(
        is_near("before", 400.0) && is_near("after", 800.0),
        "{seen}"
    );

    for (flags, code) in [
        ("old.syscap new.syscap -o change.svg", 0),
        ("old.syscap new.syscap --fail-above 50", 3),
        ("old.syscap new.syscap --fail-above 5000", 0),
        ("new.syscap old.syscap --fail-above 50", 0),
        ("old.syscap same.syscap --fail-above 20", 0),
        ("old.syscap missing.syscap", 1),
        ("old.syscap old", 1),
        ("old.syscap", 2),
    ] {
        let output = diff(flags);
        assert_eq!(output.status.code(), Some(code), "{flags}: {output:?}");
    }
    let fill = |name: &str| {
        shell(
            &scratch,
            &format!("grep '<title>{name}&' change.svg | grep -o 'fill=.#..'"),
        )
    };
    assert_eq!(
        [fill("first"), fill("second")],
        ["fill=\"#ff\n", "fill=\"#dc\n"]
    );

    if is_full_run() {
        shell(
            &scratch,
            "unspool record -q --via=local --wall -o wall.syscap -- ./old",
        );
        let refusal = String::from_utf8(diff("old.syscap wall.syscap").stderr).unwrap();
        assert!(
            refusal.contains("do not measure the same thing"),
            "{refusal}"
        );
    }
}

#[test]
fn a_rebuild_in_place_is_no_change() {
    let scratch = Scratch::new();
    record_build(&scratch, "program", &["-g"]);
    shell(&scratch, "mv program.syscap old.syscap");
    record_build(&scratch, "program", &["-g", "-falign-functions=256"]);
    let text = shell(
        &scratch,
        "unspool diff --no-kernel --fail-above 50 old.syscap program.syscap 2>&1",
    );
    assert!(
        !text.contains("stir") && !text.contains("warning"),
        "{text}"
    );
}

//! `unspool diff`, on programs that take a stated CPU time.

use serde_json::{Value, json};
use unspool_tests::{Scratch, is_full_run, isolated};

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
        [&json!("slower"), &json!("unknown"), &json!("nanoseconds")]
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
        ("new.syscap old.syscap --fail-above 80", 0),
        ("old.syscap same.syscap --fail-above 80", 0),
        ("old.syscap same.syscap --fail-above 20", 4),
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
        ["fill=\"#ff\n", "fill=\"#f4\n"]
    );
    let gate = diff("old.syscap same.syscap --fail-above 20");
    assert!(
        String::from_utf8_lossy(&gate.stderr).contains("more runs of each side would settle it"),
        "{gate:?}"
    );
    assert!(!shell(&scratch, "cat change.svg").contains("0 samples"));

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
        "unspool diff --no-kernel --fail-above 80 old.syscap program.syscap 2>&1",
    );
    assert!(
        !text.contains("stir") && !text.contains("warning"),
        "{text}"
    );
}

#[test]
#[ignore = "needs root; run tests/run"]
fn two_commands_are_run_in_turns_until_it_is_settled() {
    isolated(|| {
        let scratch = Scratch::new();
        scratch.compile_with(
            "gcc",
            "names/phases.c",
            "old",
            &["-DFIRST=40", "-DSECOND=40"],
        );
        scratch.compile_with(
            "gcc",
            "names/phases.c",
            "new",
            &["-DFIRST=60", "-DSECOND=40"],
        );
        let diff = |words: &str| {
            let script = format!("mkdir -p tmp; TMPDIR=tmp unspool diff --no-kernel --run {words}");
            shell_command(&scratch, &script).output().unwrap()
        };
        let slower = diff("'echo 0 >>turns; ./old' 'echo 1 >>turns; ./new' --fail-above 20 --json");
        let seen: Value = serde_json::from_slice(&slower.stdout).unwrap();
        let mut functions = seen["functions"].as_array().unwrap().iter();
        let first = &functions.find(|it| it["name"] == "first").unwrap()["total"];
        let [least, most] = [0, 1].map(|end| first["interval"][end].as_f64().unwrap());
        assert!(least > 8e6 && (least..most).contains(&20e6), "{first}");
        assert_eq!(
            (slower.status.code(), &seen["gate"]),
            (Some(3), &json!("failed"))
        );
        assert!(
            !seen["too_slow"]
                .as_array()
                .unwrap()
                .contains(&json!("second"))
        );
        // One pair fills the caches.
        let (turns, runs) = (
            shell(&scratch, "tr -d '\\n' <turns"),
            seen["after"]["recordings"].as_u64().unwrap(),
        );
        assert_eq!(turns.len() as u64, 2 * (runs + 1));
        assert!(
            turns.as_bytes().chunks(2).all(|it| it[0] != it[1]),
            "{turns}"
        );

        // Code without names is matched although the program has another.
        shell(&scratch, "strip old -o before; strip old -o after");
        for (words, code, said) in [
            ("./before ./after --fail-above 30", 0, ""),
            ("./old './old; exit 7'", 1, "exits with 7"),
            ("false false --fail-above 10", 1, "exits with 1"),
            ("./old ./missing", 1, "not found"),
            (
                "./old 'sleep 60' --time-limit 3s",
                1,
                "did not end within the time limit",
            ),
            (
                "'./old; sleep 2' ./old --time-limit 4s --fail-above 10",
                4,
                "more runs of each side",
            ),
        ] {
            let output = diff(words);
            let has_said = String::from_utf8_lossy(&output.stderr).contains(said);
            assert!(
                output.status.code() == Some(code) && has_said,
                "{words}: {output:?}"
            );
        }
        assert_eq!(shell(&scratch, "ls -A tmp"), "");
    });
}

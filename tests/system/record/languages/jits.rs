use super::*;

/// The name of the second code, and of all in the map.
const LETTERS: &str = "größe_計_𝒳";

fn record(user: User, how: &str) -> (Place, Recorded) {
    let place = Place::new();
    place.scratch.compile("languages/jit.c", &[]);
    let recorded = place.start(user, &format!("-- {how} 200")).succeed();
    (place, recorded)
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_jitdump_has_times_lines_and_unwind_tables() {
    isolated(|| {
        for (user, how) in [
            (User::Root, format!("{CONTAINED} ./jit dump")),
            (User::Denied, "./jit dump".into()),
        ] {
            let (_place, recorded) = record(user, &how);
            let stacks = Stacks::of(&recorded, "mixed");
            for (caller, name) in [
                ("run_first", "first"),
                ("run_second", LETTERS),
                ("run_moved", LETTERS),
            ] {
                stacks.assert_mostly(caller, 150, |it| {
                    it.contains(&format!(";main;{caller};{name};spin;"))
                });
            }
            let capture = recorded.capture();
            let mut lines = Vec::new();
            for frame in capture.frames() {
                if let Body::Code(code) = frame.body {
                    assert_eq!(code.function.file, b"toy.src");
                    lines.extend(code.places().map(|it| it.1).max());
                }
            }
            assert_eq!(lines, [11, 21, 21]);
            // It is not ours to remove.
            let dump = format!("/tmp/jit-{}.dump", recorded.started["pid"]);
            assert_eq!(fs::remove_file(dump).is_ok(), user == User::Denied);
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_perf_map_outlives_its_container_and_code_without_one_gets_advice() {
    isolated(|| {
        let (_place, recorded) = record(User::Root, &format!("{CONTAINED} ./jit map"));
        assert!(
            Stacks::of(&recorded, "mixed").weight(|it| it.contains(&format!(";{LETTERS};spin;")))
                > 450
        );
        let (_place, recorded) = record(User::Root, "./jit silent");
        recorded.assert_says("generated code in jit has no names: have its JIT write a jitdump");
    });
}

use unspool_capture::metadata_id;

use super::*;

/// The name of the second code, and of all in the map.
const LETTERS: &str = "größe_計_𝒳";

/// Gives the capture too, and what the recording's summary or a report says.
fn record(user: User, how: &str) -> (Place, PathBuf, String) {
    let place = Place::new();
    place.scratch.compile("languages/jit.c", &[]);
    if is_full_run() {
        let recorded = place.start(user, &format!("-- {how} 200")).succeed();
        return (place, recorded.path, recorded.log);
    }
    let said = place.script(&format!("$RECORD {how} 200; unspool report"));
    let path = place.join("unspool.syscap");
    (place, path, said)
}

/// Removes the file that the recorded command has in our `/tmp`, and says whether there was one.
fn remove_its_file(capture: &Path, start: &str, ending: &str) -> bool {
    let capture = Capture::open(capture).unwrap();
    let pid = capture.frames().find_map(|frame| match frame.body {
        Body::Metadata(it) if it.id == metadata_id::COMMAND.as_bytes() => Some(frame.stamp.pid),
        _ => None,
    });
    fs::remove_file(format!("/tmp/{start}-{}.{ending}", pid.unwrap())).is_ok()
}

#[test]
fn a_jitdump_has_times_lines_and_unwind_tables() {
    isolated_in_full_run(|| {
        let user = if is_full_run() {
            User::Denied
        } else {
            User::Root
        };
        let contained = format!("{CONTAINED} ./jit dump");
        for (user, how) in cases([(user, "./jit dump")], [(User::Root, &*contained)]) {
            let (_place, recorded, _) = record(user, how);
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
            let capture = Capture::open(&recorded).unwrap();
            let mut lines = Vec::new();
            for frame in capture.frames() {
                if let Body::Code(code) = frame.body {
                    assert_eq!(code.function.file, b"toy.src");
                    lines.extend(code.places().map(|it| it.1).max());
                }
            }
            assert_eq!(lines, [11, 21, 21]);
            // It is not ours to remove.
            assert_eq!(remove_its_file(&recorded, "jit", "dump"), how != contained);
        }
    });
}

#[test]
fn a_perf_map_outlives_its_container_and_code_without_one_gets_advice() {
    isolated_in_full_run(|| {
        let contained = format!("{CONTAINED} ./jit map");
        for how in cases(["./jit map"], [&*contained]) {
            let (_place, recorded, _) = record(User::Root, how);
            assert!(how == contained || remove_its_file(&recorded, "perf", "map"));
            let stacks = Stacks::of(&recorded, "mixed");
            let named = stacks.weight(|it| it.contains(&format!(";{LETTERS};spin;")));
            assert!(named > 450, "{stacks:#?}");
        }
        let (.., said) = record(User::Root, "./jit silent");
        let advice = "generated code in jit has no names: have its JIT write a jitdump";
        assert!(said.contains(advice), "{said}");
    });
}

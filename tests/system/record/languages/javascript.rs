use super::*;

fn assert_plain(recorded: &Recorded) {
    let stacks = Stacks::of(recorded, "language");
    stacks.assert_mostly("spin", 100, |it| it.ends_with(";plain;inner;spin;"));
    let in_loop = stacks.weight(|it| it.contains(";plain;"));
    assert!(
        stacks.weight(|it| it.contains(";spin;")) * 100 >= in_loop * 97,
        "{stacks:#?}"
    );
}

fn files_of_v8(place: &Place) -> usize {
    let names = fs::read_dir(place.scratch.path())
        .unwrap()
        .map(|it| it.unwrap().file_name());
    names
        .filter(|it| {
            ["jit-", "isolate-"]
                .iter()
                .any(|start| it.to_string_lossy().starts_with(start))
        })
        .count()
}

#[test]
#[ignore = "needs root, polkit and node; run tests/run"]
fn runtime_flags_name_every_tier_of_node_and_leave_nothing() {
    on_both_routes(|place, user, via| {
        let script = repository("tests/fixtures/languages/chain.js");
        fs::copy(script, place.join("chain.js")).unwrap();
        let record = |words: &str| {
            place
                .start(user, &format!("{via} --runtime-flags {words}"))
                .succeed()
        };
        for tier in ["--no-turbo-inlining", "--no-opt", "--no-opt --no-sparkplug"] {
            let recorded = record(&format!(
                "-- sh -c 'node {tier} chain.js plain 0.4; node -e 0'"
            ));
            assert_plain(&recorded);
            assert_eq!(files_of_v8(place), 0);
            if !tier.contains("--no-opt") {
                assert_lines(place, &recorded, "chain.js", &["spin"]);
            }
        }
        // What it has not written when the time is up is in its perf map.
        let mut seconds = [1, 2, 4, 8, 16].into_iter();
        let long_enough = seconds.find_map(|it| {
            let recorded = record(&format!(
                "-d {it}s -- node --no-turbo-inlining chain.js plain 200"
            ));
            (recorded.finished["samples"].as_u64() > Some(500)).then_some(recorded)
        });
        assert_plain(&long_enough.unwrap());
        let waited = Stacks::of(&record("--wall -- node chain.js nap 0.3"), "language");
        waited.assert_mostly("nap", 290_000, |it| it.contains(";Module._compile;"));
        assert_eq!(files_of_v8(place), 0);
    });
}

#[test]
#[ignore = "needs root and node; run tests/run"]
fn the_users_own_flags_and_files_are_kept_and_a_plain_node_gets_advice() {
    isolated(|| {
        let place = place_with("chain.js");
        let (_, printed) = place.try_script(
            User::Root,
            "NODE_OPTIONS=--title=own unspool record -q --runtime-flags -- node -p process.title",
        );
        assert_eq!((&printed[..], files_of_v8(&place)), ("own\n", 0));
        let plain = place.start(User::Root, "-- node chain.js plain 0.3");
        plain
            .succeed()
            .assert_says("generated code in node has no names: have Unspool start node");
        assert_eq!(files_of_v8(&place), 0);

        let contained =
            format!("--runtime-flags -- {CONTAINED} node --no-turbo-inlining chain.js plain 0.4");
        assert_plain(&place.start(User::Root, &contained).succeed());
        place
            .start(
                User::Root,
                "--runtime-flags -- node --perf-prof chain.js plain 0.1",
            )
            .succeed();
        assert!(files_of_v8(&place) > 0);
    });
}

#[test]
#[ignore = "needs root and node; run tests/run"]
fn names_and_files_outside_ascii_are_kept() {
    isolated(|| {
        let place = place_with("letters.js");
        // V8 has a module's file as a URL.
        for file in ["maß 計.js", "maß 計.mjs"] {
            fs::copy(place.join("letters.js"), place.join(file)).unwrap();
            let words = format!("--runtime-flags -- node --no-turbo-inlining '{file}'");
            let recorded = place.start(User::Root, &words).succeed();
            Stacks::of(&recorded, "language")
                .assert_mostly("𝒳", 30, |it| it.ends_with(";größe;計算;𝒳;"));
            assert_file(&recorded, "𝒳", place.join(file).to_str().unwrap());
        }
    });
}

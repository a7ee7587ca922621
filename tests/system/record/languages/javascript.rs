use super::*;

/// The oldest and the newest.
fn nodes() -> [String; 2] {
    [20, 26].map(|it| format!("{CACHE}/node{it}/bin/node"))
}

fn assert_plain(recorded: &Recorded) {
    let stacks = Stacks::of(recorded, "language");
    stacks.assert_mostly("spin", 100, |it| it.ends_with(";plain;inner;spin;"));
    let in_loop = stacks.weight(|it| it.contains(";plain;"));
    assert!(
        stacks.weight(|it| it.contains(";spin;")) * 100 >= in_loop * 97,
        "{stacks:#?}"
    );
}

#[test]
#[ignore = "needs root, polkit and micromamba; run tests/run"]
fn conda_every_tier_of_node_is_named_started_and_attached_and_no_file_is_left() {
    on_both_routes(|place, user, via| {
        let script = repository("tests/fixtures/languages/chain.js");
        fs::copy(script, place.join("chain.js")).unwrap();
        let record = |words: &str| place.start(user, &format!("{via} {words}")).succeed();
        for node in nodes() {
            for tier in ["", "--max-lazy --no-opt", "--jitless"] {
                let recorded = record(&format!(
                    "--runtime-flags -- {node} {tier} chain.js plain 0.4"
                ));
                assert_plain(&recorded);
                assert_lines(place, &recorded, "chain.js", &["spin", "inner"]);
            }
            let process = busy(place, user, &format!("{node} chain.js plain 200"));
            assert_plain(&record(&format!("-d 500ms -p {}", process.pid())));
            drop(process);
            let waited = Stacks::of(
                &record(&format!("--wall -- {node} chain.js nap 0.3")),
                "language",
            );
            waited.assert_mostly("nap", 290_000, |it| it.contains(";Module._compile;"));
        }
        assert_eq!(
            place.script("ls | grep -cE '^(jit|isolate)-' || true"),
            "0\n"
        );
    });
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_node_is_read_in_a_container_and_without_bpf_and_keeps_its_own_options() {
    isolated(|| {
        let (place, [old, new]) = (place_with("chain.js"), nodes());
        let print = format!(
            "NODE_OPTIONS=--title=own unspool record -q --runtime-flags -- {new} -p process.env.NODE_OPTIONS"
        );
        assert_eq!(place.try_script(User::Root, &print).1, "--title=own\n");
        for node in [format!("{CONTAINED} {old}"), format!("{old} --perf-prof")] {
            assert_plain(
                &place
                    .start(User::Root, &format!("-- {node} chain.js plain 1.5"))
                    .succeed(),
            );
        }
        // While node starts, the collector moves functions before they can be read.
        let process = busy(&place, User::Denied, &format!("{new} chain.js plain 200"));
        assert_plain(
            &place
                .start(User::Denied, &format!("-d 1s -p {}", process.pid()))
                .succeed(),
        );
    });
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_code_that_is_moved_freed_and_deoptimized_gives_no_false_frame() {
    isolated(|| {
        let place = place_with("changing.js");
        let calls = [
            ("churn", "byEven"),
            ("byEven", "even"),
            ("even", "evenLeaf"),
            ("churn", "byOdd"),
            ("byOdd", "odd"),
            ("odd", "oddLeaf"),
        ];
        for node in nodes() {
            let record = |user| {
                let recorded = place.start(user, &format!("-- {node} --expose-gc changing.js 2"));
                Stacks::of(&recorded.succeed(), "language")
            };
            let stacks = record(User::Root);
            stacks.assert_only_calls(&calls);
            assert!(
                stacks.weight(|it| it.ends_with(";inWorker;churn;byOdd;odd;oddLeaf;")) > 30,
                "{stacks:#?}"
            );
            record(User::Denied).assert_no_false_call(&calls);
        }
    });
}

#[test]
#[ignore = "needs root, micromamba and TypeScript; run tests/run"]
fn conda_a_source_map_gives_the_lines_of_typescript() {
    isolated(|| {
        let place = place_with("typed.ts");
        for (node, map) in nodes()
            .into_iter()
            .zip(["--sourceMap", "--inlineSourceMap"])
        {
            place.script(&format!("{node} {CACHE}/node/node_modules/typescript/lib/tsc.js {map} --noCheck --outDir out typed.ts"));
            let recorded = place
                .start(User::Root, &format!("-- {node} out/typed.js"))
                .succeed();
            assert_file(&recorded, "spin", place.join("typed.ts").to_str().unwrap());
            assert_lines(&place, &recorded, "typed.ts", &["spin", "plain"]);
        }
    });
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_names_and_files_outside_ascii_are_kept() {
    isolated(|| {
        let place = place_with("letters.js");
        // V8 has a module's file as a URL.
        for (node, file) in nodes().into_iter().zip(["maß 計.js", "maß 計.mjs"]) {
            fs::copy(place.join("letters.js"), place.join(file)).unwrap();
            let recorded = place
                .start(User::Root, &format!("-- {node} '{file}'"))
                .succeed();
            Stacks::of(&recorded, "language")
                .assert_mostly("𝒳", 30, |it| it.ends_with(";größe;計算;𝒳;"));
            assert_file(&recorded, "𝒳", place.join(file).to_str().unwrap());
        }
    });
}

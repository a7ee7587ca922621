//! `unspool lsp` in the real Neovim and VS Code, set up as the manual says.

use super::*;

fn place() -> Place {
    let fixtures = repository("tests/fixtures");
    Place::with(
        "editors",
        &format!(
            "cp {}/{{known_chain.c,languages/{{chain.{{py,js,go}},Chain.java}}}} .; gcc -O2 -g known_chain.c -o known_chain",
            fixtures.display()
        ),
    )
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
#[ignore = "needs root and conda-forge's Neovim; run tests/run"]
fn conda_neovim_shows_every_language_and_follows_the_capture() {
    isolated(|| {
        let place = place();
        let manual = fs::read_to_string(repository("docs/editors.md")).unwrap();
        place.scratch.write(
            "init.lua",
            manual
                .split("```")
                .find_map(|it| it.strip_prefix("lua"))
                .unwrap(),
        );
        let seen = place.script(
            "cache=/var/cache/unspool-tests; export HOME=$PWD
             mkdir -p src/main/java; mv Chain.java src/main/java; javac -J-XX:TieredStopAtLevel=1 -d . src/main/java/Chain.java; GOCACHE=$cache/go go build chain.go
             unspool record -q -- sh -c \"./known_chain 200; python3 chain.py plain 0.2; $cache/node26/bin/node chain.js plain 0.3; java Chain plain 0.4; ./chain 0.3\" 2>log
             RECORD_AGAIN='gcc -O2 -g known_chain.c -o known_chain && unspool record -q -- ./known_chain 100 syscall' \
                 $cache/nvim/bin/nvim --headless -u init.lua -l neovim.lua known_chain.c chain.py chain.js src/main/java/Chain.java chain.go 2>log || cat log",
        );
        let seen: Value = serde_json::from_str(&seen).expect(&seen);
        for (file, line, function, definition, caller) in [
            (
                "known_chain.c",
                "inner(work); sink++",
                "spin",
                "void spin(void) {",
                "inner",
            ),
            (
                "chain.py",
                "# spin",
                "spin",
                "def spin(",
                "Outer.größe.<locals>.inner",
            ),
            ("chain.js", "// spin", "spin", "function spin(", "inner"),
            (
                "src/main/java/Chain.java",
                "// Chain.spin",
                "Chain.spin",
                "long spin(",
                "Chain$Inner.run",
            ),
            (
                "chain.go",
                "func outer()",
                "main.spin",
                "func spin(",
                "main.inner",
            ),
            (
                "edited",
                "inner(work); sink++",
                "spin",
                "void spin(void) {",
                "inner",
            ),
            (
                "again",
                "read(zero",
                "in_kernel",
                "void in_kernel(",
                "inner",
            ),
        ] {
            let shown = &seen[file];
            assert!(
                shown["hints"]
                    .as_object()
                    .unwrap()
                    .keys()
                    .any(|it| it.contains(line)),
                "{shown:#}"
            );
            let lens = list(&shown["lenses"])
                .iter()
                .find(|it| text(&it["title"]).starts_with(&format!("{function}: ")))
                .expect(file);
            assert!(
                text(&lens["line"]).contains(definition)
                    && text(&lens["hover"]).contains(&format!("%  {caller}")),
                "{lens}"
            );
            assert_eq!(
                [
                    text(&lens["title"]).ends_with("the source is newer"),
                    !list(&shown["notes"]).is_empty()
                ],
                [file == "edited"; 2],
                "{shown:#}"
            );
        }
        assert!(
            text(&seen["hottest"][0]).contains("spin"),
            "{}",
            seen["hottest"]
        );
        // The program has run for 200 ms.
        let lens = list(&seen["known_chain.c"]["lenses"])
            .iter()
            .map(|it| text(&it["title"]))
            .find(|it| it.starts_with("main: "))
            .unwrap();
        let time = lens
            .split_once('(')
            .and_then(|it| it.1.split_once(" ms")?.0.parse().ok());
        assert!((170..260).contains(&time.expect(lens)), "{lens}");
    });
}

#[test]
#[ignore = "needs root, Chromium and conda-forge's code-server; run tests/run"]
fn conda_vs_code_shows_hints_and_lenses_and_opens_a_cpuprofile() {
    isolated(|| {
        let (place, script) = (place(), repository("tests/fixtures/editors/vscode.sh"));
        let seen = place.script(&format!("unspool record -q -- ./known_chain 200; unspool export -o app.cpuprofile 2>log; timeout 300 unshare --net {} >seen; cat seen", script.display()));
        let seen: Value = serde_json::from_str(&seen).expect(&seen);
        let is_hot = |shown: &Value, before: &str| {
            let share = text(shown)
                .split_once(before)
                .and_then(|it| it.1.split_once('%'));
            share.is_some_and(|it| it.0.parse::<f64>().unwrap() >= 90.0)
        };
        assert!(
            is_hot(&seen["lenses"][0], "spin: ") && is_hot(&seen["hottest"][0], "spin  "),
            "{seen}"
        );
        // A sample may fall on a line that only calls, which then shows its own share too.
        let hints = list(&seen["hints"]);
        assert!(
            hints.iter().any(|it| is_hot(it, "inner(work); sink++; } "))
                && hints.iter().any(|it| text(it).contains("% in calls")),
            "{seen}"
        );
        let line = fs::read_to_string(place.join("known_chain.c"))
            .unwrap()
            .lines()
            .position(|it| it.contains("void spin("))
            .unwrap();
        assert_eq!(seen["place"], format!("Ln {}, Col 1", line + 1));
        let [own, _, name] = Vec::from_iter(text(&seen["table"]).lines().skip(3).take(3))[..]
        else {
            panic!("{seen}")
        };
        assert!(
            name == "spin"
                && (170.0..260.0).contains(&own.trim_end_matches("ms").parse::<f64>().unwrap()),
            "{seen}"
        );
    });
}

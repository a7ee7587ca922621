//! Functions' names: outside ASCII, and shared with others.

use super::*;

/// Python keeps these in one, two and four bytes a letter.
fn check(place: &Place, python: &str) {
    let mut script = String::new();
    let names = [("Größe", "mäßig"), ("Ωμέγα", "計算"), ("𠮷野家", "𠮟る")];
    for (class, function) in names {
        let source = format!(
            "import time\nclass {class}:\n def {function}(self):\n  until = time.process_time() + 0.05\n  \
             while time.process_time() < until:\n   for _ in range(20000): pass\n"
        );
        place.scratch.write(&format!("{class}.py"), source);
        script += &format!("import {class}; {class}.{class}().{function}()\n");
    }
    place.scratch.write("app.py", script);
    let recorded = place
        .start(User::Root, &format!("-- {python} -B app.py"))
        .succeed();
    let (stacks, report) = (
        Stacks::of(&recorded, "language"),
        read(&recorded, "report", ""),
    );
    for (class, function) in names {
        let name = format!("{class}.{function}");
        stacks.assert_chain(&format!("<module>;{name}"), 20);
        let is_row = |it: &str| it.contains(&name) && it.contains(&format!("{class}.py"));
        assert!(report.lines().any(is_row), "{python}: {report}");
    }
}

on_every_python!(check: names_outside_ascii_are_read, conda_names_outside_ascii_are_read);

/// Records a project in a folder of its own, in which each function runs for so many milliseconds.
fn record_project(place: &Place, folder: &str, blank_lines: usize, times: [u32; 5]) -> Recorded {
    let body = "\n  until = time.process_time() + ms / 1000\n  while time.process_time() < until: sum(range(999))\n";
    let start = format!("import time{}", "\n".repeat(1 + blank_lines));
    for file in ["shop/util.py", "mail/util.py", "news.py", "sport.py"] {
        fs::create_dir_all(place.join(folder).join(file).parent().unwrap()).unwrap();
        place.scratch.write(
            &format!("{folder}/{file}"),
            format!("{start}def run(ms):{body}"),
        );
    }
    let [shop, mail, news, first, second] = times;
    let calls = [
        ("shop.util.run", shop),
        ("mail.util.run", mail),
        ("news.run", news),
        ("sport.run", news),
        ("first", first),
        ("twin", second),
    ];
    let calls = calls
        .iter()
        .filter(|it| it.1 > 0)
        .map(|(name, time)| format!("{name}({time})\n"));
    let app = format!(
        "{start}import shop.util, mail.util, news, sport\ndef twin(ms):{body}first = twin\ndef twin(ms):{body}{}",
        String::from_iter(calls)
    );
    place.scratch.write(&format!("{folder}/app.py"), app);
    place
        .start(User::Root, &format!("-- {DEBIANS} {folder}/app.py"))
        .succeed()
}

#[test]
#[ignore = "needs root and Python; run tests/run"]
fn namesakes_are_apart_in_every_output_and_paired_by_diff() {
    isolated(|| {
        let place = Place::new();
        let before = record_project(&place, "old", 0, [50, 150, 50, 50, 50]);
        let labels = [
            "run [shop/util.py]",
            "run [mail/util.py]",
            "twin [app.py:3]",
            "twin [app.py:7]",
        ];
        let stacks = Stacks::of(&before, "language");
        let weight = |label: &str| stacks.weight(|it| it == format!(";<module>;{label};"));
        assert!(labels.iter().all(|it| weight(it) > 20), "{stacks:#?}");
        assert!(
            weight(labels[1]) > 2 * weight(labels[0])
                && weight("run [news.py]") > 20
                && weight("run [sport.py]") > 20,
            "{stacks:#?}"
        );
        let path = before.path.display();
        for command in [
            format!("unspool report {path}"),
            format!("unspool export {path} -o x.svg; cat x.svg"),
            format!("unspool export {path} -o x.pb.gz; zcat x.pb.gz"),
            format!("unspool export {path} -f firefox -o x.json; zcat -f x.json"),
        ] {
            let text = place.script(&command);
            assert!(
                labels.iter().all(|it| text.contains(it)),
                "{command}: {text}"
            );
        }
        let source = place.script(&format!("unspool annotate {path} 'run [mail/util.py]'"));
        assert!(
            source.contains("old/mail/util.py") && !source.contains("shop/"),
            "{source}"
        );

        // It is moved and edited, and one `run` is not called, so that the other has no label.
        let after = record_project(&place, "new", 4, [0, 150, 50, 50, 150]);
        let diff = place.script(&format!(
            "unspool diff --json -n 999 {path} {} 2>/dev/null",
            after.path.display()
        ));
        let diff: Value = serde_json::from_str(&diff).unwrap();
        let rows = diff["functions"].as_array().unwrap();
        for (name, expected) in [
            ("run [shop/util.py]", [50.0, 0.0]),
            ("run [mail/util.py]", [150.0, 150.0]),
            ("run", [50.0, 50.0]),
            ("twin [app.py:7]", [50.0, 50.0]),
            ("twin [app.py:11]", [50.0, 150.0]),
        ] {
            let row = rows.iter().find(|it| it["name"] == name).expect(name);
            for (side, time) in ["before", "after"].into_iter().zip(expected) {
                let found = row["total"][side].as_f64().unwrap() / 1e6;
                assert!((found - time).abs() <= 0.4 * time, "{row}");
            }
        }
    });
}

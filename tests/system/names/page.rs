//! The page in Chromium and in Firefox, and its server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};
use unspool_tests::{Scratch, is_full_run, isolated, isolated_in_full_run, repository, wait_until};

use super::{record, shell, shell_command};

const HOSTILE: &str = "</script><img src=x onerror=throw(1)>";

fn recorded(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile_with("gcc", "names/phases.c", "phases", &["-g", "-DNAP=1200"]);
    shell(
        &scratch,
        &format!(
            "objcopy --redefine-sym 'second={HOSTILE}' phases; unspool record -q --wall {flags} -- ./phases >nap"
        ),
    );
    scratch
}

#[track_caller]
fn assert_usable(scratch: &Scratch, address: &str) {
    let script = repository("tests/fixtures/page/use.js");
    let seen: Value = serde_json::from_str(&shell(
        scratch,
        &format!("HOME=$PWD node {} {address}", script.display()),
    ))
    .unwrap();
    let share = |list: &str, name: &str| seen[list][name].as_f64().unwrap_or(0.0);
    assert_eq!(
        [&seen["errors"], &seen["scripts"], &seen["requests"]],
        [&json!([]), &json!(2), &json!([address])]
    );
    // By the source: 300 ms, 1,200 ms asleep, and 100 ms. A busy machine adds time to the two that
    // run, so the program says what share its nap had.
    let nap: f64 = shell(scratch, "cat nap").trim().parse().unwrap();
    assert!(
        (share("functions", "nap") - nap).abs() < 5.0 && share("functions", HOSTILE) > 4.0,
        "{seen}"
    );
    assert!(
        share("functions", "first") > 15.0 && seen["matched"] == seen["functions"]["first"],
        "{seen}"
    );
    assert!(
        share("awake", "nap") < 10.0 && share("awake", "first") > 50.0,
        "{seen}"
    );
    assert!(
        share("tree", "main") > 90.0
            && share("inverted", "stir") > nap / 5.0
            && share("inverted", "main") < 1.0,
        "{seen}"
    );
    assert!(
        share("callers", "main") > 15.0 && share("callees", "run_for") > 15.0,
        "{seen}"
    );
    assert_eq!(seen["clicked"], json!(["first"]));
    let zoomed = seen["zoomed"].as_array().unwrap();
    assert!(
        zoomed.contains(&json!("stir")) && !zoomed.contains(&json!("nap")),
        "{seen}"
    );
    assert!(
        seen["hottestLine"][0]
            .as_str()
            .unwrap()
            .ends_with("stir();"),
        "{seen}"
    );
    assert!(
        share("dragged", "first") > 90.0 && share("dragged", "nap") == 0.0,
        "{seen}"
    );
    assert!(
        seen["colours"][0] != seen["colours"][1] && seen["themes"][0] != seen["themes"][1],
        "{seen}"
    );
    assert_eq!(
        [&seen["reopened"], &seen["reopenedTheme"]],
        [&seen["dragged"], &seen["themes"][1]]
    );
}

#[test]
#[ignore = "needs root and Chromium; run tests/run"]
fn a_recorded_page_works_without_the_program_or_the_capture() {
    isolated(|| {
        let scratch = recorded("-o profile.html");
        shell(&scratch, "rm phases");
        assert_usable(
            &scratch,
            &format!("file://{}", scratch.join("profile.html").display()),
        );
    });
}

/// Makes the pages that `jobs.js` uses, and has it do every job.
fn assert_every_job_is_done(browser: &str) {
    let scratch = Scratch::new();
    scratch.compile_with("gcc", "holders/crowd.c", "crowd", &["-g", "-pthread"]);
    scratch.compile_with("gcc", "preload/heap.c", "heap", &["-g", "-pthread"]);
    let script = format!(
        r#"awk '{{ for (n = /A hundred times/ ? 100 : 1; n--; ) print }}' {0}/shop.cc >shop.cc
        g++ -O1 -g -c shop.cc; gcc shop.o -o shop
        record() {{ unspool record -q -F 4000 -o "$@" >/dev/null; }}
        record old.syscap ./shop; record new.syscap ./shop 1000; unspool export old.syscap -o cpu.html
        unspool diff old.syscap new.syscap -o diff.html >/dev/null
        record wall.html --wall ./crowd mutex 2 400; record memory.html --memory=all ./heap known
        HOME=$PWD PAGE_BROWSER={browser} node {0}/jobs.js file://$PWD"#,
        repository("tests/fixtures/page").display()
    );
    let seen: Value = serde_json::from_str(&shell(&scratch, &script)).unwrap();
    assert_eq!(
        [&seen["failed"], &seen["errors"]],
        [&json!([]); 2],
        "{seen:#}"
    );
    assert_eq!(seen["passed"].as_array().unwrap().len(), 16);
}

#[test]
#[ignore = "needs root and Chromium; run tests/run"]
fn every_job_in_chromium() {
    isolated(|| assert_every_job_is_done("chromium"));
}

#[test]
#[ignore = "needs root and Firefox; run tests/run"]
fn every_job_in_firefox() {
    isolated(|| assert_every_job_is_done("firefox"));
}

#[test]
#[ignore = "needs root and Chromium; run tests/run"]
fn view_starts_a_browser_that_shows_a_comparison() {
    isolated(|| {
        let scratch = recorded("");
        // This is how xdg-open would start it, but for the window.
        let browser = "#!/bin/sh\nexec chromium --headless --no-sandbox --disable-gpu --user-data-dir=profile --virtual-time-budget=60000 --dump-dom \"$1\" >shown 2>&1";
        scratch.write("xdg-open", browser);
        let script = "chmod +x xdg-open; HOME=$PWD PATH=$PWD:$PATH DISPLAY=:9 exec env -u BROWSER -u SSH_CONNECTION -u SUDO_UID unspool view unspool.syscap unspool.syscap";
        let mut server = shell_command(&scratch, script).spawn().unwrap();
        let shown = || std::fs::read_to_string(scratch.join("shown")).unwrap_or_default();
        wait_until("the browser", || shown().contains("</html>"));
        assert!(
            shown().contains(r#"<h1 id="title">phases → phases</h1>"#),
            "{:.9000}",
            shown()
        );
        server.kill().unwrap();
        server.wait().unwrap();
    });
}

/// The first line of the answer.
fn status_of(address: &str) -> String {
    let (host, path) = address
        .strip_prefix("http://")
        .unwrap()
        .split_once('/')
        .unwrap();
    let (mut stream, mut answer) = (TcpStream::connect(host).unwrap(), String::new());
    write!(stream, "GET /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer[9..12].into()
}

#[test]
#[ignore = "needs root and Chromium; run tests/run"]
fn the_server_gives_only_the_page_and_only_for_its_token() {
    isolated(|| {
        let scratch = recorded("");
        let script = r#"printf '#!/bin/sh\necho $1 >opening; mv opening opened' >browser; chmod +x browser; BROWSER=./browser exec unspool view"#;
        let mut server = shell_command(&scratch, script)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let address = BufReader::new(server.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let (origin, token) = address.rsplit_once('/').unwrap();
        assert!(
            origin.starts_with("http://127.0.0.1:") && token.len() == 32,
            "{address}"
        );
        let mut spare = TcpStream::connect(&origin["http://".len()..]).unwrap();
        for path in [
            "",
            &token[1..],
            "etc/passwd",
            &format!("{token}/../unspool.syscap"),
        ] {
            assert_eq!(status_of(&format!("{origin}/{path}")), "404", "{path}");
        }
        wait_until("the browser", || scratch.join("opened").exists());
        let opened = shell(&scratch, "cat opened");
        assert_eq!(
            [status_of(opened.trim()), status_of(opened.trim())],
            ["303", "404"]
        );
        assert_usable(&scratch, &address);
        assert_eq!(spare.read(&mut [0]).unwrap(), 0, "an answer to no request");
        server.kill().unwrap();
        server.wait().unwrap();
    });
}

#[test]
#[ignore = "needs root and Chromium; run tests/run"]
fn the_page_tells_of_stacks_that_are_cut_off() {
    isolated(|| {
        let scratch = Scratch::new();
        scratch.compile_with("gcc", "names/phases.c", "phases", &["-DROOM=4096"]);
        shell(
            &scratch,
            "unspool record -q --stacks copy --stack-size 512 -o profile.html -- ./phases",
        );
        let script = format!(
            "require('{}')(async (page, open) => (await open(), {{ text: await page.$eval('body', (it) => it.innerText) }}))",
            repository("tests/fixtures/page/browser.js").display()
        );
        std::fs::write(scratch.join("read.js"), script).unwrap();
        let seen = shell(&scratch, "HOME=$PWD node read.js file://$PWD/profile.html");
        assert!(
            seen.contains("% cut off: stack deeper than the copy"),
            "{seen}"
        );
    });
}

#[test]
fn a_page_holds_source_unless_it_is_told_not_to() {
    isolated_in_full_run(|| {
        let scratch = Scratch::new();
        scratch.compile_with("gcc", "names/phases.c", "phases", &["-g"]);
        for (flag, lines) in [("", "1\n"), ("--no-source", "0\n")] {
            let data =
                r#"grep -o 'octet-stream">[^<]*' page.html | cut -d'>' -f2 | base64 -d | gunzip"#;
            let page = if is_full_run() {
                format!("unspool record -q {flag} -o page.html -- ./phases")
            } else {
                record(&scratch, "./phases");
                format!("unspool export {flag} -o page.html")
            };
            let script = format!("{page}; {data} | grep -a 'The call in first' | wc -l");
            assert_eq!(shell(&scratch, &script), lines);
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_flame_graph_states_its_range_and_that_it_is_an_estimate() {
    isolated(|| {
        let scratch = Scratch::new();
        let script =
            "unspool record -q --memory -- sh -c 'sleep 0.2; ls -l /usr/include' >/dev/null
            unspool export --from 0.1s -f svg -o - | grep 'id=\"summary\"\\|class=\"note\"'";
        let heading = shell(&scratch, script);
        assert!(heading.contains(" allocations from 0.1 s to "), "{heading}");
        assert!(heading.contains("estimated from samples"), "{heading}");
    });
}

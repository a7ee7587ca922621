//! Sysprof's own programs, unmodified, on our daemon.

use unspool_tests::client::Form;

use super::*;

fn record_with(rig: &Rig, cli: Command, flags: &[&str], job: &[&str]) -> PathBuf {
    let (mut cli, capture) = (User::Allowed.runs(cli), rig.scratch.join("sysprof.syscap"));
    cli.env("HOME", rig.scratch.path())
        .arg("--force")
        .args(flags);
    run(cli.arg(&capture).arg("--").arg(rig.known_chain()).args(job));
    capture
}

fn record_with_48(rig: &Rig, flags: &[&str], job: &[&str]) -> PathBuf {
    let flags = [flags, &["--no-debuginfod"]].concat();
    record_with(rig, debian13("/usr/bin/sysprof-cli"), &flags, job)
}

/// The paths of `sysprof-cat`'s call graph, each with its total of samples.
fn call_graph(capture: &Path) -> Vec<(Vec<String>, u64)> {
    let mut cat = debian13("/usr/bin/sysprof-cat");
    let text = run(cat.args(["--no-marks", "--no-counters"]).arg(capture));
    let (mut path, mut graph) = (Vec::new(), Vec::new());
    for line in text
        .lines()
        .skip_while(|line| !line.contains("callgraph {"))
    {
        if let Some((indent, name)) = line.split_once("symbol: \"") {
            path.truncate(indent.len() / 2 - 3);
            path.push(name.trim_end_matches("\",").to_owned());
        } else if let Some(total) = line.trim().strip_prefix("total: ") {
            graph.push((path.clone(), total.trim_end_matches(',').parse().unwrap()));
        }
    }
    graph
}

/// The samples that Sysprof's viewer files under `known_chain`'s name and ending in these frames.
fn samples_shown(capture: &Path, frames: &[&str]) -> u64 {
    let graph = call_graph(capture).into_iter();
    let own =
        graph.filter(|(path, _)| path.get(1).is_some_and(|name| name.contains("known_chain")));
    let innermost = |path: &[String]| path.iter().rev().take(frames.len()).eq(frames.iter().rev());
    own.filter(|(path, _)| innermost(path))
        .map(|(_, total)| total)
        .sum()
}

const CHAIN: [&str; 5] = ["main", "outer", "middle", "inner", "spin"];

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn sysprof_cat_names_the_functions_of_our_captures() {
    isolated(|| {
        let rig = Rig::start();
        let (client, mut job) = (
            Client::connect(User::Allowed),
            rig.job(User::Allowed, &["300"]),
        );
        let unwound = client.unwind_everything(Form::Socket, 1000, 16_384);
        let streams =
            [unwound, client.record(&everything())].map(|stream| stream.unwrap().reading());
        run(&mut job);
        for capture in streams.map(|stream| stream.finish()) {
            let shown = samples_shown(&rig.scratch.write("ours.syscap", capture), &CHAIN);
            assert!(shown > 200, "{shown} samples");
        }
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn sysprof_48_keeps_the_samples_of_a_forked_child() {
    isolated(|| {
        let rig = Rig::start();
        let capture = record_with_48(&rig, &["--stack-size=16384"], &["1000", "fork"]);
        assert_known_chain(&capture, "spin");
        // A second of CPU time is 970 samples of the clock.
        let shown = samples_shown(&capture, &CHAIN);
        assert!(shown >= 920, "{shown} samples");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn sysprof_48_records_without_stack_copies_and_with_the_scheduler() {
    isolated(|| {
        let rig = Rig::start();
        run(Command::new("mount").args(["-t", "tracefs", "tracefs", "/sys/kernel/tracing"]));
        let path = record_with_48(&rig, &["--scheduler"], &["500"]);
        assert!(samples_shown(&path, &["spin"]) > 100);
        let capture = Capture::open(path).unwrap();
        let is_switch = |body| matches!(body, Body::Mark(mark) if mark.group == b"Scheduler");
        assert!(capture.frames().any(|frame| is_switch(frame.body)));
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_machines_own_sysprof_records() {
    isolated(|| {
        let rig = Rig::start();
        let before = fs::read_to_string(PARANOID).unwrap();
        let capture = record_with(&rig, Command::new("sysprof-cli"), &[], &["500"]);
        assert!(samples_shown(&capture, &["spin"]) > 100);
        wait_until("the old level", || {
            fs::read_to_string(PARANOID).unwrap() == before
        });
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn sysprof_48_is_not_in_lockstep_with_a_loop_that_follows_the_clock() {
    isolated(|| {
        let rig = Rig::start();
        let shares = rig.scratch.compile("shares.c", &["-pthread"]);
        let capture = rig.scratch.join("lockstep.syscap");
        let mut cli = User::Allowed.runs(debian13("/usr/bin/sysprof-cli"));
        cli.env("HOME", rig.scratch.path());
        cli.args(["--no-debuginfod", "--stack-size=16384"])
            .arg(&capture);
        run(cli
            .arg("--")
            .arg(shares)
            .args(["lockstep", "1000000", "1500"]));
        let folded = folded(&capture);
        let [early, late] = [";main;early", ";main;late"].map(|frames| {
            let lines = folded.lines().filter(|line| line.contains(frames));
            let counts = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
            counts.sum::<f64>()
        });
        let by_chance = (0.3 * 0.7 / (early + late)).sqrt();
        assert!(
            (early / (early + late) - 0.3).abs() < 4.0 * by_chance,
            "{early} and {late}"
        );
        let report = run(Command::new(program("unspool")).arg("report").arg(&capture));
        assert!(report.contains("of CPU time"), "{report}");
    });
}

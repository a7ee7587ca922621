//! The time that a profiler takes from a program, as the gaps that this sees.

use crate::{Bench, GOS, jdk, node};

const ROUNDS: usize = 5;

/// The ways take turns, and the first is without a profiler.
pub fn rows(bench: &Bench, name: &str, program: &str, peers: &[(&str, String)]) {
    let ours = [
        ("alone", program.into()),
        ("unspool", format!("RECORD -F 1000 -- {program}")),
        // What the kernel's timer takes for any profiler that samples this often.
        (
            "perf with no stacks",
            format!("perf record -q -F 1000 -o peer -- {program}"),
        ),
    ];
    let mut ways = Vec::from_iter(ours.iter().chain(peers).map(|it| (it, Vec::<f64>::new())));
    for _ in 0..ROUNDS {
        for ((_, command), taken) in &mut ways {
            let printed = String::from_utf8(bench.shell(command).output().unwrap().stdout).unwrap();
            taken.push(
                printed
                    .lines()
                    .find_map(|it| it.parse().ok())
                    .expect(command),
            );
        }
    }
    ways.iter_mut().for_each(|it| it.1.sort_by(f64::total_cmp));
    let more = |((way, _), taken): &(&(&str, String), Vec<f64>)| {
        format!("{way} {:.1}", taken[ROUNDS / 2] - ways[0].1[ROUNDS / 2])
    };
    println!(
        "  {name:14}{}",
        Vec::from_iter(ways[1..].iter().map(more)).join("; ")
    );
}

pub fn print(bench: &Bench) {
    println!(
        "\nAt 1 kHz, 40 frames deep: % of the program's time that is taken, beyond what is when it is alone"
    );
    for it in ["3.10", "3.13"] {
        let program = format!("CACHE/python{it}/bin/python gaps/gaps.py");
        let spy = |flags| {
            format!("CACHE/pypi/bin/py-spy record -r 1000 {flags} -f raw -o peer -- {program}")
        };
        let peers = [
            (
                "without BPF",
                format!("RECORD --stacks copy -F 1000 -- {program}"),
            ),
            ("py-spy", spy("")),
            ("py-spy --nonblocking", spy("--nonblocking")),
        ];
        rows(bench, &format!("Python {it}"), &program, &peers);
    }
    for it in ["8", "25"] {
        let agent = "-agentpath:$PWD/async-profiler/linux-x64/libasyncProfiler.so=start,interval=1ms,collapsed,file=peer";
        let java = |flags| format!("{} {flags} Gaps", jdk(it, "java"));
        rows(
            bench,
            &format!("JDK {it}"),
            &java(""),
            &[("async-profiler", java(agent))],
        );
    }
    for it in ["20", "26"] {
        let node = |flags| format!("{} {flags} gaps/gaps.js", node(it));
        rows(
            bench,
            &format!("node {it}"),
            &node(""),
            &[("--cpu-prof", node("--cpu-prof"))],
        );
    }
    rows(
        bench,
        &bench.build_go(GOS[1], "gaps/gaps.go"),
        "./program",
        &[("pprof", "./program profile".into())],
    );
}

//! Each function's own share of the time, beside the profiler that its runtime's users have.

use std::collections::HashMap;
use std::fs;

use serde_json::Value;

use crate::real::{TYPESCRIPT, javac, load};
use crate::{Bench, GOS, NODES, node, python};

/// By the plain names of functions.
type Samples = HashMap<String, f64>;

/// Each stack counts for its innermost frame that has a plain name.
fn by_leaf(
    stacks: impl IntoIterator<Item = (String, f64)>,
    plain: impl Fn(&str) -> Option<String>,
) -> Samples {
    let mut sums = Samples::new();
    for (stack, count) in stacks {
        if let Some(name) = stack.trim_end_matches(';').rsplit(';').find_map(&plain) {
            *sums.entry(name).or_default() += count;
        }
    }
    sums
}

fn ours(bench: &Bench, frames: &str, plain: impl Fn(&str) -> String) -> Samples {
    let stacks = bench
        .stacks(frames)
        .into_iter()
        .map(|(stack, count)| (stack.split_once(';').unwrap().1.into(), count));
    by_leaf(stacks, |it| {
        (!it.is_empty() && !it.starts_with('[')).then(|| plain(it.split(" [").next().unwrap()))
    })
}

fn folded(bench: &Bench) -> Vec<(String, f64)> {
    let text = fs::read_to_string(bench.0.join("peer")).unwrap();
    let rows = text.lines().filter_map(|it| it.rsplit_once(' '));
    rows.map(|(stack, count)| (stack.into(), count.parse().unwrap()))
        .collect()
}

fn row(name: &str, ours: &Samples, theirs: &Samples) {
    let [our_sum, their_sum] = [ours, theirs].map(|it| it.values().sum::<f64>());
    let share = |all: &Samples, sum, name: &str| 100.0 * all.get(name).unwrap_or(&0.0) / sum;
    let difference = |name: &str| share(ours, our_sum, name) - share(theirs, their_sum, name);
    let mut names = Vec::from_iter(
        ours.keys()
            .chain(theirs.keys().filter(|&it| !ours.contains_key(it))),
    );
    names.sort_by(|a, b| difference(b).abs().total_cmp(&difference(a).abs()));
    let moved: f64 = names.iter().map(|&it| difference(it).abs() / 2.0).sum();
    let worst = Vec::from_iter(
        names
            .iter()
            .take(2)
            .map(|&it| format!("{:+.1} {it}", difference(it))),
    );
    println!(
        "    {name:28}{moved:>5.0}   {}; {our_sum} and {their_sum} samples",
        worst.join(", ")
    );
}

fn of_python(bench: &Bench) {
    println!("  Django, against py-spy, which stops the program");
    let plain = |it: &str| it.rsplit('.').next().unwrap().to_owned();
    for it in ["3.10", "3.13"] {
        let program = bench.start(&format!("{} servers/server.py loop", python(it)));
        // It has to import Django.
        std::thread::sleep(std::time::Duration::from_secs(4));
        bench.attempt(&format!(
            "CACHE/pypi/bin/py-spy record -r 200 -d 15 -f raw -o peer -p {}",
            program.pid()
        ));
        let theirs = by_leaf(folded(bench), |it| Some(plain(it.split_once(" (")?.0)));
        for (how, flags) in [("", ""), (" without BPF", "--stacks copy")] {
            bench.run(&format!("RECORD {flags} -d 4s -p {}", program.pid()));
            row(
                &format!("Python {it}{how}"),
                &ours(bench, "language", plain),
                &theirs,
            );
        }
    }
}

fn of_java(bench: &Bench) {
    println!("  javac, against async-profiler");
    let agent = "-J-agentpath:$PWD/async-profiler/linux-x64/libasyncProfiler.so=start,interval=1ms,cstack=no,collapsed,file=peer";
    for it in ["8", "25"] {
        // Java's stack traces leave out the classes that the JVM makes, and so do we.
        let is_method = |it: &str| {
            it.contains('/')
                && it.contains('.')
                && !["$Lambda", "$Holder", "LambdaForm$"]
                    .iter()
                    .any(|made| it.contains(made))
                && !it.contains(".so")
        };
        let [again, theirs] = [(); 2].map(|()| {
            bench.attempt(&javac(it, agent));
            by_leaf(folded(bench), |it| {
                is_method(it).then(|| it.replace('/', "."))
            })
        });
        row(&format!("JDK {it}, the peer itself"), &again, &theirs);
        for flags in ["", " --runtime-flags"] {
            bench.attempt(&format!("RECORD{flags} -- {}", javac(it, "")));
            row(
                &format!("JDK {it}{flags}"),
                &ours(bench, "language", str::to_owned),
                &theirs,
            );
        }
    }
}

fn of_node(bench: &Bench) {
    println!("  the TypeScript compiler, against --cpu-prof in the same run");
    let plain = |it: &str| {
        it.rsplit('.')
            .next()
            .filter(|it| !it.is_empty() && !it.starts_with('('))
            .unwrap_or("(anonymous)")
            .to_owned()
    };
    for it in NODES {
        bench.attempt(&format!(
            "RECORD -- {} --cpu-prof --cpu-prof-name=peer {TYPESCRIPT}",
            node(it)
        ));
        let profile: Value =
            serde_json::from_slice(&fs::read(bench.0.join("peer")).unwrap()).unwrap();
        // A parent comes before its children.
        let (mut theirs, mut inherited) = (Samples::new(), HashMap::<u64, String>::new());
        for node in profile["nodes"].as_array().unwrap() {
            let own = (node["callFrame"]["url"] != "")
                .then(|| plain(node["callFrame"]["functionName"].as_str().unwrap()));
            let Some(name) = own.or(inherited.remove(&node["id"].as_u64().unwrap())) else {
                continue;
            };
            inherited.extend(
                node["children"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|it| (it.as_u64().unwrap(), name.clone())),
            );
            *theirs.entry(name).or_default() += node["hitCount"].as_f64().unwrap();
        }
        // It charges the collector to no function, and writes its file inside `exit`.
        let collects = bench
            .stacks("all --no-inlines")
            .into_iter()
            .filter(|it| !it.0.contains("Heap::CollectGarbage") && !it.0.contains(";exit"));
        let names = ours(bench, "language", str::to_owned);
        let of_program = |it: &str| {
            Some(it.split(" [").next()?)
                .filter(|&it| names.contains_key(it))
                .map(plain)
        };
        row(
            &format!("node {it}"),
            &by_leaf(collects, of_program),
            &theirs,
        );
    }
}

fn of_go(bench: &Bench) {
    println!("  net/http, against Go's pprof in the same run");
    for go in GOS {
        let version = bench.build_go(go, "servers/server.go");
        let mut recording = bench.start("RECORD -- ./program 10s");
        let _load = load(bench);
        recording.wait();
        let table = bench
            .run("/usr/bin/go tool pprof -top -nodefraction=0 -sample_index=samples peer.pb.gz");
        let of_row = |line: &str| {
            let words = Vec::from_iter(line.split_whitespace());
            Some((words.get(5)?.to_string(), words[0].parse().ok()?))
        };
        // It sees neither the kernel's frames nor the vDSO's.
        let mut ours = ours(bench, "mixed", str::to_owned);
        ours.retain(|name, _| !name.starts_with("__vdso"));
        row(&version, &ours, &table.lines().filter_map(of_row).collect());
    }
}

pub fn print(bench: &Bench) {
    println!(
        "\nShares: % of the time that is charged to another function than the peer's; the largest differences, in points"
    );
    for part in [of_python, of_java, of_node, of_go] {
        part(bench);
    }
}

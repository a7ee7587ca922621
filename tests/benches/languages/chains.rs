//! The true chains are those in the sources of `tests/fixtures`.

use std::thread::sleep;
use std::time::Duration;

use crate::{Bench, GOS, JDKS, NODES, PYTHONS, jdk, node, python};

const PYTHON: &str = "<module>;plain;Outer.__init__;Outer.größe;Outer.größe.<locals>.inner;spin";
const JAVA: &str = "Chain.main;Chain.plain;Chain.outer;Chain$Inner.run;Chain.spin";
const GO: &str = "runtime.main;main.main;main.outer;main.inner;main.spin";

/// `command` takes a number of seconds in place of `TIME`.
pub fn row(bench: &Bench, name: &str, flags: &str, command: &str, chain: &str) {
    let frames = if chain == GO { "mixed" } else { "language" };
    let (outer, leaf) = (
        chain.split(';').nth(1).unwrap(),
        chain.rsplit(';').next().unwrap(),
    );
    let is_hot = |it: &str| {
        [outer, leaf]
            .iter()
            .any(|name| it.contains(&format!(";{name};")))
    };
    let is_exact = |it: &str| {
        it.contains(&format!(";{chain};")) && !it.contains(";[cut") && !it.contains(";[unknown")
    };
    bench.run(&format!(
        "RECORD {flags} -- {}",
        command.replace("TIME", "2")
    ));
    let started = bench.share(frames, is_hot, is_exact);
    let process = bench.start(&command.replace("TIME", "100"));
    sleep(Duration::from_millis(700));
    bench.run(&format!("RECORD {flags} -d 2s -p {}", process.pid()));
    drop(process);
    let attached = bench.share(frames, |it| is_hot(it) || it.contains(";["), is_exact);
    println!("  {name:28}{started}{attached}");
}

pub fn print(bench: &Bench) {
    println!(
        "\nKnown chains, 2 s: % of the samples in the fixture's loop that have the exact chain, started and attached"
    );
    row(
        bench,
        "Debian's Python",
        "",
        "/usr/bin/python3 chain.py plain TIME",
        PYTHON,
    );
    for (how, flags) in [("", ""), (" without BPF", "--stacks copy")] {
        for it in PYTHONS {
            row(
                bench,
                &format!("Python {it}{how}"),
                flags,
                &format!("{} chain.py plain TIME", python(it)),
                PYTHON,
            );
        }
    }
    for it in JDKS {
        row(
            bench,
            &format!("JDK {it}"),
            "",
            &format!("{} Chain plain TIME", jdk(it, "java")),
            JAVA,
        );
    }
    for it in NODES {
        row(
            bench,
            &format!("node {it}"),
            "",
            &format!("{} chain.js plain TIME", node(it)),
            "(top level);plain;inner;spin",
        );
    }
    for go in GOS {
        row(
            bench,
            &bench.build_go(go, "chain.go"),
            "",
            "./program TIME",
            GO,
        );
    }
}

//! Programs that others wrote.

use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use unspool_tests::{Running, wait_until};

use crate::{Bench, GOS, JDKS, NODES, PYTHONS, jdk, node, python};

pub const TYPESCRIPT: &str = "CACHE/node/node_modules/typescript/lib/tsc.js --noEmit --allowJs --checkJs \
                              CACHE/node/node_modules/typescript/lib/_tsserver.js";

pub fn javac(version: &str, flags: &str) -> String {
    let sources = "$(find jdk/javax/swing/text jdk/javax/swing/plaf/basic -name '*.java')";
    format!(
        "{} {flags} -nowarn -source 8 -target 8 -d jdk -bootclasspath CACHE/jdk8/jre/lib/rt.jar -XDignore.symbol.file {sources}",
        jdk(version, "javac")
    )
}

/// Waits for a server, and loads it until that is dropped.
pub fn load(bench: &Bench) -> Running {
    wait_until("the server", || {
        TcpStream::connect("127.0.0.1:8080").is_ok()
    });
    bench.start("wrk -t1 -c4 -d100s http://127.0.0.1:8080/")
}

fn whole(bench: &Bench) -> String {
    bench.share(
        "mixed --no-inlines",
        |_| true,
        |it| !it.contains(";[cut off") && !it.contains(";[unknown "),
    )
}

pub fn attached(bench: &Bench, flags: &str, server: &str) -> String {
    wait_until("the last server to go", || {
        TcpStream::connect("127.0.0.1:8080").is_err()
    });
    let server = bench.start(server);
    let _load = load(bench);
    sleep(Duration::from_secs(2));
    bench.run(&format!("RECORD {flags} -d 3s -p {}", server.pid()));
    whole(bench)
}

pub fn started(bench: &Bench, command: &str) -> String {
    bench.attempt(&format!("RECORD -- {command}"));
    whole(bench)
}

pub fn print(bench: &Bench) {
    println!(
        "\nReal programs: % of all samples that are whole, and have no mark of unknown frames"
    );
    println!(
        "  {:20}{}",
        "NumPy",
        started(bench, "CACHE/pypi/bin/python matrices.py")
    );
    println!("  Django, attached under load; the same without BPF");
    for it in PYTHONS {
        let [with, without] = ["", "--stacks copy"].map(|flags| {
            attached(
                bench,
                flags,
                &format!("{} servers/server.py serve", python(it)),
            )
        });
        println!("    Python {it:11}{with}{without}");
    }
    println!("  Netty, attached under load; javac");
    for it in JDKS {
        let netty = attached(
            bench,
            "",
            &format!("{} -cp '.:CACHE/jars/*' Server", jdk(it, "java")),
        );
        println!("    JDK {it:14}{netty}{}", started(bench, &javac(it, "")));
    }
    println!("  Express, attached under load; the TypeScript compiler");
    for it in NODES {
        let express = attached(bench, "", &format!("{} servers/server.js", node(it)));
        println!(
            "    node {it:13}{express}{}",
            started(bench, &format!("{} {TYPESCRIPT}", node(it)))
        );
    }
    println!("  net/http, attached under load");
    for go in GOS {
        println!(
            "    {:18}{}",
            bench.build_go(go, "servers/server.go"),
            attached(bench, "", "./program")
        );
    }
}

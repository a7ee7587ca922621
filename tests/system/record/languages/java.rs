use super::*;

const PLAIN: &str = "Chain.main;Chain.plain;Chain.outer;Chain$Inner.run;Chain.spin";
pub(super) const DEBIANS: &str = "/usr/lib/jvm/java-17-openjdk-amd64/bin/java";

pub(super) fn place() -> Place {
    let place = place_with("Chain.java");
    let mut javac = Command::new(Path::new(DEBIANS).with_file_name("javac"));
    run(javac.args(["--release", "8"]).arg(place.join("Chain.java")));
    place
}

/// The launcher's functions that call `main`, in JDK 17 and 21.
const LAUNCHER: &str = "ThreadJavaMain;JavaMain";

fn assert_every_case(java: &str, launcher: &str) {
    let place = place();
    let record = |words: &str| {
        place
            .start(
                User::Root,
                &format!("--runtime-flags {}", words.replace("JAVA", java)),
            )
            .succeed()
    };
    for tier in ["", "-Xint", "-XX:TieredStopAtLevel=1", "-XX:-Inline"] {
        let plain = record(&format!("-- JAVA {tier} Chain plain 0.4"));
        Stacks::of(&plain, "language").assert_chain(PLAIN, 100);
        Stacks::of(&plain, "mixed").assert_mostly("Chain.spin", 100, |it| {
            it.contains(&format!(";start_thread;{launcher};{PLAIN};"))
        });
        assert_lines(
            &place,
            &plain,
            "Chain.java",
            &["Chain.plain", "Chain.outer", "Chain.spin"],
        );

        let mut calls = vec![
            ("Chain.main", "Chain.calls"),
            ("Chain.calls", "Chain.round"),
        ];
        for area in ["Chain$A.area", "Chain$B.area", "Chain$C.area"] {
            calls.extend([("Chain.round", area), (area, "Chain.leaf")]);
        }
        Stacks::of(
            &record(&format!("-- JAVA {tier} Chain calls 0.8")),
            "language",
        )
        .assert_only_calls(&calls);
    }
    let deep = format!(
        "Chain.main;Chain.deep;{}Chain.spin",
        "Chain.descend;".repeat(2000)
    );
    // Of fewer than a hundred samples, 99% would be all.
    Stacks::of(&record("-F 100 -- JAVA Chain deep 3"), "language").assert_chain(&deep, 60);
    let thread = record(&format!("-- {CONTAINED} JAVA Chain thread 0.4"));
    Stacks::of(&thread, "language").assert_mostly("Chain.spin", 100, |it| {
        it.starts_with(";java.lang.Thread.run;") && it.contains(";Chain.lambda$main$0;Chain.plain;")
    });
    Stacks::of(&record("--wall -- JAVA Chain nap 1"), "language")
        .assert_chain("Chain.main;Chain.nap", 900_000);
}

#[test]
#[ignore = "needs root and a JDK; run tests/run"]
fn debians_jdk_17() {
    isolated(|| assert_every_case(DEBIANS, LAUNCHER));
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_jdk_21() {
    isolated(|| assert_every_case(&format!("{CACHE}/jdk21/bin/java"), LAUNCHER));
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_jdk_8() {
    isolated(|| assert_every_case(&format!("{CACHE}/jdk8/bin/java"), "JavaMain"));
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_jdk_25() {
    let launcher = format!("{LAUNCHER};invokeStaticMainWithArgs");
    isolated(|| assert_every_case(&format!("{CACHE}/jdk25/bin/java"), &launcher));
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_a_wait_for_a_lock_is_shown_at_its_line_of_java() {
    isolated(|| {
        let place = place_with("Locks.java");
        place.script(&format!("{CACHE}/jdk8/bin/javac Locks.java"));
        for version in [8, 25] {
            let recorded = place
                .start(
                    User::Root,
                    &format!("--wall -- {CACHE}/jdk{version}/bin/java Locks 0.5"),
                )
                .succeed();
            for (thread, place) in [
                ("Thread-0", "Locks.enter (Locks.java:10)"),
                ("Thread-1", "Locks.acquire (Locks.java:14)"),
            ] {
                let report = read(&recorded, "report", &format!("--thread {thread}"));
                let longest = report
                    .lines()
                    .skip_while(|it| !it.contains("where, in"))
                    .nth(1);
                assert!(longest.is_some_and(|it| it.contains(place)), "{report}");
            }
        }
    });
}

#[test]
#[ignore = "needs root, polkit and a JDK; run tests/run"]
fn a_running_jvm_is_read_by_a_confined_inspector_and_names_the_flag_for_the_rest() {
    isolated(|| {
        let (bus, place) = (Bus::start(), place());
        let alone = place
            .start(
                User::Denied,
                &format!("--runtime-flags -- {DEBIANS} Chain plain 0.4"),
            )
            .succeed();
        Stacks::of(&alone, "language").assert_chain(PLAIN, 100);

        let daemon = bus.start_daemon();
        let process = busy(
            &place,
            User::OwnOnly,
            &format!("{DEBIANS} -XX:-Inline Chain plain 200"),
        );
        let mut job = place.start(User::OwnOnly, &format!("--via daemon -p {}", process.pid()));
        job.await_samples(200);
        let field = unspool_tests::status_field;
        let is_inspector = |&pid: &i32| field(pid, "Name").as_deref() == Some("unspool-inspect");
        let inspector = wait_for("an inspector", || {
            children(daemon.pid()).into_iter().find(is_inspector)
        });
        assert!(!field(inspector, "Uid").unwrap().starts_with("0\t"));
        assert_eq!(field(inspector, "CapEff").unwrap(), "0000000000000000");
        assert_eq!(field(inspector, "Seccomp").unwrap(), "2");
        let has_memory = |pid: i32| {
            let mut all = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
            all.any(|it| fs::read_link(it.path()).is_ok_and(|it| it.ends_with("mem")))
        };
        assert!(has_memory(inspector) && !has_memory(unwinder_of(daemon.pid())));

        job.process.signal(nix::sys::signal::Signal::SIGINT);
        let recorded = job.succeed();
        Stacks::of(&recorded, "language").assert_chain(PLAIN, 100);
        recorded.assert_says("-XX:+DebugNonSafepoints");
        assert!(read(&recorded, "report", "").contains("or inlined into it"));
        wait_until("the inspector's end", || {
            !Path::new(&format!("/proc/{inspector}")).exists()
        });
    });
}

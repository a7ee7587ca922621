//! A JVM that frees methods, replaces them, and moves frames to the heap.

use super::java::DEBIANS;
use super::*;

const JDK_21: &str = "/var/cache/unspool-tests/jdk21/bin/java";
const JDK_25: &str = "/var/cache/unspool-tests/jdk25/bin/java";
const TIERS: [&str; 2] = ["-Xint", "-XX:-Inline"];
/// Has no notes from BPF.
const WITHOUT_BPF: User = User::Denied;

fn compiled(java: &str, fixture: &str) -> Place {
    let place = place_with(fixture);
    let javac = Path::new(java).with_file_name("javac");
    place.script(&format!(
        "LC_ALL=C.UTF-8 {} -J-XX:TieredStopAtLevel=1 {fixture}",
        javac.display()
    ));
    place
}

fn record(place: &Place, user: User, command: &str) -> Stacks {
    Stacks::of(
        &place.start(user, &format!("-- {command}")).succeed(),
        "language",
    )
}

/// Each frame that a sample has below `root` is one of the chain, in its order, or a mark.
#[track_caller]
fn assert_no_wrong_name(stacks: &Stacks, root: &str, chain: &[&str]) {
    for (stack, _) in &stacks.0 {
        let Some((_, below)) = stack.split_once(&format!(";{root};")) else {
            continue;
        };
        let mut left = chain.iter();
        for frame in below
            .split_terminator(';')
            .filter(|it| !it.starts_with('['))
        {
            assert!(left.any(|&it| it == frame), "{stack}");
        }
    }
}

#[test]
#[ignore = "needs root and both JDKs; run tests/run"]
fn a_class_that_was_unloaded_keeps_its_name_to_itself() {
    isolated(|| {
        let place = compiled(DEBIANS, "Changing.java");
        for (java, tier, user) in every_way() {
            let stacks = record(&place, user, &format!("{java} {tier} Changing unload 30"));
            for rest in 0..3 {
                let caller = format!("Changing.of{rest}");
                let own = (rest..30)
                    .step_by(3)
                    .map(|it| format!("Changing$Plugin{it:03}.run"));
                let own = Vec::from_iter(own);
                assert_no_wrong_name(
                    &stacks,
                    &caller,
                    &Vec::from_iter(own.iter().map(String::as_str)),
                );
                if user == User::Root {
                    for plugin in own {
                        let chain = format!(
                            "Changing.main;Changing.unload;Changing.once;{caller};{plugin}"
                        );
                        assert!(
                            stacks.weight(|it| it == format!(";{chain};")) > 0,
                            "{chain} in {stacks:#?}"
                        );
                    }
                }
            }
            if user == User::Root {
                assert_few_marks(&stacks, "Changing$Plugin");
            }
        }
    });
}

fn every_way() -> impl Iterator<Item = (&'static str, &'static str, User)> {
    let with_bpf = [DEBIANS, JDK_21]
        .into_iter()
        .flat_map(|java| TIERS.map(|it| (java, it, User::Root)));
    with_bpf.chain([
        (DEBIANS, TIERS[0], WITHOUT_BPF),
        (JDK_21, TIERS[1], WITHOUT_BPF),
    ])
}

/// Beside the samples in some methods, hardly any have Java frames that are not known.
#[track_caller]
fn assert_few_marks(stacks: &Stacks, hot: &str) {
    let marked = stacks.weight(|it| it.contains(";[unknown Java"));
    assert!(
        marked * 20 <= stacks.weight(|it| it.contains(hot)),
        "{stacks:#?}"
    );
}

#[test]
#[ignore = "needs root and both JDKs; run tests/run"]
fn a_retransformed_class_keeps_its_names_and_its_callers() {
    isolated(|| {
        let place = compiled(DEBIANS, "Changing.java");
        let manifest = "Premain-Class: Changing\nCan-Retransform-Classes: true\n";
        fs::write(place.join("manifest"), manifest).unwrap();
        place.script("jar cfm agent.jar manifest");
        for (java, tier, user) in every_way() {
            let command = format!("{java} {tier} -javaagent:agent.jar Changing retransform 24");
            let stacks = record(&place, user, &command);
            assert_no_wrong_name(&stacks, "Changing$Work.middle", &["Changing$Work.spin"]);
            if user == User::Root {
                let chain = "Changing.main;Changing.retransform;Changing$Work.round;Changing$Work.middle;Changing$Work.spin";
                stacks.assert_chain(chain, 30);
                assert_few_marks(&stacks, "Changing$Work.spin");
            }
        }
    });
}

#[test]
#[ignore = "needs root and JDK 21; run tests/run"]
fn a_virtual_thread_that_was_parked_keeps_its_callers() {
    isolated(|| {
        let place = compiled(JDK_21, "Virtual.java");
        let chain = format!(
            ";Virtual.task;{}Virtual.spin;",
            "Virtual.ping;Virtual.pong;".repeat(30)
        );
        for (java, flags) in [
            (JDK_21, "-Xint"),
            (JDK_21, "-XX:-Inline"),
            (JDK_21, "-XX:-Inline -XX:-UseCompressedOops"),
            (JDK_21, "-XX:-Inline -Xmx8g -XX:+UseG1GC"),
            (JDK_25, "-Xint"),
            (JDK_25, "-XX:-Inline"),
        ] {
            let stacks = record(&place, User::Root, &format!("{java} {flags} Virtual 200"));
            stacks.assert_mostly("Virtual.spin", 30, |it| {
                it.contains(";jdk.internal.vm.Continuation.run;")
                    && it.contains(&chain)
                    && !it.contains(";[unknown")
            });
        }
    });
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_a_parked_virtual_thread_is_a_waiter_of_its_own() {
    isolated(|| {
        let place = compiled(JDK_21, "Sleepers.java");
        for (java, flags, count) in [
            (JDK_21, "-XX:-UseCompressedOops", 3),
            (JDK_25, "-XX:+UseG1GC", 1000),
        ] {
            let process = started(
                &place,
                User::Root,
                &format!("{java} {flags} Sleepers 200 {count}"),
            );
            let recorded = place
                .start(User::Root, &format!("--wall -d 2s -p {}", process.pid()))
                .succeed();
            let tasks = Stacks::of(&recorded, "language --subject tasks");
            for (method, callees) in [
                (
                    "Sleepers.loose",
                    "Sleepers.park;Sleepers.park;Sleepers.park;java.util.concurrent.locks.LockSupport.park",
                ),
                (
                    "Sleepers.await",
                    "java.util.concurrent.CountDownLatch.await",
                ),
            ] {
                tasks.assert_mostly(method, count * 1_400_000, |it| {
                    it.starts_with(";[virtual thread];")
                        && it.contains(&format!(";{method};{callees}"))
                });
            }
            assert_lines_of(
                &place,
                (&recorded, "--subject tasks"),
                "Sleepers.java",
                &["Sleepers.loose", "Sleepers.await"],
            );
        }
    });
}

#[test]
#[ignore = "needs root and both JDKs; run tests/run"]
fn names_outside_ascii_are_kept() {
    isolated(|| {
        let place = compiled(DEBIANS, "Letters.java");
        for (java, tier, user) in every_way() {
            record(
                &place,
                user,
                &format!("env LC_ALL=C.UTF-8 {java} {tier} Letters"),
            )
            .assert_chain("Letters.main;Letters$Maß.計算;Letters$Maß.𝒳", 10);
        }
    });
}

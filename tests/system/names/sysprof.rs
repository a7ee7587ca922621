//! Sysprof reads our names, and we name its captures.

use std::process::Command;

use unspool_tests::{Bus, Scratch, debian13, isolated, run};

use super::{CHAIN, Folded, record, remove_bundled_names, shell};

#[test]
#[ignore = "needs root and Sysprof 48; run tests/run"]
fn sysprof_cat_names_a_capture_whose_program_is_gone() {
    isolated(|| {
        let scratch = Scratch::new();
        scratch.compile("known_chain.c", &[]);
        record(
            &scratch,
            "./known_chain 200; ./known_chain 200 syscall; rm known_chain",
        );
        let text = run(debian13("/usr/bin/sysprof-cat").arg(scratch.join("unspool.syscap")));
        for name in ["outer", "middle", "inner", "spin", "in_kernel", "vfs_read"] {
            assert!(
                text.contains(&format!("\"{name}\"")),
                "no {name} in\n{text}"
            );
        }
    });
}

#[test]
#[ignore = "needs root and Sysprof 48; run tests/run"]
fn sysprof_takes_no_wait_for_cpu_time() {
    isolated(|| {
        let scratch = Scratch::new();
        scratch.compile("waits.c", &["-pthread", "-Wno-unused-result"]);
        let report = shell(
            &scratch,
            "unspool record -q --wall -- ./waits shares 20000 1000 >/dev/null; unspool report --json --state running",
        );
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        let text = run(debian13("/usr/bin/sysprof-cat").arg(scratch.join("unspool.syscap")));
        let all = text.split("\"All Processes\"").nth(1).expect(&text);
        let total = all
            .split("total: ")
            .nth(1)
            .and_then(|it| it.split(',').next());
        assert_eq!(total, Some(&*report["samples"].to_string()), "{text}");
        assert!(text.contains("\"compute\""), "{text}");
    });
}

/// Records with a `sysprof-cli`, and names the capture from each source in turn.
fn assert_named(sysprof_cli: &mut Command) {
    let scratch = Scratch::new();
    // Sysprof walks frame pointers here, and gcc gives a leaf none unless it does not optimize.
    let program = scratch.compile("known_chain.c", &["-O0", "-fno-omit-frame-pointer"]);
    run(sysprof_cli
        .arg(scratch.join("unspool.syscap"))
        .arg("--")
        .arg(program)
        .arg("1000"));
    shell(&scratch, "mv known_chain hidden");
    Folded::of(&scratch, "").assert_hot("known_chain", CHAIN);
    shell(&scratch, "mv hidden known_chain");
    remove_bundled_names(&scratch);
    Folded::of(&scratch, "").assert_hot("known_chain", CHAIN);
}

#[test]
#[ignore = "needs root, Sysprof 3.46 and Sysprof 48; run tests/run"]
fn captures_from_sysprof_3_46_and_48() {
    isolated(|| {
        let bus = Bus::start();
        let _daemon = bus.start_sysprofd();
        assert_named(&mut Command::new("sysprof-cli"));
        assert_named(debian13("/usr/bin/sysprof-cli").arg("--no-debuginfod"));
    });
}

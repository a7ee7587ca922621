//! Bad arguments get an error that names the cause.

use std::process::Command;

#[test]
fn each_mistake_is_named() {
    let cases: [(&[&str], &str); 7] = [
        (&["--recording=revision=3"], "from a later release"),
        (
            &["--recording=revision=2\nfrom_the_future=true"],
            "from a later release",
        ),
        (&["--capture-fd=1"], "--perf-fd <FD[:CPU]>"),
        (
            &["--capture-fd=1", "--perf-fd=3:x"],
            "expected a descriptor's number",
        ),
        (
            &["--capture-fd=1", "--perf-fd=0", "--stack-size=70000"],
            "70000 is not in 0..=65536",
        ),
        (
            &["--capture-fd=1", "--perf-fd=0"],
            "--perf-fd=0 is not a perf event",
        ),
        (
            &["--capture-fd=1", "--perf-fd=900"],
            "--perf-fd=900 must name an inherited descriptor",
        ),
    ];
    for (arguments, cause) in cases {
        let output = Command::new(env!("CARGO_BIN_EXE_unspool-unwinder"))
            .args(arguments)
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains(cause),
            "{arguments:?}: {message}"
        );
    }
}

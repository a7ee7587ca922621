//! Debug files from a server on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use unspool_tests::{Running, Scratch, isolated, wait_until};

use super::{CHAIN, Folded, record, shell, shell_command};

/// A stripped program's capture, and a network that has only loopback.
fn stripped_recording() -> Scratch {
    let scratch = Scratch::new();
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    scratch.compile("known_chain.c", &["-g"]);
    shell(
        &scratch,
        "ip link set lo up; mkdir served
         objcopy --only-keep-debug known_chain served/debug; strip known_chain",
    );
    record(&scratch, "./known_chain 300");
    scratch
}

fn export(scratch: &Scratch, urls: &str, flags: &str) -> Folded {
    let mut command = shell_command(scratch, &format!("unspool export --no-kernel {flags}"));
    command
        .env("DEBUGINFOD_URLS", urls)
        .env("DEBUGINFOD_CACHE_PATH", scratch.join("cache"));
    Folded::from(
        command
            .env("no_proxy", "127.0.0.1")
            .env("NO_PROXY", "127.0.0.1")
            .env("DEBUGINFOD_TIMEOUT", "3"),
    )
}

#[test]
#[ignore = "needs root and debuginfod; run tests/run"]
fn elfutils_server_names_a_stripped_program() {
    isolated(|| {
        let scratch = stripped_recording();
        let mut server = Command::new("debuginfod");
        server
            .args(["-p", "8002", "-d", ":memory:", "-F"])
            .arg(scratch.join("served"));
        let server = Running::start(server.env_remove("DEBUGINFOD_URLS"));
        let url = "http://127.0.0.1:8002/";
        wait_until("the server", || {
            TcpStream::connect("127.0.0.1:8002").is_ok()
        });
        let find = format!(
            "DEBUGINFOD_URLS={url} DEBUGINFOD_CACHE_PATH=$(mktemp -dp .) debuginfod-find debuginfo ./known_chain"
        );
        wait_until("its scan", || {
            shell_command(&scratch, &find)
                .output()
                .unwrap()
                .status
                .success()
        });

        export(&scratch, url, "--no-debuginfod").assert_nameless("known_chain");
        export(&scratch, url, "").assert_hot("known_chain", CHAIN);

        // The cache is enough from now on, and elfutils' own client reads it.
        drop(server);
        export(&scratch, url, "").assert_hot("known_chain", CHAIN);
        shell(&scratch, &find.replace("$(mktemp -dp .)", "cache"));
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_silent_server_costs_one_time_out() {
    isolated(|| {
        let scratch = stripped_recording();
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let folded = export(
            &scratch,
            &format!("http://{}", silent.local_addr().unwrap()),
            "",
        );
        folded.assert_nameless("known_chain");
        assert!(folded.warnings.contains("no answer in 3 s"), "{folded:?}");
        silent.set_nonblocking(true).unwrap();
        assert_eq!(silent.incoming().map_while(Result::ok).count(), 1);
    });
}

//! Debug files from a server on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use unspool_tests::{Running, Scratch, isolated, run, wait_until};

use super::{CHAIN, Folded, fixture_path, record, shell, shell_command};

/// Gives this thread a network that has only loopback, where every port is free.
fn leave_network() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    run(Command::new("ip").args(["link", "set", "lo", "up"]));
}

/// A stripped program's capture.
fn stripped_recording() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("known_chain.c", &["-g"]);
    shell(
        &scratch,
        "mkdir served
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
        leave_network();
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
fn a_silent_server_costs_one_time_out() {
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
}

#[test]
#[ignore = "needs root and openssl; run tests/run"]
fn proxies_headers_retries_and_misses_follow_elfutils_and_curl() {
    isolated(|| {
        leave_network();
        let scratch = stripped_recording();
        let id = shell(
            &scratch,
            "openssl req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=test \
                 -addext subjectAltName=DNS:localhost,DNS:files.example.test -addext basicConstraints=CA:FALSE
             printf 'no header\\nX-Key: open sesame\\n' >headers
             readelf -n known_chain | sed -n 's/.*Build ID: //p' | tee id",
        );
        let mut server = Command::new("python3");
        let _server = Running::start(server.arg(fixture_path("server.py")).arg(scratch.path()));
        wait_until("the server", || scratch.join("log").exists());
        // Returns the export, and the proxies that it went through.
        let export = |urls: &str, variables: &str| {
            let script = format!(
                "rm -rf cache; : >log; unset {{no,http,https,all}}_proxy {{NO,HTTP,HTTPS,ALL}}_PROXY SSL_CERT_DIR
                 export SSL_CERT_FILE=certificate DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_URLS='{urls}'
                 {variables} unspool export --no-kernel"
            );
            let folded = Folded::from(&mut shell_command(&scratch, &script));
            (
                folded,
                shell(&scratch, "grep -x -e proxy -e socks log | sort -u"),
            )
        };
        let (https, named) = ("https://localhost:8443", "https://files.example.test:8443");
        let proxy = "http://127.0.0.1:3128";
        for (urls, variables, through) in [
            (format!("{https}/good"), format!("http_proxy={proxy}"), ""),
            (
                format!("{named}/good"),
                format!("https_proxy={proxy} no_proxy=ample.test"),
                "proxy\n",
            ),
            (
                "http://localhost:8080/good".into(),
                format!("https_proxy={proxy}"),
                "",
            ),
            (
                format!("{https}/good"),
                format!("https_proxy={proxy} no_proxy=a,.localhost"),
                "",
            ),
            (
                format!("{named}/good"),
                "all_proxy=socks5h://127.0.0.1:1080".into(),
                "socks\n",
            ),
            (
                format!("{https}/private"),
                "DEBUGINFOD_HEADERS_FILE=headers".into(),
                "",
            ),
            (format!("{https}/slow"), "DEBUGINFOD_TIMEOUT=0".into(), ""),
            (format!("{https}/none {https}/flaky"), String::new(), ""),
        ] {
            let (folded, proxies) = export(&urls, &variables);
            folded.assert_hot("known_chain", CHAIN);
            assert_eq!(proxies, through, "{urls} {variables}");
        }
        let miss = scratch.join(format!("cache/{}/debuginfo", id.trim()));
        for (urls, variables, warning) in [
            (
                format!("{https}/good"),
                "all_proxy=socks5://127.0.0.1:1",
                "failed",
            ),
            (
                format!("{https}/good"),
                "https_proxy=gopher://x",
                "https_proxy is not a proxy",
            ),
            (format!("{https}/good"), "SSL_CERT_FILE=/dev/null", "failed"),
            (
                format!("{https}/none {https}/broken"),
                "DEBUGINFOD_RETRY_LIMIT=0",
                "status 500",
            ),
            (format!("http://127.0.0.1:1 {https}/none"), "", "failed"),
        ] {
            let (folded, _) = export(&urls, variables);
            folded.assert_nameless("known_chain");
            assert!(folded.warnings.contains(warning), "{folded:?}");
            assert_eq!(
                shell(&scratch, "find cache -type f"),
                "",
                "{urls} {variables}"
            );
        }
        export(&format!("{https}/none {https}/nothing"), "");
        assert_eq!(miss.metadata().unwrap().len(), 0);
    });
}

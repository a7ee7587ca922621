//! `unspool watch`. What it sends is decoded by the protocols' own tools.

mod collector;
mod folder;
mod incidents;
mod outages;
mod stores;

use nix::sys::signal::Signal;
use unspool_tests::{STORES_PYTHON, Store};

use super::*;

const WATCH: &str = "exec unspool watch --metrics 127.0.0.1:0";

/// A running `unspool watch`.
struct Watch {
    process: Running,
    log: PathBuf,
}

impl Watch {
    /// `variables` and `flags` are shell words.
    fn start_as(user: User, place: &Place, variables: &str, flags: &str) -> Self {
        let (log, path) = tempfile::NamedTempFile::new_in(place.scratch.path())
            .unwrap()
            .keep()
            .unwrap();
        let pace = if flags.contains("--interval") {
            ""
        } else {
            "--interval 1s -F 500"
        };
        let mut command = place.shell(
            user,
            &format!("no_proxy='*' {variables} {WATCH} {pace} {flags}"),
        );
        let mut watch = Self {
            process: Running::start(command.stderr(log).process_group(0)),
            log: path,
        };
        watch.await_words("Watching the machine");
        watch
    }

    fn start(place: &Place, variables: &str, flags: &str) -> Self {
        Self::start_as(User::Root, place, variables, flags)
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    fn await_words(&mut self, words: &str) {
        wait_until(words, || {
            assert!(self.process.is_alive(), "{}", self.log());
            self.log().contains(words)
        });
    }

    /// As Prometheus's own parser reads it. `name` may go on with the values of labels, after commas.
    fn metric(&self, name: &str) -> f64 {
        const READ: &str = "import sys, urllib.request
from prometheus_client.parser import text_string_to_metric_families as parse
for family in parse(urllib.request.urlopen(sys.argv[1]).read().decode()):
    assert family.type != 'unknown'
    for it in family.samples:
        if ','.join([it.name, *it.labels.values()]) == sys.argv[2]: print(it.value)";
        let log = self.log();
        let url = log
            .split_whitespace()
            .find(|it| it.ends_with("/metrics"))
            .unwrap();
        let mut python = Command::new(STORES_PYTHON);
        run(python
            .env("no_proxy", "*")
            .args(["-c", READ, url, &format!("unspool_{name}")]))
        .trim()
        .parse()
        .unwrap()
    }

    /// Ends it as systemd does, and returns its log.
    #[track_caller]
    fn stop(mut self) -> String {
        self.process.signal(Signal::SIGTERM);
        let status = self.process.wait();
        println!("{}", self.log());
        assert!(status.success(), "{status}");
        self.log()
    }
}

/// Half of a second is in 250 samples, and a busy host takes some from the program's own clock.
#[track_caller]
fn assert_about(nanoseconds: u64, milliseconds: u64) {
    let share = nanoseconds as f64 / 1e6 / milliseconds as f64;
    assert!(
        (0.85..1.15).contains(&share),
        "{nanoseconds} ns for {milliseconds} ms"
    );
}

#[test]
#[ignore = "needs root; run tests/run"]
fn only_a_process_without_privilege_has_the_network_and_it_has_no_rings() {
    isolated(|| {
        let (place, store) = (Place::new(), Store::start("hang"));
        let _busy = place.spinner(User::Root);
        let flags = format!("--otlp {} --dir kept", store.url());
        let watch = Watch::start(&place, "OTEL_EXPORTER_OTLP_HEADERS=key=hush-hush", &flags);
        wait_until("a request", || !store.requests().is_empty());
        let sockets = place.script("ss -Htanp");
        let mut names = Vec::new();
        for pid in children(watch.process.pid())
            .into_iter()
            .chain([watch.process.pid()])
        {
            let read = |name| {
                String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap())
                    .into_owned()
            };
            let name = read("cmdline").split('\0').next().unwrap().to_owned();
            let (is_sender, held) = (
                name == "unspool-sender",
                place.script(&format!("ls -l /proc/{pid}/fd/")) + &read("maps"),
            );
            assert_eq!(
                sockets.contains(&format!("pid={pid},")),
                is_sender,
                "{name}: {sockets}"
            );
            assert_eq!(
                read("environ").contains("hush-hush"),
                is_sender || pid == watch.process.pid(),
                "{name}"
            );
            if is_sender {
                for (field, value) in [
                    ("CapEff", "0000000000000000"),
                    ("CapPrm", "0000000000000000"),
                    ("NoNewPrivs", "1"),
                    ("Seccomp", "2"),
                ] {
                    assert_eq!(unspool_tests::status_field(pid, field).unwrap(), value);
                }
                assert!(!read("status").contains("Uid:\t0"));
                assert!(
                    ["perf_event", "bpf", "memfd", ".syscap"]
                        .iter()
                        .all(|it| !held.contains(it)),
                    "{held}"
                );
            }
            names.push(name);
        }
        assert!(
            ["sender", "reader", "unwinder"]
                .iter()
                .all(|it| names.contains(&format!("unspool-{it}"))),
            "{names:?}"
        );
    });
}

#[test]
fn bad_settings_are_refused_without_showing_a_secret() {
    isolated_in_full_run(|| {
        let place = Place::new();
        let to = "--otlp http://127.0.0.1:9";
        for (variables, flags, words) in [
            ("", "", "say where the profiles are to go"),
            (
                "",
                "--otlp http://me:hush@127.0.0.1:9",
                "no place for a password",
            ),
            ("", "--pyroscope 127.0.0.1:9", "expected an address such as"),
            (
                "OTEL_EXPORTER_OTLP_HEADERS=a=b,hush",
                to,
                "item 2 of OTEL_EXPORTER_OTLP_HEADERS",
            ),
            (
                "OTEL_EXPORTER_OTLP_PROTOCOL=http/json",
                to,
                "grpc or http/protobuf",
            ),
            ("", "--dir d --on cpus=40", "expected a pressure such as"),
            (
                "OTEL_EXPORTER_OTLP_CERTIFICATE=known_chain",
                to,
                "no certificate in PEM form",
            ),
            ("", "--dir d --keep 0", "--keep above 0"),
            ("", "--dir d --label 1=2", "starts with a letter"),
            ("", "--dir d --interval 10ms", "interval"),
            (
                "",
                "--dir known_chain",
                "cannot keep captures in known_chain",
            ),
        ] {
            let (code, said) = place.try_script(
                User::Root,
                &format!("{variables} timeout 20 unspool watch {flags}"),
            );
            assert!(
                code != 0 && code != 124 && said.contains(words) && !said.contains("hush"),
                "{flags}: {code}: {said}"
            );
        }
    });
}

/// Records give both programs one device, inode and path, and each is gone when its samples are read.
#[test]
#[ignore = "needs root; run tests/run"]
fn short_programs_in_twin_subvolumes_are_told_apart_by_their_parents_mounts() {
    isolated(|| {
        let place = Place::new();
        place.script(
            "truncate -s 120M disk; /sbin/mkfs.btrfs -q disk; mkdir m here; mount -o loop disk m",
        );
        for (name, padding) in [("a", "-DPADDING=24"), ("b", "-DPADDING=88")] {
            let flags = ["-no-pie", &format!("-Dspin=spin_{name}"), padding];
            place
                .scratch
                .compile_with("gcc", "stacks/plain.c", name, &flags);
            place.script(&format!(
                "btrfs -q subvolume create m/{name}; cp {name} m/{name}/p"
            ));
        }
        let watch = Watch::start(&place, "", "--dir kept");
        for name in ["a", "b"] {
            let runs = "for n in 1 2 3 4 5 6 7 8; do BURN_MS=5 here/p; done; sleep 2; true";
            place.script(&format!(
                "unshare -m sh -c 'mount --bind m/{name} here; {runs}'"
            ));
        }
        watch.stop();
        let folded =
            place.script("umount -l m; unspool export --format folded -p p kept 2>/dev/null");
        for name in ["a", "b"] {
            assert!(
                folded.contains(&format!(";run;outer;inner;spin_{name}")),
                "{folded}"
            );
        }
    });
}

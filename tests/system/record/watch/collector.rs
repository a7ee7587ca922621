//! The real OpenTelemetry Collector, with the manual's configuration. What it writes is set against the folder's captures.

use std::collections::{BTreeMap, BTreeSet};

use nix::sched::{CloneFlags, unshare};

use super::*;

const CLIENT: &str = "OTEL_EXPORTER_OTLP_CERTIFICATE=server.pem OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE=client.pem OTEL_EXPORTER_OTLP_CLIENT_KEY=client.pem";

/// The caller gets a network of its own, and so the usual ports.
fn place() -> Place {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    let (place, manual) = (
        Place::new(),
        fs::read_to_string(repository("docs/fleet.md")).unwrap(),
    );
    place.scratch.write(
        "tls.yaml",
        manual
            .split("```")
            .find_map(|it| it.strip_prefix("yaml"))
            .unwrap(),
    );
    place.script(
        "ip link set lo up; sed '/tls:/d' tls.yaml >plain.yaml; sed 's/^    profiles:/    logs:/' plain.yaml >refusing.yaml
         for name in server client; do
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name -keyout $name.pem -out $name.pem \
                 -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
         done",
    );
    place
}

fn start_collector(place: &Place, settings: &str) -> Running {
    let command = format!(
        "exec /var/cache/unspool-tests/otelcol --config {settings}.yaml --feature-gates=service.profilesSupport"
    );
    let mut collector = Running::start(&mut place.shell(User::Root, &command));
    wait_until("its ports", || {
        assert!(collector.is_alive());
        [4317, 4318]
            .iter()
            .all(|&it| std::net::TcpStream::connect(("127.0.0.1", it)).is_ok())
    });
    collector
}

fn stop(mut collector: Running) {
    collector.signal(Signal::SIGTERM);
    assert!(collector.wait().success());
}

/// One sample of its file.
#[derive(Debug)]
struct Written {
    labels: BTreeMap<String, String>,
    kind: String,
    /// Outermost first, each as its function, its file and line, and its type.
    frames: Vec<[String; 3]>,
    value: u64,
}

impl Written {
    fn stack(&self) -> String {
        Vec::from_iter(self.frames.iter().map(|it| &it[0][..])).join(";")
    }
}

/// JSON has no field whose value is zero, and large numbers as text.
fn integer(value: &Value) -> u64 {
    value
        .as_u64()
        .or(value.as_str().and_then(|it| it.parse().ok()))
        .unwrap_or(0)
}

fn items(value: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn written(place: &Place) -> Vec<Written> {
    let (mut all, mut ids) = (Vec::new(), BTreeSet::new());
    for line in fs::read_to_string(place.join("profiles.json"))
        .unwrap()
        .lines()
    {
        let request: Value = serde_json::from_str(line).unwrap();
        let entry = |table: &str, index: &Value| {
            &request["dictionary"][format!("{table}Table")][integer(index) as usize]
        };
        let text = |index: &Value| entry("string", index).as_str().unwrap().to_owned();
        let value = |it: &Value| {
            it["stringValue"].as_str().map_or_else(
                || {
                    it.get("intValue").map_or_else(
                        || text(&it["stringValueStrindex"]),
                        |it| integer(it).to_string(),
                    )
                },
                Into::into,
            )
        };
        let pair = |it: &Value| {
            (
                it["key"]
                    .as_str()
                    .map_or_else(|| text(&it["keyStrindex"]), Into::into),
                value(&it["value"]),
            )
        };
        let attributes = |of: &Value| {
            BTreeMap::from_iter(
                items(&of["attributeIndices"]).map(|it| pair(entry("attribute", it))),
            )
        };
        for resource in items(&request["resourceProfiles"]) {
            let profile = &resource["scopeProfiles"][0]["profiles"][0];
            assert!(
                ids.insert(profile["profileId"].to_string()),
                "it has one profile twice"
            );
            for sample in items(&profile["samples"]) {
                let locations = items(&entry("stack", &sample["stackIndex"])["locationIndices"])
                    .rev()
                    .map(|it| entry("location", it));
                let lines = locations.flat_map(|location| {
                    items(&location["lines"])
                        .rev()
                        .map(move |it| (location, it))
                });
                let frames = lines.map(|(location, line)| {
                    let (function, kind) = (
                        entry("function", &line["functionIndex"]),
                        attributes(location).remove("profile.frame.type"),
                    );
                    [
                        text(&function["nameStrindex"]),
                        format!(
                            "{}:{}",
                            text(&function["filenameStrindex"]),
                            integer(&line["line"])
                        ),
                        kind.unwrap_or_default(),
                    ]
                });
                let labels = items(&resource["resource"]["attributes"])
                    .map(pair)
                    .chain(attributes(sample))
                    .collect();
                let value = integer(&sample["values"][0]) * integer(&profile["period"]).max(1);
                all.push(Written {
                    labels,
                    kind: text(&profile["sampleType"]["typeStrindex"]),
                    frames: frames.collect(),
                    value,
                });
            }
        }
    }
    all
}

/// The collector has all that the captures have, and `known_chain` with the same stacks.
#[track_caller]
fn assert_equals_the_captures(place: &Place, all: &[Written]) {
    let report = place.report("kept");
    assert_eq!(
        all.iter().map(|it| it.value).sum::<u64>(),
        integer(&report["weight"])
    );
    // Its frames in the C library have better names here, from a debug file.
    let from_main = |stack: &str| {
        Some(stack.split_once(";main;")?.1.to_owned()).filter(|it| !it.contains("clock"))
    };
    let mut sums = [BTreeMap::<_, u64>::new(), BTreeMap::new()];
    for (stack, count) in place
        .script("unspool export --no-inlines -p known_chain kept 2>/dev/null")
        .lines()
        .flat_map(|it| it.rsplit_once(' '))
    {
        from_main(stack)
            .filter(|it| it.starts_with("outer;"))
            .into_iter()
            .for_each(|it| {
                *sums[0].entry(it).or_default() +=
                    count.parse::<u64>().unwrap() * integer(&report["period"])
            });
    }
    for sample in all
        .iter()
        .filter(|it| it.labels["process.executable.name"] == "known_chain")
    {
        from_main(&sample.stack())
            .filter(|it| it.starts_with("outer;"))
            .into_iter()
            .for_each(|it| *sums[1].entry(it).or_default() += sample.value);
    }
    assert_eq!(sums[0], sums[1]);
    assert!(sums[0]["outer;middle;inner;spin"] > 0);
}

#[test]
#[ignore = "needs root and the collector of tests/setup; run tests/run"]
fn it_takes_every_request_over_http_and_grpc_with_certificates() {
    isolated(|| {
        let (place, group) = (place(), unspool_tests::Cgroup::new());
        let unit = group.0.join("shop.service");
        fs::create_dir(&unit).unwrap();
        for (variables, port) in [
            ("", 4317),
            ("", 4318),
            (
                "OTEL_EXPORTER_OTLP_COMPRESSION=none OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
                4317,
            ),
        ] {
            let (collector, flags) = (
                start_collector(&place, "tls"),
                format!("--otlp https://127.0.0.1:{port} --label env=prod"),
            );
            let mut stranger =
                Watch::start(&place, "OTEL_EXPORTER_OTLP_CERTIFICATE=server.pem", &flags);
            let watch = Watch::start(
                &place,
                &format!("{CLIENT} {variables}"),
                &format!("{flags} --dir kept"),
            );
            place.script(&format!(
                "echo $$ >{}/cgroup.procs; exec ./known_chain 600",
                unit.display()
            ));
            stranger.await_words("otlp: ");
            assert!(!watch.stop().contains("otlp: "));
            stop(collector);
            let all = written(&place);
            assert_equals_the_captures(&place, &all);
            let labels = Vec::from_iter(
                all.iter()
                    .filter(|it| it.labels["service.name"] == "shop")
                    .map(|it| (it.labels.clone(), it.value)),
            );
            let hot = labels
                .iter()
                .filter(|it| it.0["process.executable.name"] == "known_chain");
            assert_about(hot.clone().map(|it| it.1).sum(), 600);
            let wanted = [
                ("env", "prod"),
                ("host.name", place.script("uname -n").trim()),
                ("process.executable.name", "known_chain"),
                ("service.name", "shop"),
                ("systemd.unit", "shop.service"),
            ]
            .map(|it| (it.0.into(), it.1.into()));
            assert!(
                hot.into_iter().all(|it| it.0 == wanted.clone().into()),
                "{labels:?}"
            );
            place.script("rm -r kept profiles.json");
        }
    });
}

#[test]
#[ignore = "needs root and the collector of tests/setup; run tests/run"]
fn nothing_is_lost_or_doubled_while_it_is_away_stalled_and_refusing() {
    isolated(|| {
        let place = place();
        for port in [4317, 4318] {
            let _busy = place.spinner(User::Root);
            let mut watch = Watch::start(
                &place,
                "",
                &format!("--otlp http://127.0.0.1:{port} --dir kept"),
            );
            watch.await_words("profiles wait");
            let collector = start_collector(&place, "plain");
            watch.await_words("takes profiles again");
            collector.signal(Signal::SIGSTOP);
            wait_until("requests to wait", || {
                watch.metric("waiting_requests,otlp") >= 2.0
            });
            collector.signal(Signal::SIGCONT);
            stop(collector);
            let refusing = start_collector(&place, "refusing");
            watch.await_words("a collector needs a pipeline for profiles");
            stop(refusing);
            let collector = start_collector(&place, "plain");
            assert!(own(&place.report("kept/outbox/otlp/refused"), "spin").1 > 0);
            // A collector that ends answers all that it has taken, so it lacks what is unconfirmed.
            assert!(
                place
                    .script("unspool resend --unconfirmed kept")
                    .contains("to send again")
            );
            wait_until("an empty outbox", || {
                watch.metric("set_aside_requests,otlp") + watch.metric("waiting_requests,otlp")
                    == 0.0
            });
            watch.stop();
            stop(collector);
            assert_equals_the_captures(&place, &written(&place));
            assert_eq!(
                place.script("find kept/outbox -type f; rm -r kept profiles.json"),
                ""
            );
        }
    });
}

#[test]
#[ignore = "needs root, BPF and the collector of tests/setup; run tests/run"]
fn it_gets_inlined_functions_lines_runtimes_and_waits() {
    isolated(|| {
        let (place, group, fixtures) = (
            place(),
            unspool_tests::Cgroup::new(),
            repository("tests/fixtures"),
        );
        place.script(&format!(
            "cp {}/{{names/inlined.cpp,languages/{{chain.{{py,js,go}},Chain.java}}}} .; mkdir {}/nap.service
             g++ -O2 -g inlined.cpp -o inlined; javac -J-XX:TieredStopAtLevel=1 Chain.java; GOCACHE=/var/cache/unspool-tests/go go build chain.go",
            fixtures.display(),
            group.0.display()
        ));
        let (collector, watch) = (
            start_collector(&place, "plain"),
            Watch::start(&place, "", "--otlp http://127.0.0.1:4317 --wall --threads"),
        );
        place.script(&format!(
            "(echo $BASHPID >{}/nap.service/cgroup.procs; exec sleep 2.5) &
             ./inlined; python3 chain.py plain 1.2; ./chain 0.3; java Chain plain 1.5 & /var/cache/unspool-tests/node26/bin/node chain.js plain 1.5; ./inlined; wait",
            group.0.display()
        ));
        watch.stop();
        stop(collector);
        let all = written(&place);
        for (file, line, function, kind) in [
            ("inlined.cpp", "The hot line.", "mix", "native"),
            ("chain.go", "func outer()", "main.outer", "native"),
            ("chain.py", "# spin", "spin", "cpython"),
            ("Chain.java", "// Chain.plain", "Chain.plain", "jvm"),
            ("chain.js", "while (Date.now()", "plain", "v8js"),
        ] {
            let line = 1 + fs::read_to_string(place.join(file))
                .unwrap()
                .lines()
                .position(|it| it.contains(line))
                .unwrap();
            let frames = BTreeSet::from_iter(
                all.iter()
                    .flat_map(|it| &it.frames)
                    .filter(|it| it[1].contains(file)),
            );
            assert!(
                frames.iter().any(|it| it[0].ends_with(function)
                    && it[1].ends_with(&format!("{file}:{line}"))
                    && it[2] == kind),
                "{frames:?}"
            );
        }
        // The second run has its lines from the first.
        let of_inlined = all
            .iter()
            .filter(|it| it.kind == "samples" && it.labels["process.executable.name"] == "inlined");
        assert!(
            of_inlined
                .flat_map(|it| &it.frames)
                .all(|it| it[0] != "main" || it[1].contains("inlined.cpp:"))
        );
        let naps = Vec::from_iter(all.iter().filter(|it| {
            it.kind == "off_cpu"
                && it.labels["service.name"] == "nap"
                && it.stack().contains("nanosleep")
        }));
        assert_about(naps.iter().map(|it| it.value).sum(), 2500);
        assert!(
            naps.len() >= 2
                && naps.iter().all(|it| it.labels["thread.name"] == "sleep"
                    && it.labels["thread.id"] == it.labels["process.pid"]),
            "{naps:?}"
        );
    });
}

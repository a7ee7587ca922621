//! What a store that is well receives.

use serde_json::json;

use super::*;

/// What `go tool pprof` prints for the profiles of one service.
fn pprof(place: &Place, store: &Store, service: &str, flags: &str) -> String {
    let all = store.series();
    let own = all
        .iter()
        .filter(|it| it["labels"]["service_name"] == service);
    let files = Vec::from_iter(own.map(|it| it["pprof"].as_str().unwrap()));
    place.script(&format!(
        "/usr/bin/go tool pprof -symbolize=none {flags} {}",
        files.join(" ")
    ))
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_known_programs_stack_and_time_reach_a_collector_with_no_gap() {
    on_both_routes(|place, user, route| {
        let store = Store::start("200");
        let variables = format!(
            "OTEL_EXPORTER_OTLP_ENDPOINT={}/ OTEL_RESOURCE_ATTRIBUTES=zone=a%20b,env=x",
            store.url()
        );
        let watch = Watch::start_as(
            user,
            place,
            &variables,
            &format!("{route} --send --label env=prod"),
        );
        place.script("./known_chain 2200");
        watch.stop();

        let is_ours = |labels: &Value| labels["service.name"] == "known_chain";
        assert_about(
            store.cpu_time(|labels, stack| {
                is_ours(labels) && stack.starts_with(";_start;") && stack.contains(CHAIN)
            }),
            2200,
        );
        let own = Vec::from_iter(
            store
                .series()
                .into_iter()
                .filter(|it| is_ours(&it["labels"])),
        );
        let (labels, host) = (&own[0]["labels"], place.script("uname -n"));
        let seen = ["host.name", "process.executable.name", "zone", "env"]
            .map(|it| labels[it].as_str().unwrap());
        assert_eq!(seen, [host.trim(), "known_chain", "a b", "prod"]);
        assert_eq!(own[0]["types"], json!(["samples/count", "cpu/nanoseconds"]));
        assert!(own.len() >= 3);
        for pair in own.windows(2) {
            let number = |at: usize, key| pair[at][key].as_u64().unwrap();
            assert!(
                (number(0, "time") + number(0, "duration")).abs_diff(number(1, "time")) < 1_000_000,
                "{pair:?}"
            );
        }
        let first = &store.requests()[0];
        assert_eq!(
            [&first["path"], &first["headers"]["content-type"]],
            ["/v1development/profiles", "application/x-protobuf"]
        );
        assert!(
            (first["at"].as_f64().unwrap() - own[0]["time"].as_f64().unwrap() / 1e9).abs() < 30.0
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn pyroscope_gets_what_its_own_client_would_send() {
    const THEIRS: &str = "import pyroscope, sys, time
pyroscope.configure(application_name='theirs', server_address=sys.argv[1], tenant_id='t', basic_auth_username='u', basic_auth_password='p', tags={'a': 'b'})
while time.process_time() < 0.5: pass
pyroscope.shutdown()
time.sleep(60)";
    isolated(|| {
        let (place, ours, theirs) = (Place::new(), Store::start("200"), Store::start("200"));
        let _client = Running::start(Command::new(STORES_PYTHON).env("no_proxy", "*").args([
            "-c",
            THEIRS,
            &theirs.url(),
        ]));
        wait_until("their request", || !theirs.requests().is_empty());
        let variables =
            "PYROSCOPE_TENANT_ID=t PYROSCOPE_BASIC_AUTH_USER=u PYROSCOPE_BASIC_AUTH_PASSWORD=p";
        let watch = Watch::start(
            &place,
            variables,
            &format!("--pyroscope {} --label a=b", ours.url()),
        );
        place.script("./known_chain 1500");
        watch.stop();

        let shape = |store: &Store, service| {
            let request = &store.requests()[0];
            let (series, raw) = (&request["series"][0], pprof(&place, store, service, "-raw"));
            let headers = [
                "content-type",
                "content-encoding",
                "authorization",
                "x-scope-orgid",
            ];
            json!({
                "path": request["path"],
                "headers": headers.map(|it| request["headers"][it].as_str().unwrap()),
                "labels": [series["labels"]["__name__"], series["labels"]["a"]],
                "id": series["id"].as_str().unwrap().len(),
                "period": raw.lines().find(|it| it.starts_with("PeriodType:")).unwrap(),
                "cpu": raw.lines().skip_while(|it| *it != "Samples:").nth(1).unwrap().contains("cpu/nanoseconds"),
            })
        };
        assert_eq!(shape(&ours, "known_chain"), shape(&theirs, "theirs"));
        let traces = pprof(
            &place,
            &ours,
            "known_chain",
            "-sample_index=cpu -unit=ns -traces",
        );
        let time = |trace: &str| {
            let words = Vec::from_iter(
                trace
                    .split_whitespace()
                    .skip_while(|it| !it.ends_with("ns")),
            );
            let is_whole = words.join(";").contains("spin;inner;middle;outer;main;")
                && words.last() == Some(&"_start");
            words
                .first()?
                .strip_suffix("ns")?
                .parse::<u64>()
                .ok()
                .filter(|_| is_whole)
        };
        assert_about(traces.split("-----------+").filter_map(time).sum(), 1500);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn units_containers_and_pods_are_labels_even_of_programs_that_have_gone() {
    isolated(|| {
        let (place, store) = (Place::new(), Store::start("200"));
        let (id, uid) = ("5e".repeat(32), "12345678-9abc-def0-1234-56789abcdef0");
        let pod = format!(
            "kubepods-pod{}.slice/cri-containerd-{id}.scope",
            uid.replace('-', "_")
        );
        let top = unspool_tests::Cgroup::new();
        unspool_tests::mount_tmpfs("/var/log");
        fs::create_dir_all(top.0.join("old.service")).unwrap();
        let watch = Watch::start(&place, "", &format!("--otlp {}", store.url()));
        place.script(&format!(
            "mkdir /var/log/containers; ln -s gone /var/log/containers/web-7d_shop_nginx-{id}.log
             for group in {0}/old.service {0}/new.service {0}/{pod}; do
                 mkdir -p $group; sh -c 'echo $$ >$0/cgroup.procs; exec ./known_chain 400' $group; rmdir $group
             done",
            top.0.display()
        ));
        watch.stop();
        for labels in [
            json!({"systemd.unit": "old.service", "service.name": "old"}),
            json!({"systemd.unit": "new.service", "service.name": "new", "process.executable.name": "known_chain"}),
            json!({"container.id": id, "k8s.pod.uid": uid, "k8s.pod.name": "web-7d", "k8s.namespace.name": "shop", "service.name": "shop/nginx"}),
        ] {
            let has_all = |seen: &Value| {
                labels
                    .as_object()
                    .unwrap()
                    .iter()
                    .all(|(key, value)| seen[key] == *value)
            };
            println!("{labels}");
            assert_about(
                store.cpu_time(|seen, stack| has_all(seen) && stack.contains(CHAIN)),
                400,
            );
        }
    });
}

#[test]
#[ignore = "needs root and BPF; run tests/run"]
fn languages_have_their_names_in_every_interval() {
    isolated(|| {
        let (place, store) = (Place::new(), Store::start("200"));
        let sources = unspool_tests::repository("tests/fixtures/languages");
        let bin = "/usr/lib/jvm/java-17-openjdk-amd64/bin";
        place.script(&format!(
            "cp {}/{{chain.py,Chain.java}} .; {bin}/javac Chain.java",
            sources.display()
        ));
        let watch = Watch::start(&place, "", &format!("--otlp {} --dir kept", store.url()));
        place.script(&format!(
            "python3 chain.py plain 2.5 & {bin}/java Chain plain 3.5; wait"
        ));
        watch.stop();
        for call in [
            ";Outer.größe;Outer.größe.<locals>.inner;spin",
            ";Chain.outer;Chain$Inner.run;Chain.spin",
        ] {
            let named = store
                .series()
                .into_iter()
                .filter(|it| it["stacks"].to_string().contains(call));
            assert!(named.count() >= 3, "{call}");
        }
        // Each interval numbers its functions anew, and the folder still has them right.
        let folded = place.script(
            "unspool export --format folded --frames language --no-kernel kept 2>/dev/null",
        );
        let inner = Vec::from_iter(
            folded
                .lines()
                .filter(|it| it.contains(";Outer.größe.<locals>.inner")),
        );
        assert!(
            !inner.is_empty()
                && inner
                    .iter()
                    .all(|it| it.contains(";<module>;plain;Outer.__init__;Outer.größe;")),
            "{folded}"
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn tls_is_checked_both_ways() {
    isolated(|| {
        let (place, keys) = (Place::new(), Scratch::new());
        place.script(&format!(
            "cd {}; for name in server client; do
                 openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name -keyout $name.pem -out $name.pem \
                     -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
             done",
            keys.path().display()
        ));
        let (store, _busy) = (Store::start_in(keys, "200"), place.spinner(User::Root));
        let flags = format!("--otlp https://127.0.0.1:{}", store.port);
        let variable =
            |name, file| format!("OTEL_EXPORTER_OTLP_{name}={} ", store.join(file).display());
        let (trust, own) = (
            variable("CERTIFICATE", "server.pem"),
            variable("CLIENT_CERTIFICATE", "client.pem") + &variable("CLIENT_KEY", "client.pem"),
        );
        Watch::start(&place, &own, &flags).await_words("invalid peer certificate");
        Watch::start(&place, &trust, &flags).await_words("otlp: ");
        assert_eq!(store.requests().len(), 0);
        // The key is for root alone.
        let _watch = Watch::start(&place, &(trust + &own), &flags);
        wait_until("a request", || !store.requests().is_empty());
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_store_in_an_inherited_variable_gets_nothing() {
    isolated(|| {
        let (place, store) = (Place::new(), Store::start("200"));
        let names = [
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            "OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT",
            "PYROSCOPE_SERVER_ADDRESS",
        ];
        let variables = names.map(|it| format!("{it}={}", store.url())).join(" ");
        let watch = Watch::start(&place, &variables, "--dir kept");
        place.script("./known_chain 300");
        assert!(watch.stop().contains("unless you give --send"));
        assert!(place.script("unspool export kept").contains(CHAIN));

        let (code, printed) = place.try_script(User::Root, &format!("{variables} unspool watch"));
        assert!(code == 1 && printed.contains("--send"), "{printed}");
        assert!(store.requests().is_empty() && !place.join("kept/outbox").exists());
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn units_are_labels_under_the_first_version_of_cgroups() {
    isolated(|| {
        let (place, store) = (Place::new(), Store::start("200"));
        unspool_tests::mount_tmpfs("/sys/fs/cgroup");
        // A folder stands in for the hierarchy of perf events, since mounting that would change the machine.
        place.script("cd /sys/fs/cgroup; mkdir systemd perf_event; touch perf_event/cgroup.procs; mount -t cgroup -o none,name=systemd cgroup systemd");
        let top = unspool_tests::Cgroup(
            tempfile::tempdir_in("/sys/fs/cgroup/systemd")
                .unwrap()
                .keep(),
        );
        let watch = Watch::start(&place, "", &format!("--otlp {}", store.url()));
        // The shell is sampled before it moves. Each of its children has gone when its samples are read.
        place.script(&format!("i=0; while [ $((i += 1)) -lt 10000 ]; do :; done; sleep 1.2; mkdir {0}/old.service; echo $$ >{0}/old.service/cgroup.procs; for _ in 1 2 3 4 5; do ./known_chain 100; done; sleep 2.5", top.0.display()));
        watch.stop();
        assert_about(
            store.cpu_time(|labels, stack| {
                labels["systemd.unit"] == "old.service" && stack.contains(CHAIN)
            }),
            500,
        );
    });
}

/// 128 CPUs give 24,320 samples in an interval, and here hardly two have one stack.
#[test]
#[ignore = "needs root; run tests/run"]
fn a_busy_machine_of_128_cpus_gets_through_pyroscopes_default_limits() {
    isolated(|| {
        let (place, store) = (Place::new(), Store::start("defaults"));
        place.scratch.compile("tangle.c", &[]);
        let labels = String::from_iter((1..20).map(|it| format!(" --label key{it}=value")));
        let watch = Watch::start(
            &place,
            "",
            &format!(
                "--pyroscope {} --dir kept --interval 1h -F 8000 {labels}",
                store.url()
            ),
        );
        place.script("./tangle 4000");
        watch.stop();
        let _again = Watch::start(
            &place,
            "",
            &format!("--pyroscope {} --dir kept --interval 1h", store.url()),
        );
        wait_until("an empty outbox", || {
            place.script("find kept/outbox -type f").is_empty()
        });

        let requests = store.requests();
        assert!(
            requests
                .iter()
                .all(|it| it["answer"] == "200" || it["answer"] == "429")
        );
        let taken = requests
            .iter()
            .flat_map(|it| list(&it["series"]))
            .filter(|it| it["depth"].is_u64() && it["labels"]["service_name"] == "tangle");
        assert_eq!(
            taken.clone().map(|it| it["depth"].as_u64().unwrap()).max(),
            Some(1000)
        );
        let files = Vec::from_iter(taken.map(|it| it["pprof"].as_str().unwrap())).join(" ");
        let table = place.script(&format!(
            "/usr/bin/go tool pprof -symbolize=none -unit=ns -top {files}"
        ));
        let report = place.report("kept -p tangle");
        assert!(
            report["samples"].as_u64() >= Some(24_320),
            "{}",
            report["samples"]
        );
        assert!(
            table.contains(&format!(" of {}ns total", report["weight"])),
            "{table}"
        );
        let spin = table.lines().find(|it| it.ends_with(" spin")).unwrap();
        assert!(
            spin.trim()
                .starts_with(&format!("{}ns ", own(&report, "spin").0)),
            "{table}"
        );
    });
}

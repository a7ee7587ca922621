//! Stores that are down, slow or refusing.

use std::collections::BTreeSet;

use super::*;

#[test]
#[ignore = "needs root; run tests/run"]
fn only_what_the_store_cannot_have_is_sent_again_and_all_loss_is_told() {
    isolated(|| {
        let (place, store) = (
            Place::new(),
            Store::start("503:3 429 200 401 hang partial 200"),
        );
        let _busy = place.spinner(User::Root);
        let variables = "OTEL_EXPORTER_OTLP_TIMEOUT=3000 OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20hush-hush";
        let watch = Watch::start(&place, variables, &format!("--otlp {}", store.url()));
        wait_until("nine requests", || store.requests().len() >= 9);
        for fate in ["refused", "unconfirmed", "partly_rejected"] {
            assert_eq!(watch.metric(&format!("requests_total,otlp,{fate}")), 1.0);
        }
        assert_eq!(watch.metric("retries_total,otlp"), 2.0);
        assert!(
            watch.metric("requests_total,otlp,sent") >= 3.0
                && watch.metric("samples_total") > 500.0
        );
        let log = watch.stop();
        for words in [
            "503 Service",
            "takes profiles again",
            "(refused, 1 so far): 401",
            "(unconfirmed, 1 so far)",
            "1 of its profiles: too",
        ] {
            assert!(log.contains(words), "{words}");
        }
        assert!(!log.contains("hush") && !log.contains('\x1b'));

        let all = store.requests();
        assert_eq!(all[0]["headers"]["authorization"], "Bearer hush-hush");
        assert!(all[1]["at"].as_f64().unwrap() - all[0]["at"].as_f64().unwrap() >= 3.0);
        let hashes = Vec::from_iter(all.iter().map(|it| it["hash"].as_str().unwrap()));
        assert_eq!(
            [
                BTreeSet::from_iter(&hashes[..3]).len(),
                BTreeSet::from_iter(&hashes).len()
            ],
            [1, all.len() - 2]
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn what_waits_outlasts_a_kill_and_arrives_once() {
    isolated(|| {
        let (place, down, up) = (Place::new(), Store::start("503:600"), Store::start("200"));
        let flags = |store: &Store| format!("--otlp {} --dir kept", store.url());
        let mut watch = Watch::start(&place, "", &flags(&down));
        watch.await_words("profiles wait");
        place.script("./known_chain 1500");
        let ended = watch.metric("intervals_total");
        wait_until("the interval's end", || {
            watch.metric("intervals_total") > ended + 1.0
        });
        nix::sys::signal::killpg(
            nix::unistd::Pid::from_raw(watch.process.pid()),
            Signal::SIGKILL,
        )
        .unwrap();
        watch.process.wait();

        let watch = Watch::start(&place, "", &flags(&up));
        wait_until("an empty outbox", || {
            watch.metric("waiting_requests,otlp") == 0.0
        });
        watch.stop();
        assert_about(
            up.cpu_time(|labels, stack| {
                labels["service.name"] == "known_chain" && stack.contains(CHAIN)
            }),
            1500,
        );
        assert_eq!(up.requests()[0]["hash"], down.requests()[0]["hash"]);
        assert_eq!(place.script("find kept/outbox -type f"), "");
        assert_about(
            own(&place.report("kept --process known_chain"), "spin").0,
            1500,
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn without_a_folder_what_waits_at_the_end_is_told_as_dropped() {
    isolated(|| {
        let (place, store) = (Place::new(), Store::start("503:600"));
        let _busy = place.spinner(User::Root);
        let mut watch = Watch::start(&place, "", &format!("--otlp {}", store.url()));
        watch.await_words("profiles wait");
        let log = watch.stop();
        assert!(log.contains("dropped (expired, 1 so far)") && !log.contains("wait on disk"));
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn what_may_not_be_retried_is_kept_apart_until_it_is_asked_for() {
    isolated(|| {
        for name in ["otlp", "pyroscope"] {
            let (place, expired, renewed) = (
                Place::new(),
                Store::start("500 504 hang 401"),
                Store::start("200"),
            );
            let flags = |store: &Store| format!("--{name} {} --dir kept --keep 0", store.url());
            let watch = Watch::start(
                &place,
                "OTEL_EXPORTER_OTLP_TIMEOUT=1000 PYROSCOPE_TIMEOUT=1000",
                &flags(&expired),
            );
            let busy = place.spinner(User::Root);
            wait_until("refusals", || expired.requests().len() > 4);
            drop(busy);
            place.script("cp known_chain later; ./later 500");
            assert_eq!(watch.stop().matches("(refused): 401").count(), 1);
            assert_about(
                own(
                    &place.report(&format!("kept/outbox/{name}/refused -p later")),
                    "spin",
                )
                .0,
                500,
            );

            let (hashes, watch) = (
                |store: &Store| {
                    Vec::from_iter(store.requests().iter().map(|it| it["hash"].to_string()))
                },
                Watch::start(&place, "", &flags(&renewed)),
            );
            let times_sent = || {
                Vec::from_iter(
                    hashes(&expired)
                        .iter()
                        .map(|old| hashes(&renewed).iter().filter(|it| *it == old).count()),
                )
            };
            assert!(place.script("unspool resend kept").contains("may have: 3."));
            wait_until("the refused ones", || !times_sent()[3..].contains(&0));
            assert_eq!(times_sent()[..3], [0; 3]);
            place.script("unspool resend --unconfirmed kept");
            wait_until("all", || !times_sent().contains(&0));
            watch.stop();
            assert!(times_sent().iter().all(|&it| it == 1));
        }
    });
}

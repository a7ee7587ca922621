//! `unspool doctor` on machines in several states.

use unspool_tests::{Bus, User, bind, isolated};

use super::Place;
use super::routes::require_default_paranoid_level;

#[track_caller]
fn assert_finds(place: &Place, user: User, preparation: &str, findings: &[&str]) {
    let (_, printed) =
        place.try_script(user, &format!("{preparation} unspool doctor; echo exit $?"));
    let squeezed = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    for finding in findings {
        assert!(squeezed.contains(finding), "no {finding:?} in:\n{printed}");
    }
}

#[test]
#[ignore = "needs root; run tests/run"]
fn it_tells_each_user_what_they_may_do_and_how_to_get_more() {
    isolated(|| {
        require_default_paranoid_level();
        let place = Place::new();
        let finds = |user, preparation, findings: &[&str]| {
            assert_finds(&place, user, preparation, findings)
        };
        finds(
            User::Root,
            "",
            &[
                "ok perf events the whole machine",
                "ok stacks BPF collects them",
                "no system bus",
                "exit 0",
            ],
        );
        let limited = [
            "without kernel frames (paranoid level 2)",
            "limited stacks the kernel copies",
            "limited locked memory",
            "`ulimit -l ",
        ];
        finds(User::Denied, "ulimit -l 64;", &limited);

        let bus = Bus::start();
        finds(User::Allowed, "", &["no daemon unspoold does not answer"]);
        let sysprofd = bus.start_sysprofd();
        finds(User::Allowed, "", &["Sysprof's own daemon"]);
        drop(sysprofd);

        let _daemon = bus.start_daemon();
        finds(
            User::Allowed,
            "",
            &["ok daemon", "ok polkit", "You can record both ways"],
        );
        finds(
            User::OwnOnly,
            "",
            &["machine: denied; your own processes: allowed"],
        );
        finds(User::Prompted, "", &["machine: needs a password"]);
        finds(
            User::Denied,
            "ulimit -n 40;",
            &["no polkit", "no perf events", "exit 1"],
        );

        for (online, finding) in [
            ("0-13", "ok bus descriptors"),
            ("0-14", "cannot carry the 17"),
        ] {
            bind(
                place.scratch.write(online, online),
                "/sys/devices/system/cpu/online",
            );
            finds(User::Allowed, "", &[finding]);
        }
    });
}

//! `unspool stacks` on each runtime.

use super::super::now::{group, stacks};
use super::*;

#[test]
#[ignore = "needs root, polkit and each runtime; run tests/run"]
fn threads_and_tasks_stand_in_their_own_languages() {
    isolated(|| {
        let (bus, place) = (Bus::start(), Place::new());
        let (_daemon, fixtures) = (bus.start_daemon(), repository("tests/fixtures/languages"));
        place.script(&format!("cp {}/{{python/tasks.py,parked.go,Parked.java,chain.js,chain.rb,chain.php}} .; GOCACHE={CACHE}/go go build parked.go; javac -J-XX:TieredStopAtLevel=1 Parked.java", fixtures.display()));
        super::dotnet::compile(&place, "");
        for (command, chains) in [
            (
                "python3 tasks.py 200",
                &[
                    ("gatherer;[task];handler;query;sleep", 1),
                    ("<module>;run;Runner.run", 1),
                ][..],
            ),
            (
                "./parked park 200 30",
                &[
                    ("main.receiver;runtime.chanrecv1", 30),
                    ("main.sleeper;time.Sleep", 1),
                ],
            ),
            (
                "java Parked",
                &[(
                    "Parked.main;Parked.outer;Parked.outer;Parked.outer;Parked.outer;Parked.outer;Parked.inner",
                    1,
                )],
            ),
            (
                &format!("{CACHE}/node26/bin/node chain.js nap 200"),
                &[("(top level);nap", 1)],
            ),
            (
                &format!("{CACHE}/ruby4.0/bin/ruby chain.rb nap 200"),
                &[("<main>;Object#nap;Kernel#sleep", 1)],
            ),
            (
                &format!("{CACHE}/php8.5/bin/php -n chain.php nap 200"),
                &[("{main};Shop\\nap;usleep", 1)],
            ),
            (
                &format!("{} Chain.dll nap 200", super::dotnet::dotnet(10)),
                &[(
                    "Shop.Chain.Main;Shop.Chain.Nap;System.Threading.Thread.Sleep",
                    1,
                )],
            ),
        ] {
            let process = started(&place, User::OwnOnly, command);
            std::thread::sleep(std::time::Duration::from_millis(100));
            let seen = stacks(
                &place,
                User::OwnOnly,
                &format!("--no-inlines {}", process.pid()),
            );
            assert!(
                !seen["warnings"].to_string().contains("could not be read"),
                "{seen:#}"
            );
            chains.iter().for_each(|&(chain, count)| {
                assert_eq!(group(&seen, chain)["count"], count, "{chain}")
            });
        }
    });
}

//! Starting, and exiting when idle.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use unspool_tests::client::{DAEMON_NAME, Object};

use super::*;

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_daemon_stays_while_it_has_work_and_then_exits() {
    isolated(|| {
        let (bus, mut command) = (Bus::start(), Command::new(program("unspoold")));
        let client = Client::connect(User::Allowed);
        let mut daemon = bus.start_daemon_by(command.arg("--idle-timeout=1"));
        let stream = client.record(&everything()).unwrap().reading();
        sleep(Duration::from_millis(1500));
        let _: i32 = client.call(Object::SERVICE, "SetParanoid", &-1).unwrap();
        assert_eq!(totals(&stream.finish()).unwrap().failure, None);
        sleep(Duration::from_millis(1500));
        assert!(client.has_owner(DAEMON_NAME), "it has a level to put back");
        client.leave();
        assert!(daemon.wait().success());
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn no_call_is_dropped_by_a_daemon_that_keeps_exiting() {
    isolated(|| {
        let _bus = Bus::start();
        let unspoold = program("unspoold").display().to_string();
        let service = format!(
            "[D-BUS Service]\nName={DAEMON_NAME}\nUser=root\nExec={unspoold} --idle-timeout=0.005\n"
        );
        let folder = "/usr/share/dbus-1/system-services";
        fs::write(format!("{folder}/{DAEMON_NAME}.service"), service).unwrap();
        let client = Client::connect(User::Allowed);
        let () = (Client::connect(User::Root).call(Object::BUS, "ReloadConfig", &())).unwrap();
        let mut daemons = BTreeSet::new();
        for pause in (0..10_000).step_by(100) {
            let path = &b"/proc/self/stat\0"[..];
            let stat: Vec<u8> = client
                .call(Object::SERVICE, "GetProcFile", &(path,))
                .unwrap();
            daemons.extend(stat.split(|&byte| byte == b' ').next().map(Vec::from));
            sleep(Duration::from_micros(pause));
        }
        assert!(daemons.len() > 5, "only {} daemons answered", daemons.len());
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_daemon_that_cannot_own_its_name_says_why() {
    isolated(|| {
        let _rig = Rig::start();
        for user in [User::Root, User::Allowed] {
            let output = user.command(program("unspoold")).output().unwrap();
            let log = String::from_utf8_lossy(&output.stderr);
            assert_eq!(output.status.code(), Some(1));
            assert!(log.contains("cannot own org.gnome.Sysprof3"), "{log}");
        }
    });
}

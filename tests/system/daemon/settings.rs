//! `SetGovernor` and `SetParanoid`, on plain files in place of the kernel's.

use nix::sys::signal::Signal;
use unspool_tests::client::Object;

use super::*;

const CPUS: &str = "/sys/devices/system/cpu";

fn set_paranoid(client: &Client, level: i32) -> i32 {
    client.call(Object::SERVICE, "SetParanoid", &level).unwrap()
}

fn paranoid() -> String {
    fs::read_to_string(PARANOID).unwrap().trim().into()
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_paranoid_level_is_clamped_and_put_back() {
    isolated(|| {
        let mut rig = Rig::start();
        fs::write(PARANOID, "3\n").unwrap();
        let (first, second) = (
            Client::connect(User::Allowed),
            Client::connect(User::AlsoAllowed),
        );
        assert_eq!((set_paranoid(&first, -7), &*paranoid()), (3, "-1"));
        assert_eq!((set_paranoid(&first, 9), &*paranoid()), (-1, "2"));
        // Debian's level is above what a client may set, but it may restore it.
        assert_eq!((set_paranoid(&first, 3), &*paranoid()), (2, "3"));

        set_paranoid(&first, 1);
        assert_eq!(set_paranoid(&second, 0), 1);
        second.leave();
        wait_until("the first client's level", || paranoid() == "1");
        first.leave();
        wait_until("the original level", || paranoid() == "3");

        let third = Client::connect(User::Allowed);
        set_paranoid(&third, -1);
        rig.daemon.signal(Signal::SIGTERM);
        assert!(rig.daemon.wait().success());
        assert_eq!(paranoid(), "3");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn each_cpu_gets_its_own_governor_back() {
    isolated(|| {
        let _rig = Rig::start();
        let client = Client::connect(User::Allowed);
        let set = |name: &str| client.call::<String>(Object::SERVICE, "SetGovernor", &name);
        mount_tmpfs(CPUS);
        fs::write(format!("{CPUS}/online"), "0,2\n").unwrap();
        assert_refused(
            set("performance"),
            "NotSupported",
            "no CPU frequency governors",
        );

        let file = |cpu: u32, name: &str| format!("{CPUS}/cpu{cpu}/cpufreq/scaling_{name}");
        for (cpu, governor) in [(0, "powersave\n"), (2, "schedutil\n")] {
            fs::create_dir_all(format!("{CPUS}/cpu{cpu}/cpufreq")).unwrap();
            fs::write(file(cpu, "governor"), governor).unwrap();
            let available = "performance powersave schedutil \n";
            fs::write(file(cpu, "available_governors"), available).unwrap();
        }
        let governors = || [0, 2].map(|cpu| fs::read_to_string(file(cpu, "governor")).unwrap());
        assert_refused(set("perform"), "InvalidArgs", "choose from performance");
        assert_eq!(set("performance").unwrap(), "powersave");
        assert_eq!(governors(), ["performance\n"; 2]);
        client.leave();
        wait_until("the old governors", || {
            governors() == ["powersave\n", "schedutil\n"]
        });
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn what_a_killed_daemon_changed_is_put_back_unless_it_was_changed_since() {
    isolated(|| {
        let mut rig = Rig::start();
        for (meanwhile, restored) in [(None, "3"), (Some("1\n"), "1")] {
            fs::write(PARANOID, "3\n").unwrap();
            let client = Client::connect(User::Allowed);
            set_paranoid(&client, -1);
            run(Command::new(program("unspoold")).arg("--restore-settings"));
            assert_eq!(paranoid(), "-1");
            rig.daemon.signal(Signal::SIGKILL);
            meanwhile
                .iter()
                .for_each(|level| fs::write(PARANOID, level).unwrap());
            rig.daemon = rig.bus.start_daemon();
            assert_eq!(paranoid(), restored);
        }
    });
}

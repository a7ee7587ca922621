//! Who may call what.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::sync::LazyLock;

use nix::sys::signal::Signal;
use unspool_tests::client::{NoHandle, Object, Options, cpu_clock};
use zbus::Fd;

use super::*;

const OBJECTS: [Object; 5] = [
    Object::SERVICE,
    Object::UNWINDER,
    Object::RAPL,
    Object::SYSPROF2,
    Object::RECORDER,
];

/// The elements of an interface, one a line, without comments.
fn elements(xml: &str, interface: &str) -> Vec<String> {
    let start = xml
        .find(&format!("<interface name=\"{interface}\""))
        .unwrap();
    let body = &xml[start..][..xml[start..].find("</interface>").unwrap()];
    let lines = body.lines().map(str::trim);
    let is_element = |line: &&str| line.starts_with('<') && !line.starts_with("<!--");
    lines.filter(is_element).map(String::from).collect()
}

fn introspect(client: &Client, object: Object) -> Vec<String> {
    let interface = "org.freedesktop.DBus.Introspectable";
    let xml: zbus::Result<String> = client.call(
        Object {
            interface,
            ..object
        },
        "Introspect",
        &(),
    );
    elements(&xml.unwrap(), object.interface)
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn the_interface_files_match_the_live_objects() {
    isolated(|| {
        let _rig = Rig::start();
        let client = Client::connect(User::Denied);
        for object in OBJECTS {
            let file = repository(&format!("dbus/interfaces/{}.xml", object.interface));
            let shipped = elements(&fs::read_to_string(file).unwrap(), object.interface);
            assert_eq!(introspect(&client, object), shipped);
        }
        let files = fs::read_dir(repository("dbus/interfaces")).unwrap();
        assert_eq!(files.count(), OBJECTS.len());
    });
}

/// Calls every method with arguments of the right types, and expects `AccessDenied` from each.
fn assert_all_refused(user: User, cause: &str) {
    static NULL: LazyLock<File> = LazyLock::new(|| File::create("/dev/null").unwrap());
    let (client, fd) = (Client::connect(user), || Fd::from(&*NULL));
    let mut called = BTreeSet::new();
    macro_rules! refused {
        ($object:ident, $method:literal, $arguments:expr) => {
            called.insert((Object::$object.interface, $method.to_owned()));
            let result = client.call::<()>(Object::$object, $method, &$arguments);
            assert_refused(result, "AccessDenied", cause);
        };
    }
    let (event, path) = (cpu_clock(1000, 0), &b"/proc/cpuinfo\0"[..]);
    refused!(SERVICE, "PerfEventOpen", (&event, -1, 0, NoHandle, 0_u64));
    refused!(SERVICE, "GetProcFile", (path,));
    refused!(SERVICE, "GetProcFd", (path,));
    refused!(SERVICE, "ListProcesses", ());
    refused!(SERVICE, "GetProcessInfo", ("comm",));
    refused!(SERVICE, "SetGovernor", ("no-such-governor",));
    refused!(SERVICE, "SetParanoid", (2,));
    refused!(UNWINDER, "Unwind", (8192_u32, vec![(fd(), 0)], fd()));
    refused!(UNWINDER, "Unwind", (8192_u32, vec![(fd(), 0)], fd(), fd()));
    refused!(RAPL, "Start", (Options::new(), fd()));
    refused!(RAPL, "Stop", ());
    refused!(SYSPROF2, "PerfEventOpen", (&event, -1, 0, 0_u64));
    refused!(SYSPROF2, "GetKernelSymbols", ());
    refused!(RECORDER, "Record", (everything(),));
    for object in OBJECTS {
        for element in introspect(&client, object) {
            if let Some(name) = element.strip_prefix("<method name=\"") {
                let method = (object.interface, name.replace("\">", ""));
                assert!(called.contains(&method), "{method:?} is not tested");
            }
        }
    }
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn every_method_is_refused_without_its_action() {
    isolated(|| {
        let _rig = Rig::start();
        assert_all_refused(User::Denied, "polkit does not grant");
        assert_all_refused(User::OwnOnly, "polkit does not grant");
        assert_all_refused(User::Prompted, "without a password");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn nothing_is_allowed_while_polkit_is_away_and_recordings_go_on() {
    isolated(|| {
        let mut rig = Rig::start();
        let client = Client::connect(User::Allowed);
        let stream = client.record(&everything()).unwrap().reading();
        rig.bus.polkit.signal(Signal::SIGKILL);
        rig.bus.polkit.wait();
        assert_all_refused(User::Allowed, "polkit could not answer");
        assert_all_refused(User::Root, "polkit could not answer");
        run(&mut rig.job(User::Allowed, &["200"]));
        rig.assert_known_chain(&stream.finish(), "spin");

        rig.bus.polkit = Bus::start_polkit();
        client.record(&everything()).unwrap();
    });
}

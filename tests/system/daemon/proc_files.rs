//! `GetProcFile` and `GetProcFd`.

use std::fs::{File, Permissions};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown, symlink};

use unspool_tests::client::Object;

use super::*;

fn get_fd(client: &Client, path: &str) -> zbus::Result<File> {
    let path = format!("{path}\0").into_bytes();
    let fd: zbus::OwnedFd = client.call(Object::SERVICE, "GetProcFd", &(path,))?;
    Ok(OwnedFd::from(fd).into())
}

fn get_file(client: &Client, path: &str) -> zbus::Result<Vec<u8>> {
    let path = format!("{path}\0").into_bytes();
    client.call(Object::SERVICE, "GetProcFile", &(path,))
}

#[track_caller]
fn assert_served(client: &Client, path: &str, expected: &str) {
    let mut text = String::new();
    get_fd(client, path)
        .unwrap()
        .read_to_string(&mut text)
        .unwrap();
    assert!(text.contains(expected), "{path}: {text}");
    let bytes = get_file(client, path).unwrap();
    let text = String::from_utf8_lossy(bytes.strip_suffix(b"\0").unwrap());
    assert!(text.contains(expected), "{path}: {text}");
}

#[track_caller]
fn assert_withheld(client: &Client, path: &str) {
    assert_refused(get_fd(client, path), "AccessDenied", "cannot serve");
    assert_refused(get_file(client, path), "AccessDenied", "cannot serve");
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn what_clients_ask_for_is_served_and_nothing_outside() {
    isolated(|| {
        let rig = Rig::start();
        run(Command::new("mount").args(["-t", "tracefs", "tracefs", "/sys/kernel/tracing"]));
        let secret = rig.scratch.write("secret", "secret");
        let mut job = rig.job(User::Denied, &["600000"]);
        job.current_dir(rig.scratch.path());
        let job = Running::start(job.stdin(File::open(&secret).unwrap()));
        let (client, process) = (
            Client::connect(User::Allowed),
            format!("/proc/{}", job.pid()),
        );
        let_it_spin(job.pid(), 10);

        assert_served(&client, "/proc/cpuinfo", "processor");
        assert_served(&client, "/proc/mounts", " /proc proc ");
        assert_served(&client, "/proc/net/dev", "lo:");
        assert_served(&client, "/proc/kallsyms", "ffff");
        assert_served(&client, "/sys/devices/system/cpu/online", "0");
        assert_served(&client, &format!("{process}/mountinfo"), " /proc ");
        assert_served(&client, &format!("{process}/maps"), "known_chain");
        let format = "/sys/kernel/debug/tracing/events/sched/sched_switch/format";
        assert_served(&client, format, "prev_comm");
        assert_refused(
            get_file(&client, "/proc/nothing"),
            "FileNotFound",
            "nothing",
        );
        assert_refused(get_file(&client, "/proc/a\0b"), "InvalidArgs", "NUL");

        let secret = secret.display();
        let mapping = fs::read_dir(format!("{process}/map_files")).unwrap().next();
        assert_withheld(&client, mapping.unwrap().unwrap().path().to_str().unwrap());
        let through_thread = format!("task/{}/environ", job.pid());
        let through_root = format!("root{secret}");
        let links = [&*through_root, "cwd/secret", "fd/0", "exe", "ns/mnt"];
        for file in links
            .into_iter()
            .chain(["mem", "environ", "pagemap", &through_thread])
        {
            assert_withheld(&client, &format!("{process}/{file}"));
        }
        for prefix in ["", "/proc/..", "/sys/..", "/proc/self/root", "/procfs/.."] {
            assert_withheld(&client, &format!("{prefix}{secret}"));
        }
        for path in [
            "/proc/self/mem",
            "/proc/sys",
            "/sys/kernel/tracing/trace",
            "proc/stat",
            "",
        ] {
            assert_withheld(&client, path);
        }
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_containers_own_description_is_served_but_not_what_is_put_in_its_place() {
    isolated(|| {
        let rig = Rig::start();
        rig.scratch.compile("known_chain.c", &["-static"]);
        let user = format!("--userspec={0}:{0}", User::Denied.uid());
        let mut command = Command::new("chroot");
        command.arg(user).arg(rig.scratch.path());
        let job = Running::start(command.args(["/known_chain", "600000"]));
        wait_until("exec", || {
            status_field(job.pid(), "Name").unwrap() == "known_chain"
        });
        let client = Client::connect(User::Allowed);
        let inside = |file: &str| format!("/proc/{}/root/{file}", job.pid());
        assert_refused(
            get_file(&client, &inside(".flatpak-info")),
            "FileNotFound",
            "",
        );

        fs::create_dir(rig.scratch.join("run")).unwrap();
        let podman = rig.scratch.write("run/.containerenv", "engine=podman");
        assert_served(&client, &inside("run/.containerenv"), "podman");
        let flatpak = rig.scratch.write(".flatpak-info", "[Application]");
        fs::set_permissions(&flatpak, Permissions::from_mode(0o600)).unwrap();
        assert_withheld(&client, &inside(".flatpak-info"));
        chown(&flatpak, Some(User::Denied.uid()), None).unwrap();
        assert_served(&client, &inside(".flatpak-info"), "[Application]");

        fs::remove_file(&flatpak).unwrap();
        symlink("known_chain", &flatpak).unwrap();
        assert_withheld(&client, &inside(".flatpak-info"));
        fs::remove_file(&podman).unwrap();
        run(Command::new("mkfifo").arg(&podman));
        assert_withheld(&client, &inside("run/.containerenv"));
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_file_too_large_for_the_bus_comes_only_as_a_descriptor() {
    isolated(|| {
        let rig = Rig::start();
        bind(
            rig.scratch.write("huge", vec![b'x'; 33 << 20]),
            "/proc/cpuinfo",
        );
        let client = Client::connect(User::Allowed);
        assert_refused(
            get_file(&client, "/proc/cpuinfo"),
            "LimitsExceeded",
            "GetProcFd",
        );
        let file = get_fd(&client, "/proc/cpuinfo").unwrap();
        assert_eq!(file.metadata().unwrap().len(), 33 << 20);
    });
}

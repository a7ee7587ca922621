//! A private system bus, with the real polkitd.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::client::{DAEMON_NAME, POLKIT_NAME, SOCKET};
use crate::isolation::overlay;
use crate::{Client, Running, User, debian13, mount_tmpfs, program, repository, wait_until};

/// On a [`Bus`], a plain file covers this.
pub const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";
const ACTIONS: &str = "/usr/share/polkit-1/actions";
const RULES: &str = "/etc/polkit-1/rules.d";

/// The distribution's stock bus, in an [`isolated`](crate::isolated) test.
///
/// It has our bus and polkit files, activates nothing, and treats each [`User`] as their name says.
pub struct Bus {
    /// `polkitd`.
    pub polkit: Running,
    /// `dbus-daemon`.
    pub dbus: Running,
}

impl Bus {
    /// Starts `dbus-daemon` and `polkitd`.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts them with more files of the source tree in the bus's configuration.
    pub fn start_with(configuration: &[&str]) -> Self {
        let bus_files = "/etc/dbus-1/system.d";
        let services = "/usr/share/dbus-1/system-services";
        for folder in [ACTIONS, RULES, bus_files, services] {
            mount_tmpfs(folder);
        }
        // Sysprof 3.46 has the daemon lower this, and the machine's own must stay as it is.
        fs::write("/run/paranoid", fs::read(PARANOID).unwrap()).unwrap();
        crate::bind("/run/paranoid", PARANOID);
        // Sysprof's own file must not stand in for ours.
        let theirs = Path::new("/usr/share/dbus-1/system.d");
        for name in ["org.gnome.Sysprof2.conf", "org.gnome.Sysprof3.conf"] {
            if theirs.join(name).exists() {
                fs::write("/run/empty.conf", "<busconfig/>").unwrap();
                crate::bind("/run/empty.conf", theirs.join(name));
            }
        }
        for file in [&["dbus/org.unspool.conf"], configuration].concat() {
            copy_into(&repository(file), bus_files);
        }
        for entry in fs::read_dir(repository("polkit")).unwrap() {
            copy_into(&entry.unwrap().path(), ACTIONS);
        }
        copy_into(&repository("tests/fixtures/00-users.rules"), RULES);
        for folder in ["dbus", "systemd/seats", "systemd/sessions", "systemd/users"] {
            fs::create_dir_all(Path::new("/run").join(folder)).unwrap();
        }
        let dbus = Self::start_dbus();
        let polkit = Self::start_polkit();
        Self { polkit, dbus }
    }

    /// Starts a `dbus-daemon`, for a test that has ended the first.
    pub fn start_dbus() -> Running {
        let flags = ["--system", "--nofork", "--nopidfile", "--nosyslog"];
        let dbus = Running::start(Command::new("dbus-daemon").args(flags));
        wait_until("the bus", || UnixStream::connect(SOCKET).is_ok());
        dbus
    }

    /// Starts a `polkitd`, for a test that has ended the first.
    pub fn start_polkit() -> Running {
        let mut command = Command::new("/usr/lib/polkit-1/polkitd");
        start_owner(command.arg("--no-debug"), POLKIT_NAME)
    }

    /// Starts `unspoold`. Its log goes to the test's output.
    pub fn start_daemon(&self) -> Running {
        self.start_daemon_by(&mut Command::new(program("unspoold")))
    }

    /// Runs a command that becomes the daemon, and waits until it owns its name.
    pub fn start_daemon_by(&self, command: &mut Command) -> Running {
        start_owner(command, DAEMON_NAME)
    }

    /// Starts Sysprof 48's own daemon, whose children are its `sysprof-live-unwinder`.
    pub fn start_sysprofd(&self) -> Running {
        let (extra, name) = ("/run/unspool-tests/libexec", "sysprof-live-unwinder");
        if fs::create_dir(extra).is_ok() {
            let unwinder = debian13(&format!("/usr/libexec/{name}"));
            let words = [unwinder.get_program()]
                .into_iter()
                .chain(unwinder.get_args());
            let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
            let script = format!("#!/bin/sh\nexec {} \"$@\"\n", words.join(" "));
            let path = Path::new(extra).join(name);
            fs::write(&path, script).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
            overlay(extra, "/usr/libexec");
        }
        self.start_daemon_by(&mut debian13("/usr/libexec/sysprofd"))
    }
}

fn copy_into(file: &Path, folder: &str) {
    let copy = Path::new(folder).join(file.file_name().unwrap());
    fs::write(copy, fs::read(file).unwrap()).unwrap();
}

fn start_owner(command: &mut Command, name: &str) -> Running {
    let client = Client::connect(User::Root);
    wait_until("the last owner to leave", || !client.has_owner(name));
    let mut process = Running::start(command.stdin(Stdio::null()));
    wait_until(name, || {
        assert!(process.is_alive(), "{command:?} ended");
        client.has_owner(name)
    });
    process
}

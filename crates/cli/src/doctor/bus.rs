//! Whether the daemon is there, and what polkit and the bus let this user do with it.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use futures_lite::future::block_on;
use unspool_client::polkit::{self, PROFILE, Permission, RECORD_OWN};
use zbus::{Connection, Fd, connection};

use super::finding::Finding::{self, Fine, Limited, Missing};
use super::finding::Findings;

const PATIENCE: Duration = Duration::from_secs(10);
/// What `Unwind` takes besides an event for each CPU: the eventfd and the output.
const OTHER_DESCRIPTORS: usize = 2;
/// The most descriptors in one message, on any bus.
const KERNEL_DESCRIPTOR_LIMIT: usize = 253;

pub fn examine(cpus: usize) -> Findings {
    let connecting = connection::Builder::system().method_timeout(PATIENCE);
    match block_on(connecting.build()) {
        Ok(bus) => vec![
            ("daemon", block_on(daemon(&bus))),
            ("polkit", block_on(rights(&bus))),
            ("bus descriptors", block_on(descriptors(&bus, cpus))),
        ],
        Err(cause) => {
            let fact = format!("no system bus, so no daemon, polkit or descriptor limit: {cause}");
            let remedy = "start dbus, and install unspoold";
            vec![("daemon", Missing(fact, remedy.into()))]
        }
    }
}

async fn daemon(bus: &Connection) -> Finding {
    let name = Some("org.gnome.Sysprof3");
    let interface = Some("org.freedesktop.DBus.Introspectable");
    let reply = bus.call_method(name, "/org/unspool/Recorder1", interface, "Introspect", &());
    match reply.await.and_then(|it| it.body().deserialize::<String>()) {
        Ok(xml) if xml.contains("org.unspool.Recorder1") => {
            Fine("unspoold answers as org.gnome.Sysprof3".into())
        }
        Ok(_) => Missing(
            "Sysprof's own daemon answers as org.gnome.Sysprof3".into(),
            "install unspoold, which stands in for it".into(),
        ),
        Err(cause) => Missing(
            format!("unspoold does not answer: {cause}"),
            "install it; if it is installed, see `journalctl -u unspoold`".into(),
        ),
    }
}

async fn rights(bus: &Connection) -> Finding {
    let answers = (
        polkit::permission(bus, PROFILE).await,
        polkit::permission(bus, RECORD_OWN).await,
    );
    let (for_all, for_own) = match answers {
        (Ok(for_all), Ok(for_own)) => (for_all, for_own),
        (Err(cause), _) | (_, Err(cause)) => {
            let remedy = "install polkitd, and the actions that come with unspoold";
            return Missing(format!("gives no answer: {cause}"), remedy.into());
        }
    };
    let word = |permission| match permission {
        Permission::Granted => "allowed",
        Permission::AfterPassword => "needs a password",
        Permission::Denied => "denied",
    };
    let for_own = for_own.max(for_all);
    let [all, own] = [for_all, for_own].map(word);
    let fact = format!("the whole machine: {all}; your own processes: {own}");
    let grant_either = format!("have a polkit rule grant you {RECORD_OWN} or {PROFILE}");
    match (for_all, for_own) {
        (Permission::Granted, _) => Fine(fact),
        (_, Permission::Granted) => {
            let remedy =
                format!("for the machine and kernel frames, have a rule grant you {PROFILE}");
            Limited(fact, remedy)
        }
        (_, Permission::AfterPassword) => Limited(fact, grant_either),
        (_, Permission::Denied) => Missing(fact, grant_either),
    }
}

/// No bus tells its limit, so this sends it as many descriptors as Sysprof would. Over the limit
/// the bus closes the connection, which is why this check comes last.
async fn descriptors(bus: &Connection, cpus: usize) -> Finding {
    let needed = cpus + OTHER_DESCRIPTORS;
    let fact = |verb| format!("a message {verb} the {needed} that Sysprof sends for {cpus} CPUs");
    if needed <= KERNEL_DESCRIPTOR_LIMIT && carries(bus, needed).await {
        return Fine(fact("carries"));
    }
    let remedy = match needed <= KERNEL_DESCRIPTOR_LIMIT {
        true => "for Sysprof, raise max_message_unix_fds or use dbus-broker",
        false => "no bus allows that many",
    };
    Limited(
        fact("cannot carry"),
        format!("{remedy}; `unspool record` is not affected"),
    )
}

async fn carries(bus: &Connection, count: usize) -> bool {
    let files: Vec<_> = (0..count).flat_map(|_| File::open("/dev/null")).collect();
    let fds: Vec<_> = files.iter().map(|file| Fd::from(file.as_fd())).collect();
    let name = Some("org.freedesktop.DBus");
    let peer = Some("org.freedesktop.DBus.Peer");
    // An error reply for the needless argument shows just as well that the message arrived.
    let reply = bus.call_method(name, "/", peer, "Ping", &(fds,)).await;
    files.len() == count && matches!(reply, Ok(_) | Err(zbus::Error::FDO(_)))
}

//! Asking polkit what it would allow, and prompting on a terminal.
//!
//! Shared with `unspool doctor`, and no part of this crate's interface.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Child, Command, Stdio};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use zbus::{Connection, Variant};

/// The action for every recording.
pub const PROFILE: &str = "org.gnome.sysprof3.profile";
/// The action for one's own processes, without kernel frames.
pub const RECORD_OWN: &str = "org.unspool.record-own";

const NAME: Option<&str> = Some("org.freedesktop.PolicyKit1");
const PATH: &str = "/org/freedesktop/PolicyKit1/Authority";
const INTERFACE: Option<&str> = Some("org.freedesktop.PolicyKit1.Authority");
/// How long `pkttyagent` may take to register.
const REGISTER_MILLISECONDS: u16 = 5000;

/// What polkit says of an action, from the worst answer to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permission {
    Denied,
    AfterPassword,
    Granted,
}

/// Asks about this connection's own right to an action, without a prompt.
pub async fn permission(bus: &Connection, action: &str) -> zbus::Result<Permission> {
    let name = bus.unique_name().map_or("", |name| name.as_str());
    let subject = HashMap::from([("name", Variant::from(name))]);
    let subject = ("system-bus-name", subject);
    let (details, flags, cancellation_id) = (HashMap::<&str, &str>::new(), 0_u32, "");
    let question = (subject, action, details, flags, cancellation_id);
    let reply = bus.call_method(NAME, PATH, INTERFACE, "CheckAuthorization", &question);
    let reply = reply.await?;
    let answer: (bool, bool, HashMap<String, String>) = reply.body().deserialize()?;
    Ok(match answer {
        (true, ..) => Permission::Granted,
        (_, true, _) => Permission::AfterPassword,
        _ => Permission::Denied,
    })
}

/// A `pkttyagent`, which asks for the password on the terminal. Dropping this ends it.
pub(crate) struct TerminalAgent(Child);

impl TerminalAgent {
    pub fn start() -> io::Result<Self> {
        let (registered, notify) = io::pipe()?;
        // Not with `--fallback`: outside a login session, polkit 122 would never ask this agent.
        let mut command = Command::new("pkttyagent");
        command
            .arg(format!("--process={}", std::process::id()))
            .arg(format!("--notify-fd={}", notify.as_raw_fd()))
            .stdin(Stdio::null())
            .stdout(io::stderr());
        unspool_sys::fd::pass_to_child(&mut command, vec![notify.as_raw_fd()]);
        let agent = Self(command.spawn()?);
        drop(notify);
        let mut closed = [PollFd::new(registered.as_fd(), PollFlags::POLLIN)];
        poll(&mut closed, REGISTER_MILLISECONDS)?;
        Ok(agent)
    }
}

impl Drop for TerminalAgent {
    fn drop(&mut self) {
        // On SIGTERM, unlike SIGKILL, it turns the terminal's echo back on.
        let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
        let _ = self.0.wait();
    }
}

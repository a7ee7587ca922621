//! The users of an isolated test.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use rustix::thread::{Gid, Uid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

/// A user, named for what polkit grants them. Each has a group with the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// Everything, as always.
    Root = 0,
    /// The account `unspool`, which unwinders run as.
    Unspool = 60_900,
    /// Every action.
    Allowed,
    /// Every action, for tests that need two such users.
    AlsoAllowed,
    /// Only `org.unspool.record-own`.
    OwnOnly,
    /// What the shipped policy says: each action after an administrator's password.
    Prompted,
    /// Nothing.
    Denied,
}

pub(crate) const NAMES: [(User, &str); 6] = [
    (User::Unspool, "unspool"),
    (User::Allowed, "allowed"),
    (User::AlsoAllowed, "also-allowed"),
    (User::OwnOnly, "own-only"),
    (User::Prompted, "prompted"),
    (User::Denied, "denied"),
];

impl User {
    /// The user's id, and their group's.
    pub fn uid(self) -> u32 {
        self as u32
    }

    /// A command that runs as this user.
    pub fn command(self, program: impl AsRef<OsStr>) -> Command {
        self.runs(Command::new(program))
    }

    /// Makes a command run as this user.
    pub fn runs(self, mut command: Command) -> Command {
        command.uid(self.uid()).gid(self.uid());
        command.current_dir("/").env("HOME", "/nonexistent");
        command
    }

    /// Runs `action` on a thread that is this user.
    pub fn does<T: Send>(self, action: impl FnOnce() -> T + Send) -> T {
        let (uid, gid) = (Uid::from_raw(self.uid()), Gid::from_raw(self.uid()));
        let as_user = || {
            set_thread_groups(&[]).unwrap();
            set_thread_res_gid(gid, gid, gid).unwrap();
            set_thread_res_uid(uid, uid, uid).unwrap();
            action()
        };
        thread::scope(|scope| scope.spawn(as_user).join().unwrap())
    }
}

//! Giving up privilege. The process must have one thread.

use std::io;

use nix::sys::prctl;
use nix::unistd::{self, Gid, Uid, User};
use unspool_sys::privilege;

/// The kernel's `nobody`, for a machine that has no such account.
const OVERFLOW_ID: u32 = 65_534;

fn during<T>(step: &str, result: Result<T, impl Into<io::Error>>) -> io::Result<T> {
    result.map_err(|cause| io::Error::other(format!("{step}: {}", cause.into())))
}

/// Whom root becomes.
pub fn unprivileged_account() -> (Uid, Gid) {
    let accounts = ["unspool", "nobody"]
        .into_iter()
        .filter_map(|name| User::from_name(name).ok()?);
    let mut ids = accounts
        .map(|user| (user.uid, user.gid))
        .filter(|(uid, gid)| !uid.is_root() && gid.as_raw() != 0);
    ids.next()
        .unwrap_or((OVERFLOW_ID.into(), OVERFLOW_ID.into()))
}

/// Makes root the user `unspool`, or `nobody`, with no groups. Any other user stays who they are.
pub fn leave_root() -> io::Result<()> {
    // Only a process with capabilities may do this, and under `no_new_privs` it is a second lock.
    let _ = privilege::clear_bounding_set();
    let ids = during("cannot read our uids", unistd::getresuid())?;
    if [ids.real, ids.effective, ids.saved].contains(&Uid::from_raw(0)) {
        let (uid, gid) = unprivileged_account();
        during("cannot drop our groups", unistd::setgroups(&[]))?;
        during("cannot change our gid", unistd::setresgid(gid, gid, gid))?;
        during("cannot change our uid", unistd::setresuid(uid, uid, uid))?;
    }
    Ok(())
}

/// Drops all capabilities for good, and keeps others from tracing this process.
pub fn seal() -> io::Result<()> {
    during(
        "cannot drop our capabilities",
        privilege::clear_capabilities(),
    )?;
    during("cannot set no_new_privs", prctl::set_no_new_privs())?;
    during("cannot forbid tracing", prctl::set_dumpable(false))
}

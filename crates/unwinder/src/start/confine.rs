//! Giving up all that the unwinder does not need.

use std::os::fd::RawFd;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{self, Gid, Uid, User};
use unspool_sys::privilege;

use super::filter;
use crate::names::Notes;
use crate::{Error, Step};

/// The address space allowed beside the rings. Tables may take a third of it.
const MAX_MEMORY: u64 = 3 << 30;
/// The kernel's `nobody`, for a machine that has no such account.
const OVERFLOW_ID: u32 = 65_534;

/// What the confined process keeps.
#[derive(Debug, Default)]
pub struct Confinement {
    /// The sockets to the broker.
    pub broker_sockets: Vec<RawFd>,
    /// The size of all the rings.
    pub ring_bytes: u64,
    /// Whether the only file that it writes is its spool, whose size can then be limited.
    pub writes_only_spool: bool,
}

fn lower(resource: Resource, limit: u64) -> nix::Result<()> {
    let limit = limit.min(getrlimit(resource)?.1);
    setrlimit(resource, limit, limit)
}

fn unprivileged_account() -> (Uid, Gid) {
    let accounts = ["unspool", "nobody"]
        .into_iter()
        .filter_map(|name| User::from_name(name).ok()?);
    let mut ids = accounts
        .map(|user| (user.uid, user.gid))
        .filter(|(uid, gid)| !uid.is_root() && gid.as_raw() != 0);
    ids.next()
        .unwrap_or((OVERFLOW_ID.into(), OVERFLOW_ID.into()))
}

fn drop_privilege() -> Result<(), Error> {
    // Only a process with capabilities may do this, and under `no_new_privs` it is a second lock.
    let _ = privilege::clear_bounding_set();
    let ids = unistd::getresuid().during("cannot read our uids")?;
    if [ids.real, ids.effective, ids.saved]
        .iter()
        .any(|uid| uid.is_root())
    {
        let (uid, gid) = unprivileged_account();
        unistd::setgroups(&[]).during("cannot drop our groups")?;
        unistd::setresgid(gid, gid, gid).during(&format!("cannot change to gid {gid}"))?;
        unistd::setresuid(uid, uid, uid).during(&format!("cannot change to uid {uid}"))?;
    }
    privilege::clear_capabilities().during("cannot drop our capabilities")?;
    if unistd::seteuid(Uid::from_raw(0)).is_ok() {
        return Err(Error("root's privilege could be regained".into()));
    }
    prctl::set_no_new_privs().during("cannot set no_new_privs")?;
    prctl::set_dumpable(false).during("cannot forbid core dumps and tracing")
}

/// Drops every privilege, runs `prepare`, and then confines all threads to a few system calls.
///
/// The process must have one thread. `prepare` may start more, and open what any user can.
pub fn confine<T>(
    confinement: &Confinement,
    prepare: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    unspool_sys::runtime::keep_heap_small();
    lower(Resource::RLIMIT_AS, MAX_MEMORY + confinement.ring_bytes)
        .during("cannot limit our memory")?;
    lower(Resource::RLIMIT_CORE, 0).during("cannot forbid core dumps")?;
    // Each file in use is held open, so the soft limit is raised to the hard one.
    lower(Resource::RLIMIT_NOFILE, 1 << 17).during("cannot limit our descriptors")?;
    if confinement.writes_only_spool {
        lower(Resource::RLIMIT_FSIZE, Notes::MAX_SIZE)
            .during("cannot limit the size of our files")?;
        // Under a lower limit of the caller's, a write should fail and not kill us.
        nix::sys::signal::SigSet::from(nix::sys::signal::SIGXFSZ)
            .thread_block()
            .during("cannot block SIGXFSZ")?;
    }
    drop_privilege()?;
    let prepared = prepare()?;
    filter::install(&confinement.broker_sockets).during("cannot load the seccomp filter")?;
    Ok(prepared)
}

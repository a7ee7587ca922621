//! Giving up all that the unwinder does not need.

use std::io;
use std::os::fd::RawFd;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{self, Uid};
use unspool_sandbox::privilege;

use super::filter;
use crate::error::{Error, Step};
use crate::sinks::Spool;

/// The address space allowed beside the rings. Tables may take a third of it.
const MAX_MEMORY: u64 = 3 << 30;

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

pub(super) fn drop_privilege() -> io::Result<()> {
    privilege::leave_root()?;
    privilege::seal()?;
    match unistd::seteuid(Uid::from_raw(0)) {
        Ok(()) => Err(io::Error::other("root's privilege could be regained")),
        Err(_) => Ok(()),
    }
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
        lower(Resource::RLIMIT_FSIZE, Spool::MAX_SIZE)
            .during("cannot limit the size of our files")?;
        // Under a lower limit of the caller's, a write should fail and not kill us.
        nix::sys::signal::SigSet::from(nix::sys::signal::SIGXFSZ)
            .thread_block()
            .during("cannot block SIGXFSZ")?;
    }
    drop_privilege().during("cannot confine the unwinder")?;
    let prepared = prepare()?;
    filter::install(&confinement.broker_sockets).during("cannot confine the unwinder")?;
    Ok(prepared)
}

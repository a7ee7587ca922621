//! Capabilities, and the identity under which one thread opens files.

use std::io;

use nix::errno::Errno;
use nix::unistd::{self, Gid, Uid};

const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

/// Empties the bounding set, so that no later exec could grant a capability.
///
/// Needs `CAP_SETPCAP`.
pub fn clear_bounding_set() -> io::Result<()> {
    for capability in 0..64 as libc::c_ulong {
        // SAFETY: this `prctl` takes numbers and touches no memory.
        match Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) }) {
            Err(Errno::EINVAL) => break,
            result => result?,
        };
    }
    Ok(())
}

/// Drops the calling thread's effective, permitted, inheritable and ambient capabilities.
pub fn clear_capabilities() -> io::Result<()> {
    let mut header = [CAPABILITY_VERSION_3, 0];
    let sets = [0u32; 6];
    // SAFETY: version 3 reads a header of two words and two triples of words, as given here.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) })?;
    Ok(())
}

/// Sets the identity that the kernel checks when the calling thread, and no other, opens a file.
///
/// Leaving uid 0 also suspends the capabilities that override file permissions.
pub fn set_thread_file_identity(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    // The C library's `setgroups` would change every thread.
    // SAFETY: the call reads `groups.len()` ids from `groups`.
    Errno::result(unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) })?;
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    // These calls report no failure but return the value before, so each is made twice.
    unistd::setfsgid(gid);
    unistd::setfsuid(uid);
    if unistd::setfsgid(gid) == gid && unistd::setfsuid(uid) == uid {
        Ok(())
    } else {
        Err(Errno::EPERM.into())
    }
}

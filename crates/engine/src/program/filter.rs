//! The system calls that the unwinder may make.

use std::io;
use std::os::fd::RawFd;

use nix::libc;
use unspool_sandbox::SyscallFilter;
use unspool_sys::perf::bindings;

/// It has its threads already, and gets every file from the broker.
const FORBIDDEN: &[libc::c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
    libc::SYS_openat,
    libc::SYS_openat2,
    libc::SYS_statx,
    libc::SYS_newfstatat,
    libc::SYS_clone,
    libc::SYS_clone3,
];

pub(super) fn install(broker_sockets: &[RawFd]) -> io::Result<()> {
    let mut filter = SyscallFilter::for_computing();
    filter.forbid(FORBIDDEN);
    // The end of a capture on a socket.
    filter.allow(&[libc::SYS_shutdown]);
    // It maps only its heap.
    filter.allow_unless(libc::SYS_mmap, 3, libc::MAP_ANONYMOUS, 0);
    // Starting and stopping our own events, and giving a ring to those of a CPU that has come online.
    let switches = [bindings::ENABLE, bindings::DISABLE, bindings::SET_OUTPUT].map(|it| it as i32);
    filter.allow_only_with(libc::SYS_ioctl, 1, &switches);
    // The capture. It names no address, so it can only go to the socket's peer.
    filter.allow_without(libc::SYS_sendto, 4);
    filter.allow_only_with(libc::SYS_sendmsg, 0, broker_sockets);
    filter.install()
}

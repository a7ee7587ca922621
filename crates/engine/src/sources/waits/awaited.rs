//! What a blocked thread waited for, by its system call.

use nix::libc;
use unspool_capture::{Awaited, Measure};
use unspool_perf::record::Wait;

/// The word of a locked mutex that has waiters.
const CONTENDED: u32 = 2;

fn of_call(number: u32, command: i32) -> Awaited {
    match number.into() {
        libc::SYS_futex => Awaited::Futex,
        libc::SYS_flock => Awaited::FileLock,
        libc::SYS_fcntl if [libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&command) => {
            Awaited::FileLock
        }
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => Awaited::Timer,
        libc::SYS_wait4 | libc::SYS_waitid | libc::SYS_clone | libc::SYS_clone3 => Awaited::Child,
        libc::SYS_accept
        | libc::SYS_accept4
        | libc::SYS_connect
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg
        | libc::SYS_recvmmsg
        | libc::SYS_sendto
        | libc::SYS_sendmsg
        | libc::SYS_sendmmsg => Awaited::Socket,
        libc::SYS_read
        | libc::SYS_readv
        | libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_splice => Awaited::Stream,
        libc::SYS_ppoll | libc::SYS_pselect6 | libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => {
            Awaited::Poll
        }
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll | libc::SYS_select | libc::SYS_epoll_wait => Awaited::Poll,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_vfork => Awaited::Child,
        _ => Awaited::Unknown,
    }
}

/// Fills in the measure of a wait's blocked part.
#[inline]
pub(super) fn describe(wait: &Wait, measure: &mut Measure) {
    let (number, [first, command, value]) = wait.call.unwrap_or((u32::MAX, [0; 3]));
    measure.awaited = match of_call(number, command as i32) {
        Awaited::Child => Awaited::Child,
        _ if wait.is_uninterruptible => Awaited::Disk,
        awaited => awaited,
    };
    if matches!(measure.awaited, Awaited::Futex | Awaited::FileLock) {
        measure.relay = wait
            .relay
            .map(|(tid, time)| (tid, wait.woken.saturating_sub(time)));
    }
    if measure.awaited == Awaited::Futex {
        let is_mutex =
            command as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT && value as u32 == CONTENDED;
        measure.futex = first;
        measure.owner = Some(wait.owner).filter(|&it| is_mutex && it > 0);
    }
}

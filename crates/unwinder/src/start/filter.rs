//! The system calls that the unwinder may make. Any other kills it.

use std::collections::BTreeMap;
use std::os::fd::RawFd;

use nix::libc;
use seccompiler::{
    BpfProgram, Error, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};
use unspool_sys::perf::bindings;

const ALLOWED: &[libc::c_long] = &[
    // Files from the broker, the spool, the capture, the workers' bell, and the count of lost records.
    libc::SYS_read,
    libc::SYS_pread64,
    libc::SYS_write,
    libc::SYS_pwrite64,
    libc::SYS_lseek,
    libc::SYS_fstat,
    libc::SYS_close,
    // The broker's answers, and the end of a capture on a socket.
    libc::SYS_recvmsg,
    libc::SYS_shutdown,
    // Sleeping, and waking from it after SIGSTOP.
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
    libc::SYS_ppoll,
    libc::SYS_restart_syscall,
    // The clock, where the vDSO cannot read it.
    libc::SYS_clock_gettime,
    // Channels between threads.
    libc::SYS_futex,
    libc::SYS_sched_yield,
    // The heap.
    libc::SYS_brk,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // The seeds of hash tables.
    libc::SYS_getrandom,
    // Exiting, and aborting.
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_sigaltstack,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_getpid,
    libc::SYS_gettid,
];

fn masked(argument: u8, mask: i32, value: i32) -> Result<SeccompCondition, Error> {
    let operation = SeccompCmpOp::MaskedEq(u64::from(mask as u32));
    Ok(SeccompCondition::new(
        argument,
        SeccompCmpArgLen::Dword,
        operation,
        u64::from(value as u32),
    )?)
}

fn one_of(argument: u8, values: &[i32]) -> Result<Vec<SeccompRule>, Error> {
    values
        .iter()
        .map(|&value| Ok(SeccompRule::new(vec![masked(argument, -1, value)?])?))
        .collect()
}

pub(super) fn install(broker_sockets: &[RawFd]) -> Result<(), Error> {
    let mut rules: BTreeMap<_, _> = ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    // The heap again: anonymous memory, never executable.
    let plain_memory = vec![
        masked(2, libc::PROT_EXEC, 0)?,
        masked(3, libc::MAP_ANONYMOUS, libc::MAP_ANONYMOUS)?,
    ];
    rules.insert(libc::SYS_mmap, vec![SeccompRule::new(plain_memory)?]);
    rules.insert(libc::SYS_madvise, one_of(2, &[libc::MADV_DONTNEED])?);
    // Starting and stopping our own events.
    rules.insert(
        libc::SYS_ioctl,
        one_of(1, &[bindings::ENABLE as i32, bindings::DISABLE as i32])?,
    );
    // The capture. It names no address, so it can only go to the socket's peer.
    let no_address = SeccompCondition::new(4, SeccompCmpArgLen::Qword, SeccompCmpOp::Eq, 0)?;
    rules.insert(libc::SYS_sendto, vec![SeccompRule::new(vec![no_address])?]);
    // An empty list of rules would allow any descriptor.
    if !broker_sockets.is_empty() {
        rules.insert(libc::SYS_sendmsg, one_of(0, broker_sockets)?);
    }
    // A debug build checks that a descriptor is open before it closes it.
    rules.insert(libc::SYS_fcntl, one_of(1, &[libc::F_GETFD])?);
    // `abort` signals its own process.
    rules.insert(libc::SYS_tgkill, one_of(0, &[std::process::id() as i32])?);

    let arch = std::env::consts::ARCH.try_into()?;
    let program: BpfProgram = SeccompFilter::new(
        rules,
        SeccompAction::KillProcess,
        SeccompAction::Allow,
        arch,
    )?
    .try_into()?;
    seccompiler::apply_filter_all_threads(&program)
}

//! Which system calls a confined process may make.

use std::collections::BTreeMap;
use std::io;

use nix::libc::{self, c_long};
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::{BpfProgram, SeccompCondition, SeccompFilter, SeccompRule};
use seccompiler::{SeccompAction as Action, SeccompCmpOp as CmpOp};

const WELL_FORMED: &str = "a rule tests one of a call's six arguments";

/// What any program needs that only computes, with the descriptors that it has.
const COMPUTING: &[c_long] = &[
    libc::SYS_read,
    libc::SYS_pread64,
    libc::SYS_write,
    libc::SYS_pwrite64,
    libc::SYS_lseek,
    libc::SYS_fstat,
    libc::SYS_close,
    // Answers from whoever opens its files.
    libc::SYS_recvmsg,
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

/// What no C library does by itself.
const HOSTILE: &[c_long] = &[
    libc::SYS_execve,
    libc::SYS_execveat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_fork,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_vfork,
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_send_signal,
    libc::SYS_setuid,
    libc::SYS_setresuid,
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
];

/// For each call, rules of which one must hold. With none, the call always counts.
type CallRules = BTreeMap<c_long, Vec<SeccompRule>>;

/// A seccomp filter. A call that it neither allows nor forbids fails with `ENOSYS`, since a newer
/// C library may try one and can do without. A forbidden call kills the process.
pub struct SyscallFilter {
    allowed: CallRules,
    forbidden: CallRules,
}

/// All tests of an `int` argument must hold.
fn rule(argument: u8, operation: CmpOp, values: &[i32]) -> SeccompRule {
    let test = |&it| SeccompCondition::new(argument, Dword, operation.clone(), (it as u32).into());
    let tests: Result<_, _> = values.iter().map(test).collect();
    tests.and_then(SeccompRule::new).expect(WELL_FORMED)
}

impl SyscallFilter {
    fn against_other_processes() -> Self {
        let (allowed, forbidden) = Default::default();
        let mut filter = Self { allowed, forbidden };
        // `abort` signals its own process.
        filter.allow_only_with(libc::SYS_tgkill, 0, &[std::process::id() as i32]);
        filter.forbid(HOSTILE);
        filter
    }

    /// Allows computing in memory that is never executable.
    pub fn for_computing() -> Self {
        let mut filter = Self::against_other_processes();
        filter.allow(COMPUTING);
        filter.forbid(&[libc::SYS_socket, libc::SYS_connect]);
        for call in [libc::SYS_mmap, libc::SYS_mprotect] {
            filter.allow_unless(call, 2, libc::PROT_EXEC, libc::PROT_EXEC);
        }
        filter.allow_with(libc::SYS_madvise, 2, &[libc::MADV_DONTNEED]);
        // A debug build checks that a descriptor is open before it closes it.
        filter.allow_with(libc::SYS_fcntl, 1, &[libc::F_GETFD]);
        filter
    }

    /// Allows these calls, whatever their arguments.
    pub fn allow(&mut self, calls: &[c_long]) {
        self.allowed.extend(calls.iter().map(|&it| (it, vec![])));
    }

    /// Forbids these calls.
    pub fn forbid(&mut self, calls: &[c_long]) {
        self.forbidden.extend(calls.iter().map(|&it| (it, vec![])));
    }

    /// Allows a call if an argument has one of these values.
    pub fn allow_with(&mut self, call: c_long, argument: u8, values: &[i32]) {
        for &value in values {
            let equals = rule(argument, CmpOp::Eq, &[value]);
            self.allowed.entry(call).or_default().push(equals);
        }
    }

    /// As [`Self::allow_with`], and forbids it otherwise.
    pub fn allow_only_with(&mut self, call: c_long, argument: u8, values: &[i32]) {
        self.allow_with(call, argument, values);
        let differs = (!values.is_empty()).then(|| rule(argument, CmpOp::Ne, values));
        self.forbidden.insert(call, Vec::from_iter(differs));
    }

    /// Allows a call, but forbids it if the bits of `mask` in an argument are as in `bits`.
    pub fn allow_unless(&mut self, call: c_long, argument: u8, mask: i32, bits: i32) {
        let matches = rule(argument, CmpOp::MaskedEq(mask as u64), &[bits]);
        self.allow(&[call]);
        self.forbidden.entry(call).or_default().push(matches);
    }

    /// Allows a call, but forbids it if an argument is not a null pointer.
    pub fn allow_without(&mut self, call: c_long, pointer: u8) {
        let test = SeccompCondition::new(pointer, Qword, CmpOp::Ne, 0).expect(WELL_FORMED);
        let is_given = SeccompRule::new(vec![test]).expect(WELL_FORMED);
        self.allow(&[call]);
        self.forbidden.insert(call, vec![is_given]);
    }

    /// For a process that talks to the network. The C library's resolver may load any module, so this
    /// only forbids what reaches other processes or privilege.
    pub fn install_for_network() -> io::Result<()> {
        let forbidden = Self::against_other_processes().forbidden;
        apply(forbidden, Action::KillProcess, Action::Allow)
    }

    /// Applies it to every thread.
    pub fn install(self) -> io::Result<()> {
        let missing = Action::Errno(libc::ENOSYS as u32);
        // Of two filters' verdicts the kernel takes the stricter.
        apply(self.forbidden, Action::KillProcess, Action::Allow)?;
        apply(self.allowed, Action::Allow, missing)
    }
}

fn apply(rules: CallRules, matched: Action, otherwise: Action) -> io::Result<()> {
    let load = || {
        let arch = std::env::consts::ARCH.try_into()?;
        let filter = SeccompFilter::new(rules, otherwise, matched, arch)?;
        seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)
    };
    load().map_err(|cause| io::Error::other(format!("cannot load the seccomp filter: {cause}")))
}

//! Which system calls a confined process may make.

use std::collections::BTreeMap;
use std::io;

use nix::libc::{self, c_long};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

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
    libc::SYS_socket,
    libc::SYS_connect,
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_kill,
    libc::SYS_setuid,
    libc::SYS_setresuid,
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
];

/// A comparison of the argument with this number.
type Test = (u8, SeccompCmpArgLen, SeccompCmpOp, u64);
/// For each call, lists of tests of which one must hold in full. With none, the call always counts.
type Rules = BTreeMap<c_long, Vec<Vec<Test>>>;

/// A seccomp filter. A call that it neither allows nor forbids fails with `ENOSYS`, since a newer
/// C library may try one and can do without. A forbidden call kills the process.
pub struct Filter {
    allowed: Rules,
    forbidden: Rules,
}

fn of_int(argument: u8, operation: SeccompCmpOp, value: i32) -> Test {
    (
        argument,
        SeccompCmpArgLen::Dword,
        operation,
        u64::from(value as u32),
    )
}

impl Filter {
    /// Allows computing in memory that is never executable.
    pub fn new() -> Self {
        let mut filter = Self {
            allowed: Rules::new(),
            forbidden: Rules::new(),
        };
        filter.allow(COMPUTING).forbid(HOSTILE);
        for call in [libc::SYS_mmap, libc::SYS_mprotect] {
            filter.allow_unless(call, 2, libc::PROT_EXEC, libc::PROT_EXEC);
        }
        filter.allow_with(libc::SYS_madvise, 2, &[libc::MADV_DONTNEED]);
        // A debug build checks that a descriptor is open before it closes it.
        filter.allow_with(libc::SYS_fcntl, 1, &[libc::F_GETFD]);
        // `abort` signals its own process.
        filter.allow_only_with(libc::SYS_tgkill, 0, &[std::process::id() as i32]);
        filter
    }

    /// Allows these calls, whatever their arguments.
    pub fn allow(&mut self, calls: &[c_long]) -> &mut Self {
        self.allowed
            .extend(calls.iter().map(|&call| (call, Vec::new())));
        self
    }

    /// Forbids these calls.
    pub fn forbid(&mut self, calls: &[c_long]) -> &mut Self {
        self.forbidden
            .extend(calls.iter().map(|&call| (call, Vec::new())));
        self
    }

    /// Allows a call if an argument has one of these values.
    pub fn allow_with(&mut self, call: c_long, argument: u8, values: &[i32]) {
        for &value in values {
            let test = of_int(argument, SeccompCmpOp::Eq, value);
            self.allowed.entry(call).or_default().push(vec![test]);
        }
    }

    /// As [`Self::allow_with`], and forbids it otherwise.
    pub fn allow_only_with(&mut self, call: c_long, argument: u8, values: &[i32]) {
        self.allow_with(call, argument, values);
        let differs = |&value| of_int(argument, SeccompCmpOp::Ne, value);
        let rule = (!values.is_empty()).then(|| values.iter().map(differs).collect());
        self.forbidden.insert(call, Vec::from_iter(rule));
    }

    /// Allows a call, but forbids it if the bits of `mask` in an argument are as in `bits`.
    pub fn allow_unless(&mut self, call: c_long, argument: u8, mask: i32, bits: i32) {
        let test = of_int(argument, SeccompCmpOp::MaskedEq(mask as u64), bits);
        self.allow(&[call])
            .forbidden
            .entry(call)
            .or_default()
            .push(vec![test]);
    }

    /// Allows a call, but forbids it if an argument is not a null pointer.
    pub fn allow_without(&mut self, call: c_long, pointer: u8) {
        let test = (pointer, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0);
        self.allow(&[call]).forbidden.insert(call, vec![vec![test]]);
    }

    /// For a process that talks to the network. The C library's resolver may load any module, so this
    /// only forbids what reaches other processes or privilege.
    pub fn install_for_network() -> io::Result<()> {
        let hostile = HOSTILE
            .iter()
            .filter(|it| ![libc::SYS_socket, libc::SYS_connect].contains(it));
        apply(
            hostile.map(|&call| (call, Vec::new())).collect(),
            SeccompAction::KillProcess,
            SeccompAction::Allow,
        )
        .map_err(|cause| io::Error::other(format!("cannot load the seccomp filter: {cause}")))
    }

    /// Applies it to every thread.
    pub fn install(self) -> io::Result<()> {
        let missing = SeccompAction::Errno(libc::ENOSYS as u32);
        // Of two filters' verdicts the kernel takes the stricter.
        apply(
            self.forbidden,
            SeccompAction::KillProcess,
            SeccompAction::Allow,
        )
        .and_then(|()| apply(self.allowed, SeccompAction::Allow, missing))
        .map_err(|cause| io::Error::other(format!("cannot load the seccomp filter: {cause}")))
    }
}

impl Default for Filter {
    fn default() -> Self {
        Self::new()
    }
}

fn apply(
    rules: Rules,
    matched: SeccompAction,
    otherwise: SeccompAction,
) -> seccompiler::Result<()> {
    let mut compiled = BTreeMap::new();
    for (call, alternatives) in rules {
        let compile = |tests: Vec<Test>| {
            let conditions = tests.into_iter().map(|(argument, size, operation, value)| {
                SeccompCondition::new(argument, size, operation, value)
            });
            SeccompRule::new(conditions.collect::<Result<_, _>>()?)
        };
        let alternatives: Result<_, _> = alternatives.into_iter().map(compile).collect();
        compiled.insert(call, alternatives?);
    }
    let arch = std::env::consts::ARCH.try_into()?;
    let program: BpfProgram = SeccompFilter::new(compiled, otherwise, matched, arch)?.try_into()?;
    seccompiler::apply_filter_all_threads(&program)
}

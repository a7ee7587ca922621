//! Placing probes. A probe goes with its descriptor, which only the unwinder keeps.

use std::ffi::CString;
use std::num::NonZero;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use nix::sys::stat::fstat;
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, fstatfs};
use unspool_perf::bpf_outputs::Collector;
use unspool_sandbox::open::link_to;
use unspool_sys::{bpf, empty_function};

use crate::files;
use crate::proc::TaskFolder;
use crate::protocol::MappingClaim;

/// The most requests of one recording that are granted. A busy allocator is probed anew twice a second.
const MAX_LINKS: usize = 1 << 22;
/// The cost is the median of so many rounds, of so many calls.
const ROUNDS: usize = 7;
const CALLS: u32 = 32;

/// The program that one recording's probes run.
#[derive(Debug)]
pub struct Prober {
    program: OwnedFd,
    /// The user whose files alone may have probes, if there is such a limit.
    only_uid: Option<u32>,
    links: AtomicUsize,
}

impl Prober {
    /// Also gives the nanoseconds that probes add to a call. None if the kernel has no probes that
    /// fire for all of a process's threads.
    pub(crate) fn load(
        collector: &Collector,
        for_heap: bool,
        only_uid: Option<u32>,
    ) -> Option<(Self, u64)> {
        let prober = Self {
            program: unspool_bpf::hits::load(collector, for_heap).ok()?,
            only_uid,
            links: AtomicUsize::new(0),
        };
        let cost = prober.measure().filter(|_| prober.follows_threads())?;
        Some((prober, cost))
    }

    /// Before Linux 6.10 they fired only for the main thread. The same change made a negative pid invalid.
    fn follows_threads(&self) -> bool {
        let tried = bpf::attach_to_code(
            self.program.as_fd(),
            c"/proc/self/exe",
            NonZero::<u32>::MAX,
            &[[0; 3]],
        );
        tried.is_err_and(|it| it.kind() == std::io::ErrorKind::InvalidInput)
    }

    fn attach(&self, file: &impl AsFd, pid: i32, sites: &[[u64; 3]]) -> Option<OwnedFd> {
        let path = CString::new(link_to(file).into_os_string().into_vec()).ok()?;
        bpf::attach_to_code(
            self.program.as_fd(),
            &path,
            NonZero::new(pid.try_into().ok()?)?,
            sites,
        )
        .ok()
    }

    /// It depends on the processor and its hypervisor more than tenfold. No ring is mapped yet, so these hits go nowhere.
    fn measure(&self) -> Option<u64> {
        let (pid, address) = (
            std::process::id() as i32,
            empty_function::call as *const () as u64,
        );
        let task = TaskFolder::open(pid)?;
        let code = task.find_executable(|it| (it.start..it.end).contains(&address))?;
        let sites = empty_function::ENDS.map(|it| [address - code.start + code.offset + it, 0, 0]);
        let claim = MappingClaim {
            tid: pid,
            ancestors: Vec::new(),
            start: code.start,
            end: code.end,
            inode: Some(code.inode),
            path: Vec::new(),
        };
        let file = files::through_process(&task, &claim, files::open_holder_of_elf)?.ok()?;
        let link = self.attach(&file, pid, &sites)?;
        let mut rounds = [(); ROUNDS].map(|()| {
            let start = Instant::now();
            (0..CALLS).for_each(|_| empty_function::call());
            start.elapsed() / CALLS
        });
        // Closing it waits for a grace period.
        let _ = std::thread::Builder::new().spawn(move || drop(link));
        Some(rounds.select_nth_unstable(ROUNDS / 2).1.as_nanos() as u64)
    }

    /// A probe stays with a process that goes on to a setuid program, and one in the wrong place would change
    /// that program's code. So a limited user gets them only in files that they could change anyway. An
    /// overlay may show another owner than that of the file which gets the probe.
    fn allows(&self, file: &OwnedFd) -> bool {
        self.only_uid.is_none_or(|uid| {
            fstat(file).is_ok_and(|it| it.st_uid == uid)
                && fstatfs(file).is_ok_and(|it| it.filesystem_type() != OVERLAYFS_SUPER_MAGIC)
        })
    }

    /// Probes a file in one process.
    pub(crate) fn place(
        &self,
        file: &OwnedFd,
        task: &TaskFolder,
        sites: &[[u64; 3]],
    ) -> Option<OwnedFd> {
        let is_allowed = self.allows(file) && self.links.fetch_add(1, Relaxed) < MAX_LINKS;
        let link = self.attach(file, task.pid().filter(|_| is_allowed)?, sites)?;
        // Its pid may have been another's by then.
        task.pid().map(|_| link)
    }
}

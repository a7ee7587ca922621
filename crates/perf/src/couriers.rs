//! Having BPF collect the stacks: its program, and the events that carry what it sends.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::libc;
use unspool_bpf::stacks::Collector;
pub use unspool_bpf::stacks::Options;
use unspool_bpf::waits::Scans;
use unspool_sys::perf::{self, Attributes, bindings as sys};

use crate::layout::field;
use crate::status::Status;

/// Why BPF cannot collect stacks.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum BpfError {
    #[error("BPF is refused: run as root or through the daemon, or in a container add CAP_BPF")]
    Denied,
    #[error("BPF needs Linux 6.1.40 or a later 6.1, or at least 6.4: upgrade the kernel")]
    OldKernel,
    #[error("the kernel cannot run the BPF program ({0}): use one with BTF and the BPF JIT")]
    Unsupported(io::Error),
}

impl From<io::Error> for BpfError {
    fn from(cause: io::Error) -> Self {
        match cause.raw_os_error() {
            Some(libc::EPERM) => Self::Denied,
            _ if Version::running() < Version(6, 1, 0) => Self::OldKernel,
            _ => Self::Unsupported(cause),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Version(u32, u32, u32);

impl Version {
    fn running() -> Self {
        let names = nix::sys::utsname::uname();
        names.map_or(Self(0, 0, 0), |it| {
            Self::of(
                &it.release().to_string_lossy(),
                &it.version().to_string_lossy(),
            )
        })
    }

    /// Debian's release always ends in `.0`, and the true one is in its version.
    fn of(release: &str, version: &str) -> Self {
        let text = version.split_once(" Debian ").map_or(release, |it| it.1);
        let mut parts = text.split(|it: char| !it.is_ascii_digit());
        let mut next = || parts.next().and_then(|it| it.parse().ok()).unwrap_or(0);
        Self(next(), next(), next())
    }

    /// In these, reading a process's memory from an interrupt can take a lock that the interrupted
    /// code holds, and hang the machine.
    fn may_deadlock(self) -> bool {
        (Self(5, 19, 0)..Self(6, 1, 40)).contains(&self)
            || (Self(6, 2, 0)..Self(6, 4, 0)).contains(&self)
    }
}

/// Whether this process lacks the capabilities that the program takes.
pub fn lacks_privilege() -> bool {
    const SYS_ADMIN: u64 = 1 << 21;
    const PERFMON_AND_BPF: u64 = 3 << 38;
    let own = Status::own().mask("CapEff").unwrap_or(0);
    own & SYS_ADMIN == 0 && own & PERFMON_AND_BPF != PERFMON_AND_BPF
}

/// The fields of the events in a ring that BPF writes to.
pub(crate) fn lean_fields(kernel: bool) -> u64 {
    if kernel { field::LEAN } else { field::DISCREET }
}

/// The program of one recording.
#[derive(Debug)]
pub struct Couriers {
    pub(crate) collector: Collector,
    /// For each CPU, the event through whose samples the program sends its parcels.
    pub events: Vec<(OwnedFd, i32)>,
    /// What stays attached only while these are open.
    pub links: Vec<OwnedFd>,
    /// If waits are traced, what reads those that are not over.
    pub scans: Option<Scans>,
}

impl Couriers {
    /// Loads the program for these CPUs. It runs once it has been attached to events.
    ///
    /// `tells_cgroups` must be as for those events, whose layout the couriers share.
    pub fn open(cpus: &[i32], options: Options<'_>, tells_cgroups: bool) -> Result<Self, BpfError> {
        if Version::running().may_deadlock() {
            return Err(BpfError::OldKernel);
        }
        let count = cpus.iter().max().map_or(0, |&last| last as usize + 1);
        let collector = Collector::load(count, options)?;
        let attributes = Attributes {
            kind: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_BPF_OUTPUT.into(),
            sample_period: 1,
            sample_type: lean_fields(options.kernel)
                | field::RAW
                | if tells_cgroups { field::CGROUP } else { 0 },
            read_format: sys::PERF_FORMAT_LOST.into(),
            clockid: Some(libc::CLOCK_MONOTONIC),
            sample_id_all: true,
            ..Attributes::default()
        };
        let open = |&cpu: &i32| {
            let event = perf::open(&attributes, -1, cpu, None, 0)?;
            collector.send_through(cpu, event.as_fd())?;
            Ok((event, cpu))
        };
        Ok(Self {
            events: cpus.iter().map(open).collect::<io::Result<_>>()?,
            collector,
            links: Vec::new(),
            scans: None,
        })
    }

    /// Attaches the program for good, also to the copies of the event that children inherit.
    pub fn attach(&self, event: BorrowedFd<'_>) -> io::Result<()> {
        perf::set_program(event, self.collector.program())
    }

    /// Attaches the program to another's event, until [`Self::links`] are dropped.
    pub fn borrow(&mut self, event: BorrowedFd<'_>) -> io::Result<()> {
        let link = unspool_sys::bpf::attach_to_event(self.collector.program(), event)?;
        self.links.push(link);
        Ok(())
    }

    /// The memory through which the program takes hints.
    pub fn hints(&self) -> BorrowedFd<'_> {
        self.collector.hints()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_that_may_hang_are_known_by_their_true_version() {
        for (release, version, may_deadlock) in [
            ("5.14.0-503.el9.x86_64", "#1 SMP", false),
            ("5.19.0-50-generic", "#50-Ubuntu SMP", true),
            ("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)", true),
            (
                "6.1.0-37-arm64",
                "#1 SMP Debian 6.1.140-1 (2025-05-22)",
                false,
            ),
            ("6.3.13", "#1", true),
            ("6.4.0-rc1", "#1", false),
        ] {
            let found = Version::of(release, version);
            assert_eq!(found.may_deadlock(), may_deadlock, "{found:?}");
        }
    }
}

//! Having BPF collect the stacks: its program, and the events that carry what it sends.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::libc;
pub use unspool_bpf::collector::Collector;
pub use unspool_bpf::options::Options;
pub use unspool_bpf::waits::Scanner;
use unspool_bpf::waits::Scans;
use unspool_sys::perf::{self, Attributes, bindings as sys};

use crate::kernel;
use crate::layout::field;
use crate::status::Status;
use crate::topology;

/// Why BPF cannot collect stacks.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum BpfError {
    #[error("BPF is refused: run as root or through the daemon, or in a container add CAP_BPF")]
    Denied,
    #[error("BPF needs Linux 6.4, a 6.1 from 6.1.40 on, or RHEL 9.4: upgrade the kernel")]
    OldKernel,
    #[error("the kernel cannot run the BPF program ({0}): use one with BTF and the BPF JIT")]
    Unsupported(io::Error),
}

impl From<io::Error> for BpfError {
    fn from(cause: io::Error) -> Self {
        match cause.raw_os_error() {
            Some(libc::EPERM) => Self::Denied,
            _ => Self::Unsupported(cause),
        }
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

/// The program, and how it is given a way to each CPU's ring.
#[derive(Clone, Debug)]
pub(crate) struct Dispatch {
    pub collector: Arc<Collector>,
    attributes: Attributes,
}

impl Dispatch {
    /// It takes the place of the CPU's last one.
    pub fn bpf_output(&self, cpu: i32) -> io::Result<OwnedFd> {
        let event = perf::open(&self.attributes, -1, cpu, None, 0)?;
        self.collector.send_through(cpu, event.as_fd())?;
        Ok(event)
    }
}

/// What the program and its events must be fit for.
#[derive(Default)]
pub(crate) struct Purpose {
    /// A program to use if it fits.
    pub spare: Option<Arc<Collector>>,
    pub is_for_tracepoint: bool,
    /// As for the events that sample, whose layout the output events share.
    pub tells_cgroups: bool,
    /// Whether a runtime is likely to be running already.
    pub needs_all_probes: bool,
}

/// The program of one recording.
#[derive(Debug)]
pub struct BpfOutputs {
    pub(crate) dispatch: Dispatch,
    /// For each online CPU, the event through whose samples the program sends its payloads.
    pub events: Vec<(OwnedFd, i32)>,
    /// What stays attached only while these are open.
    pub links: Vec<OwnedFd>,
    /// If waits are traced, what reads those that are not over.
    pub scans: Option<Scans>,
}

impl BpfOutputs {
    /// Loads the program for all tasks on these CPUs, unless the `spare` will do. It runs once it has
    /// been attached to events.
    pub fn open(
        cpus: &[i32],
        options: Options<'_>,
        spare: Option<Arc<Collector>>,
    ) -> Result<Self, BpfError> {
        let purpose = Purpose {
            spare,
            ..Purpose::default()
        };
        Self::open_for(purpose, cpus, options)
    }

    pub(crate) fn open_for(
        purpose: Purpose,
        cpus: &[i32],
        options: Options<'_>,
    ) -> Result<Self, BpfError> {
        if !kernel::is_fit_for_bpf() {
            return Err(BpfError::OldKernel);
        }
        let count = cpus.iter().max().map_or(0, |&last| last as usize + 1);
        let (probes, deferred) = (
            unspool_runtimes::probes(),
            unspool_runtimes::with_deferred_probes(),
        );
        let is_for_tracepoint = purpose.is_for_tracepoint;
        let collector = match purpose.spare.filter(|it| it.fits(count, is_for_tracepoint)) {
            Some(spare) => spare,
            None => Collector::load(count, is_for_tracepoint, probes, deferred)?.into(),
        };
        if purpose.needs_all_probes {
            collector.complete()?;
        }
        collector.configure(options)?;
        let attributes = Attributes {
            kind: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_BPF_OUTPUT.into(),
            sample_period: 1,
            sample_type: lean_fields(options.kernel)
                | field::RAW
                | if purpose.tells_cgroups {
                    field::CGROUP
                } else {
                    0
                },
            read_format: sys::PERF_FORMAT_LOST.into(),
            clockid: Some(libc::CLOCK_MONOTONIC),
            sample_id_all: true,
            ..Attributes::default()
        };
        let dispatch = Dispatch {
            collector,
            attributes,
        };
        let offline = topology::offline_cpus("/sys".as_ref());
        let online = cpus.iter().filter(|it| offline.binary_search(it).is_err());
        let open = |&cpu: &i32| Ok((dispatch.bpf_output(cpu)?, cpu));
        Ok(Self {
            events: online.map(open).collect::<io::Result<_>>()?,
            dispatch,
            links: Vec::new(),
            scans: None,
        })
    }

    /// Attaches the program for good, also to the copies of the event that children inherit.
    pub fn attach(&self, event: BorrowedFd<'_>) -> io::Result<()> {
        perf::set_program(event, self.dispatch.collector.program())
    }

    /// Attaches the program to another's event, until [`Self::links`] are dropped.
    pub fn borrow(&mut self, event: BorrowedFd<'_>) -> io::Result<()> {
        let link = unspool_sys::bpf::attach_to_event(self.dispatch.collector.program(), event)?;
        self.links.push(link);
        Ok(())
    }

    /// The program, which may have to be [completed](Collector::complete).
    pub fn collector(&self) -> Arc<Collector> {
        Arc::clone(&self.dispatch.collector)
    }

    /// The memory through which the program takes hints.
    pub fn hints(&self) -> BorrowedFd<'_> {
        self.dispatch.collector.hints()
    }
}

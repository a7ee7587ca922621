//! `perf_event_open` and the ioctls on its descriptors.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
pub use perf_event_open_sys::bindings;
use perf_event_open_sys::ioctls;

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    Ok(Errno::result(result)?)
}

/// The attributes of an event, limited to fields that never hold a pointer.
///
/// The kernel reads `config1` as an address for some kinds of event, so it cannot be set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are those of perf_event_open(2)")]
pub struct Attributes {
    pub kind: u32,
    pub config: u64,
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub wakeup_events: u32,
    /// Whether `wakeup_events` counts bytes instead.
    pub watermark: bool,
    /// `Some` sets `use_clockid`.
    pub clockid: Option<i32>,
    pub build_id: bool,
    pub cgroup: bool,
    pub comm: bool,
    pub context_switch: bool,
    pub disabled: bool,
    pub enable_on_exec: bool,
    pub exclude_idle: bool,
    pub exclude_kernel: bool,
    pub exclude_callchain_kernel: bool,
    pub inherit: bool,
    pub mmap: bool,
    pub mmap2: bool,
    pub sample_id_all: bool,
    pub task: bool,
}

impl Attributes {
    fn to_kernel(&self) -> bindings::perf_event_attr {
        let mut attr = bindings::perf_event_attr {
            size: size_of::<bindings::perf_event_attr>() as u32,
            type_: self.kind,
            config: self.config,
            ..Default::default()
        };
        attr.__bindgen_anon_1.sample_period = self.sample_period;
        attr.sample_type = self.sample_type;
        attr.read_format = self.read_format;
        attr.sample_regs_user = self.sample_regs_user;
        attr.sample_stack_user = self.sample_stack_user;
        attr.__bindgen_anon_2.wakeup_events = self.wakeup_events;
        attr.clockid = self.clockid.unwrap_or(0);
        attr.set_use_clockid(self.clockid.is_some().into());
        attr.set_build_id(self.build_id.into());
        attr.set_cgroup(self.cgroup.into());
        attr.set_comm(self.comm.into());
        attr.set_context_switch(self.context_switch.into());
        attr.set_disabled(self.disabled.into());
        attr.set_enable_on_exec(self.enable_on_exec.into());
        attr.set_exclude_idle(self.exclude_idle.into());
        attr.set_exclude_kernel(self.exclude_kernel.into());
        attr.set_exclude_hv(self.exclude_kernel.into());
        attr.set_exclude_callchain_kernel(self.exclude_callchain_kernel.into());
        attr.set_inherit(self.inherit.into());
        attr.set_mmap(self.mmap.into());
        attr.set_mmap2(self.mmap2.into());
        attr.set_sample_id_all(self.sample_id_all.into());
        attr.set_watermark(self.watermark.into());
        attr.set_task(self.task.into());
        attr
    }
}

/// Calls `perf_event_open`. The descriptor is always close-on-exec.
pub fn open(
    attributes: &Attributes,
    pid: i32,
    cpu: i32,
    group: Option<BorrowedFd<'_>>,
    flags: u64,
) -> io::Result<OwnedFd> {
    let mut attr = attributes.to_kernel();
    let group = group.map_or(-1, |group| group.as_raw_fd());
    let flags = flags | u64::from(bindings::PERF_FLAG_FD_CLOEXEC);
    // SAFETY: `attr` is initialized, states its own size, and holds no pointer.
    let fd = check(unsafe {
        perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, group, flags as libc::c_ulong)
    })?;
    // SAFETY: the kernel has just given us this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Opens a probe on the entry of a kernel's function. `kind` is the number of the source `kprobe`.
pub fn open_kprobe(kind: u32, function: &std::ffi::CStr) -> io::Result<OwnedFd> {
    let mut attr = Attributes::default().to_kernel();
    attr.type_ = kind;
    attr.__bindgen_anon_3.kprobe_func = function.as_ptr().expose_provenance() as u64;
    let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` states its own size, and its one pointer is to text that outlives the call.
    let fd = check(unsafe { perf_event_open_sys::perf_event_open(&mut attr, -1, 0, -1, flags) })?;
    // SAFETY: the kernel has just given us this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Whether a descriptor is a perf event. Ask before any ioctl on a stranger's descriptor.
pub fn is_event(fd: BorrowedFd<'_>) -> bool {
    std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd()))
        .is_ok_and(|target| target.as_os_str() == "anon_inode:[perf_event]")
}

/// The number that tells this event from every other since boot.
pub fn id(event: BorrowedFd<'_>) -> io::Result<u64> {
    let mut id = 0;
    // SAFETY: the request writes one `u64`, and `id` is one.
    check(unsafe { ioctls::ID(event.as_raw_fd(), &mut id) })?;
    Ok(id)
}

/// Starts an event and the copies of it that children inherited.
pub fn enable(event: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the request takes a number and touches none of our memory.
    check(unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) }).map(drop)
}

/// Stops an event and the copies of it that children inherited.
pub fn disable(event: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the request takes a number and touches none of our memory.
    check(unsafe { ioctls::DISABLE(event.as_raw_fd(), 0) }).map(drop)
}

/// Sends an event's records to the ring of `owner`, which must already be mapped.
pub fn redirect(event: BorrowedFd<'_>, owner: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the request takes a descriptor and touches none of our memory.
    check(unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd()) }).map(drop)
}

/// Has a BPF program run at each sample of an event, and of the copies that children inherit.
pub fn set_program(event: BorrowedFd<'_>, program: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the request takes a descriptor and touches none of our memory.
    check(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
}

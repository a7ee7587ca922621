//! The `bpf` system call. The kernel's verifier is what makes any program safe to load.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;

// The commands, from linux/bpf.h.
const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const PROG_LOAD: i32 = 5;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const BTF_LOAD: i32 = 18;
const MAP_FREEZE: i32 = 22;
const LINK_CREATE: i32 = 28;
const ITER_CREATE: i32 = 33;
const ATTACH_TO_PERF_EVENT: u32 = 41;
/// The `bpf_attach_type` of a tracepoint whose arguments have types.
pub const ATTACH_TO_TRACEPOINT: u32 = 23;
/// That of an iterator.
pub const ATTACH_TO_ITERATOR: u32 = 28;

/// That of a program for probes in user code.
pub const ATTACH_TO_UPROBES: u32 = 48;

/// The kernel lends its helpers only to a program whose licence agrees with its own, as MIT does.
const LICENCE: &CStr = c"Dual MIT/GPL";

/// # Safety
///
/// `attributes` must be the start of `union bpf_attr` for the command, and its pointers valid.
unsafe fn bpf<T>(command: i32, attributes: &mut T) -> io::Result<RawFd> {
    let attributes = std::ptr::from_mut(attributes);
    // SAFETY: the kernel touches only the size given, and takes the fields after it to be 0.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) };
    Ok(Errno::result(result)? as RawFd)
}

/// # Safety
///
/// As for [`bpf`], with a command that returns a new descriptor.
unsafe fn create<T>(command: i32, mut attributes: T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for both.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, &mut attributes)?)) }
}

fn address<T>(items: &[T]) -> u64 {
    match items {
        [] => 0,
        _ => items.as_ptr().expose_provenance() as u64,
    }
}

fn number(fd: BorrowedFd<'_>) -> u32 {
    fd.as_raw_fd() as u32
}

fn load_types(types: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the one pointer comes with its size, and outlives the call.
    unsafe { create(BTF_LOAD, [address(types), 0, types.len() as u64]) }
}

/// A map whose keys have 32 bits.
#[derive(Debug)]
pub struct Array {
    fd: OwnedFd,
    value_size: usize,
}

impl Array {
    /// Programs cannot write to it.
    pub const READ_ONLY: u32 = 1 << 7;
    /// It can be made [`Shared`].
    pub const MAPPABLE: u32 = 1 << 10;

    fn of_type(kind: u32, value_size: usize, count: usize, flags: u32) -> io::Result<Self> {
        let attributes = [kind, 4, value_size as u32, count as u32, flags];
        // SAFETY: the attributes hold no pointer.
        let fd = unsafe { create(MAP_CREATE, attributes)? };
        Ok(Self { fd, value_size })
    }

    /// An array of zeroed values.
    pub fn new(value_size: usize, count: usize, flags: u32) -> io::Result<Self> {
        Self::of_type(2, value_size, count, flags)
    }

    /// An array of perf events, which it keeps for as long as a program uses it.
    pub fn of_events(count: usize) -> io::Result<Self> {
        const PRESERVE_ELEMENTS: u32 = 1 << 11;
        Self::of_type(4, size_of::<RawFd>(), count, PRESERVE_ELEMENTS)
    }

    /// An array with room for one program, which it keeps only while it is open.
    pub fn of_program() -> io::Result<Self> {
        Self::of_type(3, size_of::<RawFd>(), 1, 0)
    }

    /// An array with room for one cgroup, by its folder.
    pub fn of_cgroup() -> io::Result<Self> {
        Self::of_type(8, size_of::<RawFd>(), 1, 0)
    }

    /// A value for each task that has been given one, by its pidfd. The first two of `types` must
    /// be a number of 32 bits and the value.
    pub fn of_tasks(types: &[u8], value_size: usize) -> io::Result<Self> {
        const TASK_STORAGE: u32 = 29;
        const ON_DEMAND: u32 = 1;
        let types = load_types(types)?;
        let mut attributes = [0; 15];
        attributes[..5].copy_from_slice(&[TASK_STORAGE, 4, value_size as u32, 0, ON_DEMAND]);
        attributes[12..].copy_from_slice(&[number(types.as_fd()), 1, 2]);
        // SAFETY: the attributes hold no pointer.
        let fd = unsafe { create(MAP_CREATE, attributes)? };
        Ok(Self { fd, value_size })
    }

    /// Replaces one value, which must have the array's size.
    pub fn set(&self, index: u32, value: &[u8]) -> io::Result<()> {
        #[repr(C)]
        struct Update([u32; 2], u64, u64);
        if value.len() != self.value_size {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let key = [index];
        let mut update = Update([number(self.as_fd()), 0], address(&key), address(value));
        // SAFETY: the key and the value have the map's sizes, and outlive the call.
        unsafe { bpf(MAP_UPDATE_ELEM, &mut update).map(drop) }
    }

    /// Makes one value all zeros.
    pub fn zero(&self, index: u32) -> io::Result<()> {
        self.set(index, &vec![0; self.value_size])
    }

    /// Lets go of an event, or of a task's value, if there is one.
    pub fn remove(&self, index: u32) -> io::Result<()> {
        #[repr(C)]
        struct Delete([u32; 2], u64);
        let key = [index];
        let mut delete = Delete([number(self.as_fd()), 0], address(&key));
        // SAFETY: the key has the map's size, and outlives the call.
        match unsafe { bpf(MAP_DELETE_ELEM, &mut delete) } {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
            _ => Ok(()),
        }
    }

    /// Forbids any further change by the system call.
    pub fn freeze(&self) -> io::Result<()> {
        // SAFETY: the attributes hold no pointer.
        unsafe { bpf(MAP_FREEZE, &mut number(self.as_fd())).map(drop) }
    }
}

impl AsFd for Array {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The memory of an array, which programs may use at any moment.
#[derive(Debug)]
pub struct Shared(MmapRaw);

impl Shared {
    /// Maps the first `words` words of a [mappable](Array::MAPPABLE) array.
    pub fn map(array: BorrowedFd<'_>, words: usize) -> io::Result<Self> {
        MmapOptions::new().len(8 * words).map_raw(&array).map(Self)
    }

    /// Its words.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, lives as long as `self`, and is reached only as atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}

/// What [`load`] takes.
#[derive(Debug)]
pub struct Program<'a> {
    /// Its `bpf_prog_type`.
    pub kind: u32,
    /// Its `bpf_attach_type` and the number of the kernel's type that it is for, or zeros.
    pub target: (u32, u32),
    /// Whether it may wait for a page.
    pub may_sleep: bool,
    /// What `bpftool prog` lists, of at most 15 bytes.
    pub name: &'a str,
    /// Its instructions.
    pub code: &'a [[u8; 8]],
    /// Its types, in the kernel's format. Without them, the next two must be empty.
    pub types: &'a [u8],
    /// Each function's first instruction and type.
    pub functions: &'a [[u32; 2]],
    /// The loads whose offsets the kernel is to fill in, as `bpf_core_relo`.
    pub relocations: &'a [[u32; 4]],
}

#[derive(Default)]
#[repr(C)]
struct ProgramLoad {
    kind: u32,
    count: u32,
    code: u64,
    licence: u64,
    log_level: u32,
    log_size: u32,
    log: u64,
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    device: u32,
    attach_type: u32,
    types: u32,
    function_size: u32,
    functions: u64,
    function_count: u32,
    lines: [u32; 4],
    attach_target: u32,
    attach_target_owner: u32,
    relocation_count: u32,
    descriptors: u64,
    relocations: u64,
    relocation_size: u32,
    log_used: u32,
}

/// Has the kernel verify and compile a program. The verifier's reasoning goes into `log`.
pub fn load(program: &Program<'_>, log: &mut [u8]) -> io::Result<OwnedFd> {
    const SLEEPABLE: u32 = 1 << 4;
    let types = (!program.types.is_empty()).then(|| load_types(program.types));
    let types = types.transpose()?;
    let mut name = [0; 16];
    (name.iter_mut().take(15).zip(program.name.bytes())).for_each(|(to, from)| *to = from);
    let size_if_any = |count: usize, size: u32| size * u32::from(count > 0);
    let attributes = ProgramLoad {
        kind: program.kind,
        count: program.code.len() as u32,
        code: address(program.code),
        licence: address(LICENCE.to_bytes_with_nul()),
        log_level: size_if_any(log.len(), 1),
        log_size: log.len() as u32,
        log: size_if_any(log.len(), 1) as u64 * log.as_mut_ptr().expose_provenance() as u64,
        name,
        flags: u32::from(program.may_sleep) * SLEEPABLE,
        attach_type: program.target.0,
        attach_target: program.target.1,
        types: types.as_ref().map_or(0, |fd| number(fd.as_fd())),
        function_size: size_if_any(program.functions.len(), 8),
        functions: address(program.functions),
        function_count: program.functions.len() as u32,
        relocation_count: program.relocations.len() as u32,
        relocations: address(program.relocations),
        relocation_size: size_if_any(program.relocations.len(), 16),
        ..ProgramLoad::default()
    };
    // SAFETY: each pointer comes with its size and outlives the call, and only the log is written.
    unsafe { create(PROG_LOAD, attributes) }
}

/// Runs a program at a raw tracepoint until the descriptor that it returns is closed. One that was
/// loaded for a target takes no name.
pub fn attach_to_tracepoint(program: BorrowedFd<'_>, name: Option<&CStr>) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct TracepointOpen(u64, [u32; 2]);
    let name = name.map_or(&[][..], CStr::to_bytes_with_nul);
    let open = TracepointOpen(address(name), [number(program), 0]);
    // SAFETY: any name ends in a NUL, and outlives the call.
    unsafe { create(RAW_TRACEPOINT_OPEN, open) }
}

/// Runs a program at each of an event's samples until the descriptor that it returns is closed.
pub fn attach_to_event(program: BorrowedFd<'_>, event: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let attributes = [number(program), number(event), ATTACH_TO_PERF_EVENT];
    // SAFETY: the attributes hold no pointer.
    unsafe { create(LINK_CREATE, attributes) }
}

/// Runs a program whenever a thread of one process reaches one of some instructions in a file, until the
/// descriptor that it returns is closed. Each has its offset, that of a semaphore or 0, and a cookie.
///
/// An offset in the middle of an instruction corrupts that process.
pub fn attach_to_code(
    program: BorrowedFd<'_>,
    path: &CStr,
    pid: std::num::NonZeroU32,
    sites: &[[u64; 3]],
) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Link([u32; 4], u64, [u64; 3], [u32; 4]);
    let columns = [0, 1, 2].map(|at| Vec::from_iter(sites.iter().map(|it| it[at])));
    let link = Link(
        [number(program), 0, ATTACH_TO_UPROBES, 0],
        address(path.to_bytes_with_nul()),
        columns.each_ref().map(|it| address(it)),
        [sites.len() as u32, 0, pid.get(), 0],
    );
    // SAFETY: the path ends in a NUL, each column has the count that is given, and all outlive the call.
    unsafe { create(LINK_CREATE, link) }
}

/// A file whose reading runs a program once for each thread of a process, or of the machine.
pub fn iterate_tasks(program: BorrowedFd<'_>, pid: Option<i32>) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Link([u32; 4], u64, [u32; 2]);
    let thread_process_and_pidfd = [0, pid.unwrap_or(0), 0];
    let link = Link(
        [number(program), 0, ATTACH_TO_ITERATOR, 0],
        address(&thread_process_and_pidfd),
        [size_of_val(&thread_process_and_pidfd) as u32, 0],
    );
    // SAFETY: the one pointer comes with its size, and outlives the call.
    let link = unsafe { create(LINK_CREATE, link)? };
    // SAFETY: the attributes hold no pointer.
    unsafe { create(ITER_CREATE, number(link.as_fd())) }
}

/// Makes a program the filter of a socket.
pub fn attach_to_socket(program: BorrowedFd<'_>, socket: BorrowedFd<'_>) -> io::Result<()> {
    let number = program.as_raw_fd();
    // SAFETY: the option's value is one `int`, which outlives the call.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_ATTACH_BPF,
            (&raw const number).cast(),
            size_of::<RawFd>() as libc::socklen_t,
        )
    };
    Ok(Errno::result(result).map(drop)?)
}

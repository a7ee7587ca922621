//! Asking the kernel for the symbol at one address, which only BPF can do.
//!
//! The program prints `%pS` into a shared page. It is the filter of a private socket, so running
//! it takes one `send`: no privilege, and no `bpf` call.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;

/// The shared value holds the address, and then the text.
const TEXT_OFFSET: usize = size_of::<u64>();
/// The kernel's longest name has 511 bytes, and a module's 55.
pub const MAX_TEXT: usize = 1016;
const FORMAT: &CStr = c"%pS";
/// The kernel lends `snprintf` only to a program whose licence agrees with its own, as MIT does.
const LICENCE: &CStr = c"Dual MIT/GPL";
/// What `bpftool prog` lists.
const NAME: [u8; 16] = *b"unspool_symbol\0\0";

// From linux/bpf.h.
const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const PROG_LOAD: i32 = 5;
const MAP_FREEZE: i32 = 22;
const MAP_TYPE_ARRAY: u32 = 2;
const F_RDONLY_PROG: u32 = 1 << 7;
const F_MMAPABLE: u32 = 1 << 10;
const PROG_TYPE_SOCKET_FILTER: u32 = 1;
const PSEUDO_MAP_VALUE: u8 = 2;
const FUNC_SNPRINTF: i32 = 165;

#[repr(C)]
struct MapUpdate {
    map: u32,
    padding: u32,
    key: u64,
    value: u64,
}

#[repr(C)]
struct ProgramLoad {
    kind: u32,
    count: u32,
    instructions: u64,
    licence: u64,
    log_version_and_flags: [u64; 3],
    name: [u8; 16],
}

/// The operation, the two registers, an offset and a number.
#[repr(C)]
struct Instruction(u8, u8, i16, i32);

impl Instruction {
    const EXIT: Self = Self(0x95, 0, 0, 0);

    fn set(register: u8, number: usize) -> Self {
        Self(0xb7, register, 0, number as i32)
    }

    fn call(helper: i32) -> Self {
        Self(0x85, 0, 0, helper)
    }

    fn point(register: u8, map: &OwnedFd, offset: usize) -> [Self; 2] {
        [
            Self(0x18, PSEUDO_MAP_VALUE << 4 | register, 0, map.as_raw_fd()),
            Self(0, 0, 0, offset as i32),
        ]
    }
}

/// # Safety
///
/// `attributes` must be the start of `union bpf_attr` for the command, and its pointers valid.
unsafe fn bpf<T>(command: i32, attributes: &T) -> io::Result<RawFd> {
    let attributes = std::ptr::from_ref(attributes);
    // SAFETY: the kernel reads only the size given, and takes the fields after it to be 0.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) };
    Ok(Errno::result(result)? as RawFd)
}

/// An array of one value.
fn create_map(size: usize, flags: u32) -> io::Result<OwnedFd> {
    let attributes = [MAP_TYPE_ARRAY, 4, size as u32, 1, flags];
    // SAFETY: the attributes hold no pointer, and the result is a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(MAP_CREATE, &attributes)?)) }
}

/// The verifier takes a format only from a map that can no longer change.
fn create_constant(bytes: &[u8]) -> io::Result<OwnedFd> {
    let (map, key) = (create_map(bytes.len(), F_RDONLY_PROG)?, 0u32);
    let update = MapUpdate {
        map: map.as_raw_fd() as u32,
        padding: 0,
        key: (&raw const key).expose_provenance() as u64,
        value: bytes.as_ptr().expose_provenance() as u64,
    };
    // SAFETY: the key and the value have the map's sizes, and outlive the call.
    unsafe {
        bpf(MAP_UPDATE_ELEM, &update)?;
        bpf(MAP_FREEZE, &update.map)?;
    }
    Ok(map)
}

fn load_program(shared: &OwnedFd) -> io::Result<OwnedFd> {
    let format = create_constant(FORMAT.to_bytes_with_nul())?;
    let mut program = Vec::new();
    program.extend(Instruction::point(1, shared, TEXT_OFFSET));
    program.push(Instruction::set(2, MAX_TEXT));
    program.extend(Instruction::point(3, &format, 0));
    program.extend(Instruction::point(4, shared, 0));
    program.push(Instruction::set(5, size_of::<u64>()));
    program.push(Instruction::call(FUNC_SNPRINTF));
    // It drops the packet, so the socket never fills.
    program.extend([Instruction::set(0, 0), Instruction::EXIT]);
    let load = ProgramLoad {
        kind: PROG_TYPE_SOCKET_FILTER,
        count: program.len() as u32,
        instructions: program.as_ptr().expose_provenance() as u64,
        licence: LICENCE.as_ptr().expose_provenance() as u64,
        log_version_and_flags: [0; 3],
        name: NAME,
    };
    // SAFETY: the instructions and the licence outlive the call, whose result is a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(PROG_LOAD, &load)?)) }
}

/// A loaded program that describes kernel addresses.
#[derive(Debug)]
pub struct SymbolLookup {
    shared: MmapRaw,
    sender: UnixDatagram,
    _filtered: UnixDatagram,
}

impl SymbolLookup {
    /// It takes Linux 5.13, and `CAP_SYS_ADMIN` or both `CAP_BPF` and `CAP_PERFMON`.
    pub fn load() -> io::Result<Self> {
        let map = create_map(TEXT_OFFSET + MAX_TEXT, F_MMAPABLE)?;
        let program = load_program(&map)?;
        let (sender, filtered) = UnixDatagram::pair()?;
        sender.set_nonblocking(true)?;
        let number = program.as_raw_fd();
        // SAFETY: the option's value is one `int`, which outlives the call.
        Errno::result(unsafe {
            libc::setsockopt(
                filtered.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_ATTACH_BPF,
                (&raw const number).cast(),
                size_of::<RawFd>() as libc::socklen_t,
            )
        })?;
        let mut options = MmapOptions::new();
        Ok(Self {
            shared: options.len(TEXT_OFFSET + MAX_TEXT).map_raw(&map)?,
            sender,
            _filtered: filtered,
        })
    }

    /// The kernel's words: `name+0x10/0x80 [module]`, or `0xffff…` where it knows no symbol.
    pub fn describe<'t>(
        &mut self,
        address: u64,
        text: &'t mut [u8; MAX_TEXT],
    ) -> io::Result<&'t [u8]> {
        let start = self.shared.as_mut_ptr();
        // SAFETY: the mapping is aligned, and has room for the address and the text. The program
        // writes to it only during `send`.
        unsafe {
            start.cast::<u64>().write(address);
            start.add(TEXT_OFFSET).write(0);
            self.sender.send(&[0])?;
            std::ptr::copy_nonoverlapping(start.add(TEXT_OFFSET), text.as_mut_ptr(), MAX_TEXT);
        }
        let text = CStr::from_bytes_until_nul(text).map_err(io::Error::other)?;
        Ok(text.to_bytes())
    }
}

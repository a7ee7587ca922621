//! Read-only file mappings that survive the truncation of their file.
//!
//! Touching a mapped page past a file's end raises `SIGBUS`. The first mapping installs a handler
//! that puts a page of zeros there instead, and passes every other `SIGBUS` on to the handler
//! that was there before.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use memmap2::{Mmap, UncheckedAdvice};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// The most files that can be mapped at once. The handler cannot allocate, so its table is fixed.
pub const MAX_MAPPED_FILES: usize = 8192;

struct GuardedRange {
    taken: AtomicBool,
    start: AtomicUsize,
    end: AtomicUsize,
    truncated: AtomicBool,
}

static SLOTS: [GuardedRange; MAX_MAPPED_FILES] = [const {
    GuardedRange {
        taken: AtomicBool::new(false),
        start: AtomicUsize::new(0),
        end: AtomicUsize::new(0),
        truncated: AtomicBool::new(false),
    }
}; MAX_MAPPED_FILES];
static PREVIOUS: OnceLock<nix::Result<SigAction>> = OnceLock::new();

/// A whole file, mapped for reading. Bytes that are cut off the file later read as zeros.
pub struct MappedFile {
    map: Mmap,
    slot: &'static GuardedRange,
}

impl MappedFile {
    /// Maps `file`, which need not stay open.
    pub fn new(file: &File) -> io::Result<Self> {
        (*PREVIOUS.get_or_init(install_handler))?;
        // SAFETY: the mapping is read-only, and the handler below covers truncation. Another
        // process can still rewrite the bytes; callers treat them as untrusted input.
        let map = unsafe { Mmap::map(file) }?;
        let slot = SLOTS
            .iter()
            .find(|slot| !slot.taken.swap(true, SeqCst))
            .ok_or_else(|| io::Error::other("too many files are mapped at once"))?;
        slot.truncated.store(false, SeqCst);
        slot.start.store(map.as_ptr() as usize, SeqCst);
        slot.end.store(map.as_ptr() as usize + map.len(), SeqCst);
        Ok(Self { map, slot })
    }

    /// Whether a read has met a page that the file no longer has.
    pub fn was_truncated(&self) -> bool {
        self.slot.truncated.load(SeqCst)
    }

    /// Takes `range` out of this process's resident memory. It stays readable.
    pub fn release(&self, range: Range<usize>) {
        if range.start < range.end && range.end <= self.map.len() {
            // SAFETY: the range is inside a mapping that is never written, so its pages come
            // back from the file unchanged.
            let _ = unsafe {
                self.map
                    .unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len())
            };
        }
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        self.slot.end.store(0, SeqCst);
        self.slot.taken.store(false, SeqCst);
    }
}

fn install_handler() -> nix::Result<SigAction> {
    let action = SigAction::new(
        SigHandler::SigAction(on_bus_error),
        SaFlags::SA_ONSTACK,
        SigSet::empty(),
    );
    // SAFETY: the handler uses only atomics, `getauxval` and async-signal-safe system calls.
    unsafe { sigaction(Signal::SIGBUS, &action) }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to an `SA_SIGINFO` handler.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr() as usize) };
    let ours = SLOTS
        .iter()
        .find(|slot| (slot.start.load(SeqCst)..slot.end.load(SeqCst)).contains(&address));
    if let Some(slot) = ours.filter(|_| code == libc::BUS_ADRERR) {
        let size = crate::runtime::page_size();
        let page = (address & !(size - 1)) as *mut c_void;
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the page belongs to a live `MappedFile`, which unmaps it with the rest.
        if unsafe { libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) } != libc::MAP_FAILED {
            slot.truncated.store(true, SeqCst);
            return;
        }
    }
    let previous = PREVIOUS.get().copied().and_then(Result::ok);
    match previous.map(|old| old.handler()) {
        Some(SigHandler::SigAction(handler)) => handler(signal, info, context),
        Some(SigHandler::Handler(handler)) => handler(signal),
        // SAFETY: both calls are async-signal-safe, and end the process as if we were not here.
        _ => unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        },
    }
}

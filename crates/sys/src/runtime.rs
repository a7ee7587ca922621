//! Facts about this process, and settings of its C library.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// The nanoseconds of the clock that records have, which stands still in a suspend.
pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |it| Duration::from(it).as_nanos() as u64)
}

/// The size of a page in bytes.
pub fn page_size() -> usize {
    // SAFETY: `getauxval` only reads the vector that the kernel left at start-up.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// How many bits a user's addresses have. The main stack is at the top of them.
pub fn address_bits() -> u32 {
    // SAFETY: as in `page_size`.
    u64::BITS - (unsafe { libc::getauxval(libc::AT_RANDOM) } as u64).leading_zeros()
}

/// The image of this process's vDSO, which every process of the same word size shares.
pub fn vdso() -> Option<&'static [u8]> {
    const SECTION_TABLE: usize = 0x28;
    const SECTION_SIZE: usize = 0x3a;
    const SECTION_COUNT: usize = 0x3c;
    // SAFETY: as in `page_size`.
    let base = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as *const u8;
    if base.is_null() || size_of::<usize>() != 8 {
        return None;
    }
    // SAFETY: the kernel maps a whole, read-only ELF64 image at `base` for the life of the
    // process. It starts with its header and ends with its section table.
    unsafe {
        let table = base.add(SECTION_TABLE).cast::<u64>().read() as usize;
        let size = usize::from(base.add(SECTION_SIZE).cast::<u16>().read());
        let count = usize::from(base.add(SECTION_COUNT).cast::<u16>().read());
        Some(std::slice::from_raw_parts(base, table + size * count))
    }
}

/// Makes `malloc` share one heap among threads, and give large blocks straight back.
///
/// By default glibc reserves 64 MiB for each thread, reads `/proc` and `/sys` to manage those
/// heaps, and keeps freed blocks of up to 32 MiB.
pub fn keep_heap_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes numbers, and locks the heap itself.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

/// Gives the heap's free pages back to the kernel, so that a process that runs for months does
/// not stay at its peak. Each then costs a fault when it is next used.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes a number, and locks the heap itself.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Hints that the cache line where `value` starts will be read soon.
#[inline]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can see, and every x86-64 has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// Raises the priority of this thread and of those that it starts, if it has the right to.
pub fn try_raise_priority(steps: i32) {
    // SAFETY: `nice` takes a number.
    unsafe { libc::nice(-steps) };
}

//! The libraries that are preloaded into a program, and waiting on the memory that they share.
//!
//! They are in C, in `preload/`, since stable Rust has no thread-local storage that is safe inside `malloc`.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

/// The shared memory and its records.
pub mod layout {
    include!("layout.rs");
}

/// The library that reports allocations.
pub static HEAP_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/heap.so"));
/// The library that reports the calls of a program built with `-finstrument-functions`.
pub static TRACE_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/trace.so"));

/// Sleeps while the low half of a word that processes share is 1, for no longer than `timeout`.
pub fn wait(word: &AtomicU64, timeout: Duration) {
    let timeout = nix::sys::time::TimeSpec::from(timeout);
    let timeout: *const libc::timespec = timeout.as_ref();
    // SAFETY: the kernel only reads the word and the time, which both outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, 1, timeout) };
}

/// Ends the sleep of whoever [waits](wait) on this word.
pub fn wake(word: &AtomicU64) {
    // SAFETY: the kernel takes the address as a key, and touches no memory.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, 1) };
}

//! What a child does between fork and exec, and signals.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

/// Makes the command's process stop just before its exec, and returns the socket that frees it.
///
/// The process sends its pid as four bytes and waits for one byte. If the socket is shut down
/// instead, it exits. `spawn` blocks until then, and the socket must stay open until it returns.
pub fn hold_before_exec(command: &mut Command) -> io::Result<UnixStream> {
    let (ours, mut theirs) = UnixStream::pair()?;
    let ours_in_child = ours.as_raw_fd();
    let wait = move || {
        // SAFETY: this closes the child's own copy, which nothing else in the child uses. While
        // it is open the child would not notice its parent's death.
        unsafe { libc::close(ours_in_child) };
        let freed = theirs
            .write_all(&std::process::id().to_ne_bytes())
            .and_then(|()| theirs.read_exact(&mut [0]));
        if freed.is_err() {
            // SAFETY: `_exit` is async-signal-safe, and runs none of the parent's exit handlers.
            unsafe { libc::_exit(libc::EXIT_FAILURE) };
        }
        Ok(())
    };
    // SAFETY: the closure makes system calls only. It neither allocates nor locks.
    unsafe { command.pre_exec(wait) };
    Ok(ours)
}

/// Makes the command's process start with these signals ignored.
pub fn ignore_signals(command: &mut Command, signals: Vec<i32>) {
    let ignore = move || {
        for &signal in &signals {
            // SAFETY: `SIG_IGN` is no handler, so no code of ours can run because of it.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: the closure only calls `signal`, which is async-signal-safe.
    unsafe { command.pre_exec(ignore) };
}

/// Sends a signal to the process behind a pidfd.
pub fn send_signal(pidfd: BorrowedFd<'_>, signal: i32) -> io::Result<()> {
    let no_info = std::ptr::null::<libc::siginfo_t>();
    let fd = pidfd.as_raw_fd();
    // SAFETY: with no `siginfo_t` the call touches no memory.
    Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal, no_info, 0) })?;
    Ok(())
}

/// Has a signal do to this process what it would without a handler: end it, or suspend it.
pub fn act_by_default(signal: Signal) -> io::Result<()> {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs no code of ours.
    let before = unsafe { sigaction(signal, &default) }?;
    let raised = raise(signal);
    // SAFETY: this puts back the very action that was in place.
    unsafe { sigaction(signal, &before) }?;
    Ok(raised?)
}

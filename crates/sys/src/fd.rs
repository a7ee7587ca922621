//! Descriptors that cross from one process to another.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags};

/// The most descriptors that the kernel lets one message carry.
const MAX_ATTACHED: usize = 253;

/// Takes a descriptor that this program inherited. Each can be taken once.
///
/// Whatever Rust code opens is close-on-exec, so one without that flag has no owner yet.
pub fn take_inherited(fd: RawFd) -> io::Result<OwnedFd> {
    static TAKING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _alone = TAKING.lock();
    // SAFETY: `F_GETFD` touches no memory, and fails on a number that is not open.
    let flags = Errno::result(unsafe { libc::fcntl(fd, libc::F_GETFD) })?;
    if flags & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::other("it was not inherited, or is named twice"));
    }
    if fd <= libc::STDERR_FILENO {
        // SAFETY: the standard streams stay open for the life of the program.
        return unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
    }
    // SAFETY: it is open and unowned, and setting the flag keeps it from being taken again.
    unsafe {
        Errno::result(libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

/// Closes every inherited descriptor above the standard streams that has not been taken.
pub fn close_untaken() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let number = entry?.file_name().to_string_lossy().parse().ok();
        if let Some(fd) = number.filter(|fd| *fd > libc::STDERR_FILENO) {
            drop(take_inherited(fd));
        }
    }
    Ok(())
}

/// Lets the command's process inherit `fds` under their present numbers.
///
/// They must stay open until the command has been spawned.
pub fn pass_to_child(command: &mut Command, fds: Vec<RawFd>) {
    let keep_open = move || {
        for &fd in &fds {
            // SAFETY: `F_SETFD` touches no memory, and changes only the child's own table.
            Errno::result(unsafe { libc::fcntl(fd, libc::F_SETFD, 0) })?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only calls `fcntl`, which is async-signal-safe.
    unsafe { command.pre_exec(keep_open) };
}

/// Sends one message with descriptors attached. A closed peer is an error, not a signal.
pub fn send(
    socket: BorrowedFd<'_>,
    bytes: &[u8],
    attached: &[OwnedFd],
    flags: MsgFlags,
) -> io::Result<()> {
    let numbers: Vec<RawFd> = attached.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&numbers)];
    let control = &rights[..usize::from(!numbers.is_empty())];
    let (parts, flags) = ([IoSlice::new(bytes)], flags | MsgFlags::MSG_NOSIGNAL);
    loop {
        match socket::sendmsg::<()>(socket.as_raw_fd(), &parts, control, flags, None) {
            Err(Errno::EINTR) => {}
            result => return Ok(result.map(drop)?),
        }
    }
}

/// Receives one message: its length, 0 once the peer has closed, and its descriptors.
///
/// A message that does not fit, or that carries descriptors when `accept_fds` is off, is an
/// [`io::ErrorKind::InvalidData`] error, and the kernel closes what it carried.
pub fn receive(
    socket: BorrowedFd<'_>,
    buffer: &mut [u8],
    accept_fds: bool,
) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = accept_fds.then(|| nix::cmsg_space!([RawFd; MAX_ATTACHED]));
    let (mut parts, flags) = ([IoSliceMut::new(buffer)], MsgFlags::MSG_CMSG_CLOEXEC);
    loop {
        let space = space.as_deref_mut();
        let message = match socket::recvmsg::<()>(socket.as_raw_fd(), &mut parts, space, flags) {
            Err(Errno::EINTR) => continue,
            result => result?,
        };
        let mut attached = Vec::new();
        for control in message.cmsgs().into_iter().flatten() {
            if let ControlMessageOwned::ScmRights(numbers) = control {
                // SAFETY: the kernel has just installed these descriptors for us alone.
                let take = |fd| unsafe { OwnedFd::from_raw_fd(fd) };
                attached.extend(numbers.into_iter().map(take));
            }
        }
        let is_cut = MsgFlags::MSG_TRUNC | MsgFlags::MSG_CTRUNC;
        if message.flags.intersects(is_cut) {
            let cause = "the message is too long or carries descriptors that were not expected";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        return Ok((message.bytes, attached));
    }
}

/// A descriptor that keeps naming this process even after its pid is reused.
pub fn pidfd_open(pid: i32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes two numbers and touches no memory.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    // SAFETY: the kernel has just given us this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// `fstat` by its own system call. The C library's takes a path too, which a filter cannot check.
pub fn status(fd: BorrowedFd<'_>) -> io::Result<libc::stat> {
    let mut status = std::mem::MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: on 64-bit Linux the call fills one `stat`, for which all zeros is valid as well.
    unsafe {
        Errno::result(libc::syscall(
            libc::SYS_fstat,
            fd.as_raw_fd(),
            status.as_mut_ptr(),
        ))?;
        Ok(status.assume_init())
    }
}

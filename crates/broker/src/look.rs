//! The stack of a sleeping thread, where there is no BPF. The thread is not disturbed, and its bytes
//! are passed on unread.

use std::fs::File;
use std::io::{IoSliceMut, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use serde::Serialize;

use crate::proc::TaskFolder;
use crate::protocol::{Look, MAX_LOOK_SIZE};

/// The last two of the kernel's numbers in `/proc/PID/syscall`.
fn registers(line: &str) -> Option<[u64; 2]> {
    let mut words = line.split_ascii_whitespace().rev();
    let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (pc, sp) = (next()?, next()?);
    Some([sp, pc])
}

/// None for a zombie.
pub(crate) fn at(tid: i32, task: &TaskFolder) -> Option<Look> {
    let mut line = String::new();
    let _ = task
        .file("syscall")
        .map(|it| File::from(it).read_to_string(&mut line));
    let registers = registers(&line);
    let [sp, _] = registers.unwrap_or_default();
    if sp == 0 && !line.starts_with("running") && task.has_exited() {
        return None;
    }
    let mut stack = vec![0; if sp == 0 { 0 } else { MAX_LOOK_SIZE }];
    let from = RemoteIoVec {
        base: sp as usize,
        len: stack.len(),
    };
    // Unlike `/proc/PID/mem`, this stops at a guard page.
    let read = process_vm_readv(
        Pid::from_raw(tid),
        &mut [IoSliceMut::new(&mut stack)],
        &[from],
    );
    // The folder is of this thread for good, so if it still answers, the number has not been reused.
    stack.truncate(read.ok().filter(|_| task.owner().is_some()).unwrap_or(0));
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from);
    Some(Look {
        time: now.unwrap_or_default().as_nanos() as u64,
        is_running: line.starts_with("running"),
        registers,
        stack,
    })
}

/// A file for an answer that is too long for a message.
pub(crate) fn as_file(answer: &impl Serialize) -> Option<OwnedFd> {
    let mut file = File::from(memfd_create("answer", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(&postcard::to_extend(answer, Vec::new()).ok()?)
        .ok()?;
    file.rewind().ok().map(|()| file.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_has_registers_in_a_call_and_in_a_fault() {
        let in_call = "202 0x1 0x80 0x2 0x0 0x0 0x0 0x7ffc10 0x7f00a1\n";
        assert_eq!(registers(in_call), Some([0x7ffc10, 0x7f00a1]));
        assert_eq!(registers("-1 0x10 0x20\n"), Some([0x10, 0x20]));
        assert_eq!(registers("running\n"), None);
    }
}

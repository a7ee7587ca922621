//! The stack of a sleeping thread, where there is no BPF. The thread is not disturbed, and its bytes
//! are passed on unread.

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use nix::unistd::Pid;

use crate::proc::TaskFolder;
use crate::protocol::{Look, MAX_LOOK_SIZE};

/// Where a `pthread_mutex_t` of glibc has the id of its owner.
const MUTEX_OWNER: u64 = 8;

/// The last two of the kernel's numbers in `/proc/PID/syscall`.
fn registers(line: &str) -> Option<[u64; 2]> {
    let mut words = line.split_ascii_whitespace().rev();
    let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (pc, sp) = (next()?, next()?);
    Some([sp, pc])
}

/// The first four of them, unless the thread is in no call.
fn call(line: &str) -> Option<(u32, [u64; 3])> {
    let mut words = line.split_ascii_whitespace();
    let number = words.next()?.parse().ok()?;
    let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    Some((number, [next()?, next()?, next()?]))
}

/// Unlike `/proc/PID/mem`, this stops at a guard page.
fn read(tid: i32, address: u64, into: &mut [u8]) -> usize {
    let from = RemoteIoVec {
        base: address as usize,
        len: into.len(),
    };
    process_vm_readv(Pid::from_raw(tid), &mut [IoSliceMut::new(into)], &[from]).unwrap_or(0)
}

/// None for a zombie.
pub(crate) fn at(tid: i32, task: &TaskFolder) -> Option<Look> {
    let line = String::from_utf8(task.read("syscall").unwrap_or_default()).ok()?;
    let registers = registers(&line);
    let [sp, _] = registers.unwrap_or_default();
    if sp == 0 && !line.starts_with("running") && task.has_exited() {
        return None;
    }
    let mut stack = [0; MAX_LOOK_SIZE];
    let (len, call, mut owner) = (read(tid, sp, &mut stack), call(&line), [0; 4]);
    if let Some((_, [mutex, ..])) = call.filter(|it| i64::from(it.0) == nix::libc::SYS_futex) {
        read(tid, mutex.wrapping_add(MUTEX_OWNER), &mut owner);
    }
    // The folder is of this thread for good, so if it still answers, the number has not been reused.
    task.owner()?;
    Some(Look {
        time: unspool_sys::runtime::now(),
        is_running: line.starts_with("running"),
        registers,
        call,
        owner: i32::from_ne_bytes(owner),
        stack: stack[..len].into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_has_registers_in_a_call_and_in_a_fault() {
        let in_call = "202 0x1 0x80 0x2 0x0 0x0 0x0 0x7ffc10 0x7f00a1\n";
        assert_eq!(registers(in_call), Some([0x7ffc10, 0x7f00a1]));
        assert_eq!(
            [in_call, "-1 0x10 0x20\n"].map(call),
            [Some((202, [1, 0x80, 2])), None]
        );
        assert_eq!(registers("-1 0x10 0x20\n"), Some([0x10, 0x20]));
        assert_eq!(registers("running\n"), None);
    }
}

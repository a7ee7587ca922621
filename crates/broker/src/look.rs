//! The stack of a sleeping thread, where there is no BPF. The thread is not disturbed, and its bytes
//! are passed on unread.

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use nix::unistd::Pid;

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
    let line = String::from_utf8(task.read("syscall").unwrap_or_default()).ok()?;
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
    let into = &mut [IoSliceMut::new(&mut stack)];
    let read = process_vm_readv(Pid::from_raw(tid), into, &[from]);
    // The folder is of this thread for good, so if it still answers, the number has not been reused.
    stack.truncate(read.ok().filter(|_| task.owner().is_some()).unwrap_or(0));

    Some(Look {
        time: unspool_sys::runtime::now(),
        is_running: line.starts_with("running"),
        registers,
        stack,
    })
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

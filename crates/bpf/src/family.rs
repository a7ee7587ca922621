//! Which processes descend from a recording's targets, so that each CPU's clock samples only them.
//!
//! There is one bit for each pid. Every new process gets its parent's, so a pid that is used again
//! never keeps an old one.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;

use unspool_sys::bpf::{self, Array, Shared};

use crate::asm::{CONTEXT, Code, Compare, Condition, Hook, Kept, RESULT, Value, helper};
use crate::stacks::kernel::TASK_PROCESS;

/// The highest `kernel.pid_max`.
const PIDS: u64 = 1 << 22;
/// The inode of the first PID namespace, whose numbers programs see.
const FIRST_NAMESPACE: u64 = 0xefff_fffc;
const CHILD: Kept = Kept(2);

/// Some processes, and all that they start once it is [followed](Self::follow).
#[derive(Debug)]
pub struct Family {
    bits: Array,
    program: OwnedFd,
}

fn word_of(bits: &Array, pid: Value) -> Value {
    Value::contents(bits) + ((pid >> 3) & (PIDS / 8 - 8))
}

fn bit_of(pid: Value) -> Value {
    Value::from(1) << (pid & 63)
}

/// Whether the process that runs is of the family.
fn has_current(code: &mut Code, bits: &Array) -> Condition {
    helper!(code, PidAndTid);
    (word_of(bits, RESULT >> 32).word(0) & bit_of(RESULT >> 32)).differs(0)
}

impl Family {
    /// An empty one. It fails in a PID namespace, whose numbers the kernel's programs do not see.
    pub fn new() -> io::Result<Self> {
        if std::fs::metadata("/proc/self/ns/pid")?.ino() != FIRST_NAMESPACE {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let bits = Array::new(PIDS as usize / 8, 1, Array::MAPPABLE)?;
        let mut code = Code::new();
        // The tracepoint gives the child without a type, so only its pid's offset can be asked for.
        let pid = Value::from(CONTEXT).word(0) + Value::OffsetOf(TASK_PROCESS);
        code.keep(CHILD, 0.into());
        helper!(code, ReadKernel, CHILD.address(), 4, pid);
        let inherits = has_current(&mut code, &bits);
        let (word, bit) = (word_of(&bits, CHILD.into()), bit_of(CHILD.into()));
        code.when(inherits, |code| {
            code.switch_bits(word.clone(), bit.clone(), true);
            code.finish(0);
        });
        code.switch_bits(word, bit, false);
        let program = code.load(Hook::RawTracepoint, "unspool_family")?;
        Ok(Self { bits, program })
    }

    /// Takes in these processes, and their new children until the descriptor is closed.
    pub fn follow(&self, pids: &[i32]) -> io::Result<OwnedFd> {
        let shared = Shared::map(self.bits.as_fd(), PIDS as usize / 64)?;
        let link = bpf::attach_to_tracepoint(self.program.as_fd(), c"task_newtask")?;
        for &pid in pids {
            if let Some(word) = shared.words().get(pid as usize / 64) {
                word.fetch_or(1 << (pid % 64), Relaxed);
            }
        }
        Ok(link)
    }

    pub(crate) fn has_current(&self, code: &mut Code) -> Condition {
        has_current(code, &self.bits)
    }
}

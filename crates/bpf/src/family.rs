//! Which processes descend from a recording's targets, so that each CPU's clock samples only them.
//!
//! The targets are marked through their pidfds, which works in any PID namespace. For the rest
//! there is one bit for each pid. Every new process gets its own, so a pid that is used again never
//! keeps an old one.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};

use unspool_sys::bpf::{self, Array};
use unspool_sys::fd::pidfd_open;

use crate::asm::{
    Assembler, CONTEXT, Compare, Condition, Hook, Kept, RESULT, Types, Value, helper,
};
use crate::hints::CRASHES;
use crate::kernel::{TASK_EXIT_CODE, TASK_LEADER, TASK_PROCESS, TASK_THREAD};

/// The highest `kernel.pid_max`.
const PIDS: u64 = 1 << 22;
const CHILD: Kept = Kept(2);
/// The signals by which a fault or a limit ends a program: SIGILL to SIGKILL, SIGSEGV, SIGXCPU and SIGSYS.
const FATAL_SIGNALS: u64 = 0x3f << 4 | 1 << 11 | 1 << 24 | 1 << 31;

#[derive(Debug)]
pub(crate) struct Members {
    targets: Array,
    bits: Array,
    /// The pidfds of the targets.
    marked: Mutex<Vec<OwnedFd>>,
}

fn bit_of(pid: Value) -> Value {
    Value::from(1) << (pid & 63)
}

impl Members {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            bits: Array::new(PIDS as usize / 8, 1, 0)?,
            targets: Array::of_tasks(&Types::of_key_and_words(1), 8)?,
            marked: Mutex::default(),
        })
    }

    pub fn clear(&self) -> io::Result<()> {
        let mut marked = self.marked.lock().unwrap_or_else(PoisonError::into_inner);
        (marked.drain(..)).try_for_each(|it| self.targets.remove(it.as_raw_fd() as u32))?;
        self.bits.zero(0)
    }

    fn word_of(&self, pid: Value) -> Value {
        Value::contents(&self.bits) + ((pid >> 3) & (PIDS / 8 - 8))
    }

    /// Whether the process that runs is one.
    pub fn have_current(&self, code: &mut Assembler) -> Condition {
        helper!(code, PidAndTid);
        code.set_result(self.word_of(RESULT >> 32).word(0) & bit_of(RESULT >> 32));
        code.when(RESULT.equals(0), |code| {
            helper!(code, CurrentTask);
            let targets = Value::map(&self.targets);
            helper!(code, TaskStorage, targets, RESULT.field(TASK_LEADER), 0, 0);
        });
        RESULT.differs(0)
    }
}

/// Some processes, and all that they start once it is [followed](Self::follow).
#[derive(Debug)]
pub struct Family {
    members: Arc<Members>,
    on_birth: OwnedFd,
    on_exit: OwnedFd,
}

/// perf's record of an exit does not say how it came about.
fn count_crashes(members: &Members, hints: &Array) -> io::Result<OwnedFd> {
    let mut code = Assembler::new(Hook::RawTracepoint);
    helper!(code, CurrentTask);
    let is_leader = RESULT.field(TASK_THREAD).equals(RESULT.field(TASK_PROCESS));
    let signal = Value::from(1) << (RESULT.field(TASK_EXIT_CODE) & 0x3f);
    code.finish_if(!is_leader | (signal & FATAL_SIGNALS).equals(0), 0);
    let is_member = members.have_current(&mut code);
    code.finish_if(!is_member, 0);
    code.add_to(Value::contents(hints) + 8 * CRASHES, 1.into());
    code.load("unspool_crashes")
}

impl Family {
    pub(crate) fn load(members: Arc<Members>, hints: &Array) -> io::Result<Self> {
        let mut code = Assembler::new(Hook::RawTracepoint);
        // The tracepoint gives the child without a type, so only its pid's offset can be asked for.
        let pid = Value::from(CONTEXT).word(0) + Value::OffsetOf(TASK_PROCESS);
        code.keep(CHILD, 0.into());
        helper!(code, ReadKernel, CHILD.address(), 4, pid);
        let inherits = members.have_current(&mut code);
        let (word, bit) = (members.word_of(CHILD.into()), bit_of(CHILD.into()));
        code.when(inherits, |code| {
            code.switch_bits(word.clone(), bit.clone(), true);
            code.finish(0);
        });
        code.switch_bits(word, bit, false);
        Ok(Self {
            on_birth: code.load("unspool_family")?,
            on_exit: count_crashes(&members, hints)?,
            members,
        })
    }

    /// Takes in those of these processes that are alive, and their new children until the
    /// descriptors are closed.
    pub fn follow(&self, pids: &[i32]) -> io::Result<[OwnedFd; 2]> {
        let links = [
            bpf::attach_to_tracepoint(self.on_birth.as_fd(), Some(c"task_newtask"))?,
            bpf::attach_to_tracepoint(self.on_exit.as_fd(), Some(c"sched_process_exit"))?,
        ];
        let Members {
            targets, marked, ..
        } = &*self.members;
        let mut marked = marked.lock().unwrap_or_else(PoisonError::into_inner);
        for pidfd in pids.iter().filter_map(|&pid| pidfd_open(pid).ok()) {
            match targets.set(pidfd.as_raw_fd() as u32, &[0; 8]) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                _ => marked.push(pidfd),
            }
        }
        Ok(links)
    }
}

//! Writing the records of a command that the kernel would write, from what ptrace and `/proc` show.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::IoSliceMut;
use std::process::{Child, Command};
use std::thread;
use std::time::Duration;

use nix::libc;
use nix::sys::ptrace::{self, Event, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use unspool_broker::maps;
use unspool_capture::{Fate, USER_MARKER};

use crate::process::status_field;
use crate::ring_dump::records::{At, Registers, Thread};

/// The kernel's default for a chain of frame pointers.
const MAX_CHAIN: usize = 127;
/// How long a thread mostly takes to stop.
const TIME_TO_STOP: Duration = Duration::from_micros(30);

/// How stacks are sampled.
#[derive(Clone, Copy)]
pub(super) struct Sampling {
    /// In nanoseconds on a CPU.
    pub period: u64,
    /// The most bytes of a stack.
    pub copy: usize,
}

/// A command that is traced, and has yet to be executed. Only the thread that made it can trace it.
pub(super) struct Held(Child);

impl Held {
    /// A shell that becomes the command, with these `NAME=VALUE`s. Set its streams, and pass it to `start`.
    pub fn shell(command: &Command, variables: &[String]) -> Command {
        let script =
            r#"kill -STOP $$; while [ "$1" != -- ]; do export "$1"; shift; done; shift; exec "$@""#;
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script, "sh"])
            .args(variables)
            .arg("--")
            .arg(command.get_program())
            .args(command.get_args())
            .current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        shell
    }

    pub fn start(shell: &mut Command) -> Self {
        let held = Self(shell.spawn().unwrap());
        let status = waitpid(held.pid(), Some(WaitPidFlag::WUNTRACED));
        assert_eq!(status, Ok(WaitStatus::Stopped(held.pid(), Signal::SIGSTOP)));
        let options = Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_EXITKILL;
        ptrace::seize(held.pid(), options).expect("the right to trace a child");
        held
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    /// Runs the command to its end, and hands over each record. Mappings are told at a sample or,
    /// without sampling, when they are made.
    pub fn follow(self, sampling: Option<Sampling>, write: &mut dyn FnMut(&[u8])) -> Fate {
        let root = self.pid();
        let mut tracer = Tracer {
            root,
            sampling,
            write,
            tasks: HashMap::from([(root, Task::of(root.as_raw() as u32))]),
            unclaimed: HashSet::new(),
            mappings: HashMap::new(),
        };
        kill(root, Signal::SIGCONT).unwrap();
        let Some(sampling) = sampling else {
            return tracer.attend(WaitPidFlag::empty()).unwrap();
        };
        loop {
            // Stopping a thread that sleeps would interrupt its system call.
            for &tid in tracer.tasks.keys().filter(|&&it| state(it) == Some(b'R')) {
                let _ = ptrace::interrupt(tid);
            }
            thread::sleep(TIME_TO_STOP);
            if let Some(fate) = tracer.attend(WaitPidFlag::WNOHANG) {
                return fate;
            }
            thread::sleep(Duration::from_nanos(sampling.period / 2));
        }
    }
}

struct Task {
    pid: u32,
    /// The name that the records have given it.
    name: Vec<u8>,
    /// The nanoseconds on a CPU that have had their samples.
    sampled: u64,
}

impl Task {
    fn of(pid: u32) -> Self {
        let (name, sampled) = (Vec::new(), 0);
        Self { pid, name, sampled }
    }
}

struct Tracer<'a> {
    root: Pid,
    sampling: Option<Sampling>,
    write: &'a mut dyn FnMut(&[u8]),
    tasks: HashMap<Pid, Task>,
    /// New tasks that have stopped before their parents have told of them.
    unclaimed: HashSet<Pid>,
    /// The lines of executable mappings that the records have told of, by process.
    mappings: HashMap<u32, Vec<Vec<u8>>>,
}

impl Tracer<'_> {
    /// Records and resumes the threads that have stopped. Gives how the command has ended, if it has.
    fn attend(&mut self, flags: WaitPidFlag) -> Option<Fate> {
        let flags = flags | WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD;
        loop {
            let status = waitpid(None, Some(flags)).unwrap();
            let tid = status.pid()?;
            let fate = match status {
                WaitStatus::Exited(_, code) => Fate::Exited(code),
                WaitStatus::Signaled(_, signal, _) => Fate::Killed(signal as i32),
                _ => {
                    self.stopped(tid, status);
                    continue;
                }
            };
            if let Some(thread) = self.thread(tid) {
                (self.write)(&thread.exit());
            }
            self.tasks.remove(&tid);
            self.mappings.remove(&(tid.as_raw() as u32));
            if tid == self.root {
                return Some(fate);
            }
        }
    }

    /// No step works on a thread that has been killed meanwhile.
    fn stopped(&mut self, tid: Pid, status: WaitStatus) {
        const BIRTHS: [i32; 3] = [
            Event::PTRACE_EVENT_CLONE as i32,
            Event::PTRACE_EVENT_FORK as i32,
            Event::PTRACE_EVENT_VFORK as i32,
        ];
        let Some(thread) = self.thread(tid) else {
            self.unclaimed.insert(tid);
            return;
        };
        let mut signal = None;
        match status {
            WaitStatus::Stopped(_, delivered) => signal = Some(delivered),
            WaitStatus::PtraceEvent(.., event) if BIRTHS.contains(&event) => {
                self.adopt(tid, thread);
            }
            WaitStatus::PtraceEvent(.., event) if event == Event::PTRACE_EVENT_EXEC as i32 => {
                self.mappings.remove(&thread.0.pid);
                (self.write)(&thread.0.exec(name(tid).unwrap_or_default()));
                self.tell_mappings(tid, thread.0);
            }
            WaitStatus::PtraceSyscall(_) if maps_code(tid) => self.tell_mappings(tid, thread.0),
            _ => {}
        }
        // The others are no moments of our choosing, and would get more than their share.
        if matches!(status, WaitStatus::PtraceEvent(.., libc::PTRACE_EVENT_STOP)) {
            self.sample(tid, thread);
        }
        self.resume(tid, signal);
    }

    fn resume(&self, tid: Pid, signal: Option<Signal>) {
        let _ = match self.sampling {
            Some(_) => ptrace::cont(tid, signal),
            None => ptrace::syscall(tid, signal),
        };
    }

    /// A known task, at this moment.
    fn thread(&self, tid: Pid) -> Option<Thread> {
        let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap());
        let at = At {
            pid: self.tasks.get(&tid)?.pid,
            time: now.as_nanos() as u64,
        };
        Some(Thread(at, tid.as_raw() as u32))
    }

    fn adopt(&mut self, tid: Pid, parent: Thread) -> Option<()> {
        let child = Pid::from_raw(ptrace::getevent(tid).ok()? as i32);
        let pid = status_field(child.as_raw(), "Tgid")?.parse().ok()?;
        self.tasks.insert(child, Task::of(pid));
        let inherited = self.mappings.get(&parent.0.pid).cloned();
        self.mappings.insert(pid, inherited.unwrap_or_default());
        (self.write)(&Thread(At { pid, ..parent.0 }, child.as_raw() as u32).fork(parent));
        if self.unclaimed.remove(&child) {
            self.resume(child, None);
        }
        Some(())
    }

    fn tell_mappings(&mut self, tid: Pid, at: At) {
        let listing = read(tid, "maps").unwrap_or_default();
        let known = self.mappings.entry(at.pid).or_default();
        let before = std::mem::take(known);
        for text in listing.split(|&byte| byte == b'\n') {
            let Some(line) = maps::MapsLine::parse(text).filter(|it| it.executable) else {
                continue;
            };
            known.push(text.to_vec());
            if !before.iter().any(|it| it == text) {
                (self.write)(&at.map_as_listed(&line));
            }
        }
    }

    /// Writes a sample for each period that the thread has run since its last, so a late stop loses no time.
    fn sample(&mut self, tid: Pid, thread: Thread) -> Option<()> {
        // The shell that held the command is not sampled.
        self.mappings.get(&thread.0.pid)?;
        let (Sampling { period, copy }, task) = (self.sampling?, self.tasks.get_mut(&tid)?);
        let times = String::from_utf8(read(tid, "schedstat")?).ok()?;
        let ran: u64 = times.split(' ').next()?.parse().ok()?;
        let periods = ran.saturating_sub(task.sampled) / period;
        if periods == 0 {
            return None;
        }
        let (registers, name) = (registers(tid)?, name(tid)?);
        task.sampled += periods * period;
        if task.name != name {
            (self.write)(&thread.rename(&name));
            task.name = name;
        }
        self.tell_mappings(tid, thread.0);

        let mut stack = vec![0; copy];
        let used = peek(tid, registers.sp(), &mut stack);
        // Records stay small, with just enough room left to show that the copy has not run out.
        stack.truncate(used.next_multiple_of(8) + 64);
        let sample = thread.sample(&registers, &frame_chain(tid, &registers), &stack, used);
        (0..periods).for_each(|_| (self.write)(&sample));
        Some(())
    }
}

fn read(tid: Pid, file: &str) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{tid}/{file}")).ok()
}

fn name(tid: Pid) -> Option<Vec<u8>> {
    Some(read(tid, "comm")?.strip_suffix(b"\n")?.to_vec())
}

fn state(tid: Pid) -> Option<u8> {
    let stat = read(tid, "stat")?;
    stat.rsplit(|&byte| byte == b')').next()?.get(1).copied()
}

/// Reads up to the first page that is not there, and says how much that was.
fn peek(tid: Pid, address: u64, bytes: &mut [u8]) -> usize {
    let remote = RemoteIoVec {
        base: address as usize,
        len: bytes.len(),
    };
    process_vm_readv(tid, &mut [IoSliceMut::new(bytes)], &[remote]).unwrap_or(0)
}

/// Follows frame pointers as blindly as the kernel does.
fn frame_chain(tid: Pid, registers: &Registers) -> Vec<u64> {
    let (mut chain, mut fp) = (vec![USER_MARKER, registers.pc()], registers.fp());
    let mut frame = [[0; 8]; 2];
    while chain.len() <= MAX_CHAIN && peek(tid, fp, frame.as_flattened_mut()) == 16 {
        fp = u64::from_ne_bytes(frame[0]);
        chain.push(u64::from_ne_bytes(frame[1]));
    }
    chain
}

/// Gives none for a thread that is reading its clock. That is where the scheduler of a busy machine
/// mostly finds its turn to be over, so it waits there far more often than it runs there.
/// The same goes for one that has woken from a nap.
#[cfg(target_arch = "x86_64")]
fn registers(tid: Pid) -> Option<Registers> {
    let is_elsewhere =
        |call: u64| ![libc::SYS_clock_gettime, libc::SYS_clock_nanosleep].contains(&(call as i64));
    let it = ptrace::getregs(tid)
        .ok()
        .filter(|it| is_elsewhere(it.orig_rax))?;
    Some(Registers([
        it.rax, it.rbx, it.rcx, it.rdx, it.rsi, it.rdi, it.rbp, it.rsp, it.rip, it.r8, it.r9,
        it.r10, it.r11, it.r12, it.r13, it.r14, it.r15,
    ]))
}

#[cfg(not(target_arch = "x86_64"))]
fn registers(_: Pid) -> Option<Registers> {
    panic!("made-up records are those of x86-64: run tests/run")
}

/// Whether the thread's system call may have given it new code.
fn maps_code(tid: Pid) -> bool {
    let text = String::from_utf8(read(tid, "syscall").unwrap_or_default()).unwrap();
    let [call, _, _, protection, ..] = Vec::from_iter(text.split(' '))[..] else {
        return false;
    };
    let protection = u64::from_str_radix(&protection[2..], 16).unwrap();
    [libc::SYS_mmap, libc::SYS_mprotect].contains(&call.parse().unwrap())
        && protection & libc::PROT_EXEC as u64 != 0
}

//! Sampling a command with no right but that to trace one's own children.
//!
//! It stands in for the kernel's copy of the stack, for 64-bit programs. It sees no kernel frames,
//! and of a process's life only what `/proc` shows at a sample.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{IoSliceMut, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::sys::ptrace::{self, Options};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use unspool_broker::protocol::{Denial, FileRequest, Inode};
use unspool_broker::{FileServer, maps};
use unspool_capture::{Description, SampleEvent, Stacks, Target, USER_MARKER, Unit};
use unspool_engine::{Opener, Setup};

use super::records::{At, Registers, Thread};
use super::{Replay, RingDump, replay};
use crate::ring::memory_file;
use crate::status_field;

/// The largest copy that leaves a record room for the rest of a sample.
const MAX_COPY: usize = 63 << 10;
/// The kernel's default for a chain of frame pointers.
const MAX_CHAIN: usize = 127;
/// How long a thread mostly takes to stop.
const TIME_TO_STOP: Duration = Duration::from_micros(30);

/// Records a command that must succeed into a capture, as `unspool record --stacks=copy` would.
pub fn record_by_ptrace(command: &Command, frequency: u32, copy: Option<usize>, output: &Path) {
    let mut sampler = Sampler {
        period: 1_000_000_000 / u64::from(frequency),
        copy: copy.unwrap_or(MAX_COPY),
        ..Sampler::default()
    };
    // A thread of its own waits for none of the test's other children.
    thread::scope(|scope| scope.spawn(|| sampler.follow(command)).join()).unwrap();

    let mut description = Description::new();
    description.settings.frequency = Some(frequency);
    description.settings.stack_size = Some(sampler.copy as u32);
    description.target = Some(Target::Processes);
    description.stacks = Some(Stacks::Copy);
    description.events = vec![SampleEvent::new(
        "cpu-clock",
        Unit::Nanoseconds,
        sampler.period,
    )];
    let setup = Setup {
        rings: RingDump(vec![sampler.records]).sources(0),
        description,
        spool: Some(memory_file()),
        ..Setup::default()
    };
    let mut replay = Replay::through(Held(sampler.files, replay::by_path()), setup);
    replay.run();
    fs::write(output, replay.bytes()).unwrap();
}

/// The files that were opened while they were mapped, and the broker's rules for all others.
struct Held(HashMap<Inode, File>, Arc<FileServer>);

impl Opener for Held {
    fn open(&self, request: &FileRequest) -> Result<Vec<File>, Denial> {
        let held = match request {
            FileRequest::Mapped(mapping) => mapping.inode.and_then(|it| self.0.get(&it)),
            _ => None,
        };
        match held {
            Some(file) => Ok(vec![file.try_clone().unwrap()]),
            None => self.1.open(request),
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

#[derive(Default)]
struct Sampler {
    period: u64,
    copy: usize,
    tasks: HashMap<Pid, Task>,
    /// The lines of executable mappings that the records have told of, by process.
    mappings: HashMap<u32, Vec<Vec<u8>>>,
    files: HashMap<Inode, File>,
    records: Vec<u8>,
}

impl Sampler {
    fn follow(&mut self, command: &Command) {
        let mut printed = memory_file();
        let mut held = Command::new("sh");
        held.args(["-c", "read -r _; exec \"$@\"", "sh"])
            .arg(command.get_program())
            .args(command.get_args())
            .current_dir(command.get_current_dir().unwrap_or(".".as_ref()))
            .stdin(Stdio::piped())
            .stdout(printed.try_clone().unwrap())
            .stderr(printed.try_clone().unwrap());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => held.env(name, value),
                None => held.env_remove(name),
            };
        }
        #[allow(clippy::zombie_processes, reason = "`attend` waits for it")]
        let mut child = held.spawn().unwrap();
        let root = Pid::from_raw(child.id() as i32);
        let options = Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_EXITKILL;
        ptrace::seize(root, options).expect("the right to trace a child");
        child.stdin.take().unwrap().write_all(b"\n").unwrap();
        let end = loop {
            // Stopping a thread that sleeps would interrupt its system call.
            for &tid in self.tasks.keys().filter(|&&tid| is_running(tid)) {
                let _ = ptrace::interrupt(tid);
            }
            thread::sleep(TIME_TO_STOP);
            if let Some(end) = self.attend(root) {
                break end;
            }
            thread::sleep(Duration::from_nanos(self.period / 2));
        };
        let mut bytes = Vec::new();
        printed.rewind().unwrap();
        printed.read_to_end(&mut bytes).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        assert_eq!(end, WaitStatus::Exited(root, 0), "{command:?}\n{text}");
    }

    /// Samples and resumes the threads that have stopped. Gives how `root` has ended, if it has.
    fn attend(&mut self, root: Pid) -> Option<WaitStatus> {
        let flags = WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD | WaitPidFlag::WNOHANG;
        loop {
            let status = waitpid(None, Some(flags)).unwrap();
            let tid = status.pid()?;
            let signal = match status {
                WaitStatus::Stopped(_, signal) => Some(signal),
                WaitStatus::PtraceEvent(_, _, event) => {
                    if event == ptrace::Event::PTRACE_EVENT_EXEC as i32 {
                        self.mappings.remove(&(tid.as_raw() as u32));
                    }
                    None
                }
                _ if tid == root => return Some(status),
                _ => {
                    self.tasks.remove(&tid);
                    self.mappings.remove(&(tid.as_raw() as u32));
                    continue;
                }
            };
            // Neither works on a thread that has been killed meanwhile.
            self.sample(tid);
            let _ = ptrace::cont(tid, signal);
        }
    }

    /// Writes a sample for each period that the thread has run since its last, so a late stop loses no time.
    fn sample(&mut self, tid: Pid) -> Option<()> {
        let read = |name: &str| fs::read(format!("/proc/{tid}/{name}")).ok();
        let task = match self.tasks.get_mut(&tid) {
            Some(task) => task,
            None => self.tasks.entry(tid).or_insert(Task {
                pid: status_field(tid.as_raw(), "Tgid")?.parse().ok()?,
                name: Vec::new(),
                sampled: 0,
            }),
        };
        let times = String::from_utf8(read("schedstat")?).ok()?;
        let ran: u64 = times.split(' ').next()?.parse().ok()?;
        let periods = ran.saturating_sub(task.sampled) / self.period;
        if periods == 0 {
            return None;
        }
        let (registers, listing, mut name) = (registers(tid)?, read("maps")?, read("comm")?);
        task.sampled += periods * self.period;

        let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap());
        let at = At {
            pid: task.pid,
            time: now.as_nanos() as u64,
        };
        let thread = Thread(at, tid.as_raw() as u32);
        name.pop();
        let known = self.mappings.entry(task.pid).or_insert_with(|| {
            self.records.extend(at.exec(&name));
            Vec::new()
        });
        if task.name != name {
            self.records.extend(thread.rename(&name));
            task.name = name;
        }
        let before = std::mem::take(known);
        for text in listing.split(|&byte| byte == b'\n') {
            let Some(line) = maps::MapsLine::parse(text).filter(|it| it.executable) else {
                continue;
            };
            known.push(text.to_vec());
            if !before.iter().any(|it| it == text) {
                self.records.extend(at.map_as_listed(&line));
                if let Ok(file) = File::open(OsStr::from_bytes(&line.path())) {
                    self.files.entry(line.inode).or_insert(file);
                }
            }
        }

        let mut stack = vec![0; self.copy];
        let used = peek(tid, registers.sp(), &mut stack);
        // Records stay small, with just enough room left to show that the copy has not run out.
        stack.truncate(used.next_multiple_of(8) + 64);
        let sample = thread.sample(&registers, &frame_chain(tid, &registers), &stack, used);
        self.records.extend(sample.repeat(periods as usize));
        Some(())
    }
}

fn is_running(tid: Pid) -> bool {
    let stat = fs::read(format!("/proc/{tid}/stat")).unwrap_or_default();
    let after_name = stat.rsplit(|&byte| byte == b')').next();
    after_name.is_some_and(|it| it.starts_with(b" R"))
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
#[cfg(target_arch = "x86_64")]
fn registers(tid: Pid) -> Option<Registers> {
    let is_elsewhere = |call: u64| call != nix::libc::SYS_clock_gettime as u64;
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

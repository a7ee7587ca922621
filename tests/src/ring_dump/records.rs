//! Made-up records of an x86-64 kernel, written from `perf_event_open(2)`.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::stat::{major, minor};
use unspool_broker::maps::MapsLine;
use unspool_capture::Map;

pub(crate) fn words(values: &[u64]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_ne_bytes())
        .collect()
}

fn text(bytes: &[u8]) -> Vec<u8> {
    let mut padded = bytes.to_vec();
    padded.resize((bytes.len() + 1).next_multiple_of(8), 0);
    padded
}

fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    [
        &kind.to_ne_bytes()[..],
        &misc.to_ne_bytes(),
        &(8 + body.len() as u16).to_ne_bytes(),
        body,
    ]
    .concat()
}

/// A single-threaded process at one moment.
#[derive(Clone, Copy)]
pub struct At {
    /// The process.
    pub pid: u32,
    /// The moment.
    pub time: u64,
}

/// The user's side of a sample.
#[derive(Clone)]
pub struct User {
    /// The instruction pointer among the registers.
    pub pc: u64,
    /// The stack copy, all of its room.
    pub stack: Vec<u64>,
    /// How many bytes of it the record says are used.
    pub used: u64,
}

impl At {
    fn task(self) -> u64 {
        u64::from(self.pid) << 32 | u64::from(self.pid)
    }

    fn side_record(self, kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
        record(
            kind,
            misc,
            &[body, &words(&[self.task(), self.time, 0])].concat(),
        )
    }

    fn task_record(self, kind: u32, parent: u32) -> Vec<u8> {
        let ids = u64::from(parent) << 32 | u64::from(self.pid);
        self.side_record(kind, 0, &words(&[ids, ids, self.time]))
    }

    /// The process is forked.
    pub fn fork(self, parent: u32) -> Vec<u8> {
        self.task_record(7, parent)
    }

    /// It exits.
    pub fn exit(self) -> Vec<u8> {
        self.task_record(4, 1)
    }

    /// The process executes a program.
    pub fn exec(self, name: impl AsRef<[u8]>) -> Vec<u8> {
        self.side_record(
            3,
            1 << 13,
            &[words(&[self.task()]), text(name.as_ref())].concat(),
        )
    }

    /// It maps the whole of a file at `start`.
    pub fn map(self, start: u64, path: &Path) -> Vec<u8> {
        let file = path.metadata().unwrap();
        let device = major(file.dev()) | minor(file.dev()) << 32;
        let numbers = [
            self.task(),
            start,
            file.len().next_multiple_of(4096),
            0,
            device,
            file.ino(),
            0,
            5,
        ];
        self.map_record(numbers, path.as_os_str().as_bytes())
    }

    /// It maps what a line of `/proc/PID/maps` lists.
    pub fn map_as_listed(self, line: &MapsLine<'_>) -> Vec<u8> {
        let MapsLine {
            start,
            end,
            offset,
            inode,
            ..
        } = *line;
        let device = u64::from(inode.major) | u64::from(inode.minor) << 32;
        let numbers = [
            self.task(),
            start,
            end - start,
            offset,
            device,
            inode.number,
            0,
            5,
        ];
        match line.printed_path {
            [] => self.map_record(numbers, Map::ANONYMOUS),
            _ => self.map_record(numbers, &line.path()),
        }
    }

    fn map_record(self, numbers: [u64; 8], path: &[u8]) -> Vec<u8> {
        self.side_record(10, 2, &[words(&numbers), text(path)].concat())
    }

    /// The kernel has lost records.
    pub fn lost(self, count: u64) -> Vec<u8> {
        self.side_record(2, 0, &words(&[0, count]))
    }

    /// A sample at `ip`, which is in the kernel if `chain` starts with its marker.
    pub fn sample(self, ip: u64, chain: &[u64], user: Option<&User>) -> Vec<u8> {
        let mut body = [&[0, ip, self.task(), self.time, chain.len() as u64], chain].concat();
        match user {
            None => body.extend([0, 0]),
            Some(user) => {
                let mut registers = [0; 17];
                (registers[7], registers[8]) = (0x7ffd_0000_0000, user.pc);
                body.extend(
                    [
                        &[2][..],
                        &registers,
                        &[8 * user.stack.len() as u64],
                        &user.stack,
                        &[user.used],
                    ]
                    .concat(),
                );
            }
        }
        let in_kernel = chain.first() == Some(&unspool_capture::KERNEL_MARKER);
        record(9, if in_kernel { 1 } else { 2 }, &words(&body))
    }
}

impl At {
    /// One record of a payload from user mode, with pieces at offsets from the stack pointer.
    pub fn payload(self, pc: u64, pieces: &[(u64, &[u64])], is_continued: bool) -> Vec<u8> {
        self.payload_after(0, pc, pieces, is_continued)
    }

    /// The same at the end of a sleep of so many nanoseconds, unless that is 0.
    pub fn payload_after(
        self,
        sleep: u64,
        pc: u64,
        pieces: &[(u64, &[u64])],
        is_continued: bool,
    ) -> Vec<u8> {
        const SP: u64 = 0x7ffd_0000_0000;
        const REGISTERS: usize = 30;
        let mut facts = [0; REGISTERS + 17];
        (
            facts[0],
            facts[3],
            facts[REGISTERS + 7],
            facts[REGISTERS + 8],
        ) = (8, SP + (1 << 20), SP, pc);
        if sleep > 0 {
            (facts[14], facts[16], facts[17]) = (sleep, self.time, self.time);
        }
        let mut raw = facts.to_vec();
        for (offset, contents) in pieces {
            raw.push((8 * contents.len() as u64) << 48 | (SP + offset));
            raw.extend(*contents);
        }
        let size_and_flags = (4 + 8 * raw.len() as u64) | u64::from(is_continued) << 32;
        let head = [
            crate::ring::BPF_OUTPUT,
            pc,
            self.task(),
            self.time,
            size_and_flags,
        ];
        record(9, 2, &words(&[&head[..], &raw].concat()))
    }
}

/// The registers of a sample, in the order of perf's numbers.
pub(crate) struct Registers(pub [u64; 17]);

impl Registers {
    pub fn fp(&self) -> u64 {
        self.0[6]
    }

    pub fn sp(&self) -> u64 {
        self.0[7]
    }

    pub fn pc(&self) -> u64 {
        self.0[8]
    }
}

/// The thread with this id, of a process that may have several.
#[derive(Clone, Copy)]
pub(crate) struct Thread(pub At, pub u32);

impl Thread {
    fn task(self) -> u64 {
        u64::from(self.1) << 32 | u64::from(self.0.pid)
    }

    /// It is made by a thread of `parent`.
    pub fn fork(self, parent: Self) -> Vec<u8> {
        self.task_record(7, parent)
    }

    pub fn exit(self) -> Vec<u8> {
        self.task_record(4, self)
    }

    fn task_record(self, kind: u32, parent: Self) -> Vec<u8> {
        let pair = |own: u32, parents: u32| u64::from(parents) << 32 | u64::from(own);
        let ids = [pair(self.0.pid, parent.0.pid), pair(self.1, parent.1)];
        (self.0).side_record(kind, 0, &words(&[ids[0], ids[1], self.0.time]))
    }

    pub fn rename(self, name: &[u8]) -> Vec<u8> {
        self.0
            .side_record(3, 0, &[words(&[self.task()]), text(name)].concat())
    }

    /// A sample in user mode, with `used` bytes of `stack` filled.
    pub fn sample(
        self,
        registers: &Registers,
        chain: &[u64],
        stack: &[u8],
        used: usize,
    ) -> Vec<u8> {
        let head = [
            0,
            registers.pc(),
            self.task(),
            self.0.time,
            chain.len() as u64,
        ];
        let before = words(&[&head[..], chain, &[2], &registers.0, &[stack.len() as u64]].concat());
        record(9, 2, &[&before, stack, &words(&[used as u64])].concat())
    }
}

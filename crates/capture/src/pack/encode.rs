//! Writing packs.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::{CONTENTS, MAX_STACK_BYTES, MAX_STACKS, Previous, step};
use crate::frame::kind;
use crate::{MAX_ADDRESSES, Remarks, StackEnd, Stamp, Writer};

/// A pack is closed once its steps or its times take this much.
const FULL: usize = 16 << 10;
/// No event takes more of either.
const LONGEST_EVENT: usize = 64;

type Output = Writer<Vec<u8>>;

struct Column {
    bytes: Box<[u8; FULL + LONGEST_EVENT]>,
    len: usize,
}

impl Column {
    fn new() -> Self {
        let bytes = Box::new([0; _]);
        Self { bytes, len: 0 }
    }

    /// In LEB128. The crates for that take a call for each number, which is half of an event's time.
    #[inline(always)]
    fn push(&mut self, number: impl Into<u64>) {
        let mut number = number.into();
        while number >= 0x80 {
            self.bytes[self.len] = number as u8 | 0x80;
            (self.len, number) = (self.len + 1, number >> 7);
        }
        self.bytes[self.len] = number as u8;
        self.len += 1;
    }

    fn take(&mut self) -> &[u8] {
        &self.bytes[..std::mem::take(&mut self.len)]
    }
}

/// Gathers calls and allocations of no particular CPU into packs. It allocates only when it is made.
///
/// [Close](Self::close) it before any other frame is written.
#[doc(hidden)]
pub struct Packer {
    steps: Column,
    times: Column,
    began: i64,
    previous: Previous,
    calls: u16,
    /// Each stack that has been written: a word with its number, end and length, and then its addresses.
    stacks: Vec<u64>,
    starts: HashTable<u32>,
}

impl Default for Packer {
    fn default() -> Self {
        Self {
            steps: Column::new(),
            times: Column::new(),
            began: 0,
            previous: Previous::default(),
            calls: 0,
            stacks: Vec::with_capacity(MAX_STACK_BYTES / 8),
            starts: HashTable::with_capacity(MAX_STACKS),
        }
    }
}

fn addresses_at(stacks: &[u64], start: u32) -> &[u64] {
    &stacks[start as usize + 1..][..usize::from(stacks[start as usize] as u16)]
}

fn hash(addresses: &[u64]) -> u64 {
    FxBuildHasher.hash_one(addresses)
}

impl Packer {
    /// Writes the open pack, if there is one.
    #[inline]
    pub fn close(&mut self, out: &mut Output) {
        if self.times.len > 0 {
            self.write(out);
        }
    }

    fn write(&mut self, out: &mut Output) {
        let (steps, times) = (self.steps.take(), self.times.take());
        let calls = std::mem::take(&mut self.calls);
        let counts = [steps.len() as u16, times.len() as u16, calls, 0];
        let parts = [bytemuck::cast_slice(&counts), steps, times];
        let _ = out.frame(Stamp::at(self.began), kind::PACK, &parts);
    }

    #[inline(always)]
    fn begin_event(&mut self, out: &mut Output, Stamp { time, pid, .. }: Stamp, tid: i32) {
        if self.steps.len.max(self.times.len) >= FULL {
            self.write(out);
        }
        if self.times.len == 0 {
            self.previous = Previous::default();
            (self.began, self.previous.time) = (time, time);
        }
        let Self {
            steps, previous, ..
        } = self;
        if (pid, tid) != (previous.pid, previous.tid) {
            (previous.pid, previous.tid) = (pid, tid);
            steps.push(step::THREAD);
            steps.push(pid as u32);
            steps.push(tid as u32);
        }
        let before = std::mem::replace(&mut previous.time, time);
        self.times.push(time.wrapping_sub(before) as u64);
    }

    #[inline(always)]
    fn push_step(&mut self, step: u64, address: u64) {
        let before = std::mem::replace(&mut self.previous.address, address);
        let distance = address.wrapping_sub(before) as i64;
        self.steps.push(step);
        self.steps.push(((distance << 1) ^ (distance >> 63)) as u64);
    }

    /// As [`Writer::call`].
    #[inline(always)]
    pub fn call(
        &mut self,
        out: &mut Output,
        (stamp, tid): (Stamp, i32),
        entering: bool,
        function: u64,
        remarks: Remarks,
    ) {
        self.begin_event(out, stamp, tid);
        if remarks != Remarks::default() {
            self.steps.push(step::REMARKS);
            self.steps.push(remarks.to_bits());
        }
        self.calls += u16::from(entering && !remarks.is_implied);
        self.push_step(if entering { step::ENTER } else { step::EXIT }, function);
    }

    /// Adds the end of a block.
    #[inline]
    pub fn free(&mut self, out: &mut Output, (stamp, tid): (Stamp, i32), address: u64) {
        self.begin_event(out, stamp, tid);
        self.push_step(step::FREE, address);
    }

    /// Adds a single block, by its address and its size.
    #[inline]
    pub fn allocation(
        &mut self,
        out: &mut Output,
        (stamp, tid): (Stamp, i32),
        (address, size): (u64, i64),
        end: StackEnd,
        stack: &[u64],
    ) {
        let number = match stack.get(..=MAX_ADDRESSES) {
            Some(_) => self.number(out, stamp, StackEnd::TooDeep, &stack[..MAX_ADDRESSES]),
            None => self.number(out, stamp, end, stack),
        };
        self.begin_event(out, stamp, tid);
        self.push_step(step::ALLOCATE, address);
        self.steps.push(size as u64);
        self.steps.push(number);
    }

    /// Writes the stack, unless the very same has a number already.
    #[inline]
    fn number(&mut self, out: &mut Output, stamp: Stamp, end: StackEnd, stack: &[u64]) -> u32 {
        let (all, shape) = (
            &self.stacks,
            u32::from(end.code()) << 16 | stack.len() as u32,
        );
        let is_same =
            |&at: &u32| all[at as usize] as u32 == shape && addresses_at(all, at) == stack;
        if let Some(&at) = self.starts.find(hash(stack), is_same) {
            return (all[at as usize] >> 32) as u32;
        }
        let frames = CONTENTS * self.starts.len() + 8 * (self.stacks.len() + stack.len());
        if self.starts.len() == MAX_STACKS || frames + CONTENTS > MAX_STACK_BYTES {
            self.close(out);
            self.starts.clear();
            self.stacks.clear();
        }
        let (number, start) = (self.starts.len() as u32, self.stacks.len() as u32);
        self.stacks.push(u64::from(number) << 32 | u64::from(shape));
        self.stacks.extend_from_slice(stack);
        let rehash = |&at: &u32| hash(addresses_at(&self.stacks, at));
        self.starts.insert_unique(hash(stack), start, rehash);
        // It comes before the open pack. Its own time would only be noise to a compressor.
        let stamp = Stamp::at(if self.times.len > 0 {
            self.began
        } else {
            stamp.time
        });
        let _ = out.stack(stamp, kind::STACK, number as i32, end.code(), stack, &[]);
        number
    }
}

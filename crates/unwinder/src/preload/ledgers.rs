//! The blocks that a process has noted and not struck out by its end: its leaks, exactly.

use rustc_hash::FxHashMap;
use unspool_perf::record::{Block, Task, UserState, Word};
use unspool_sys::preload::layout::*;

use super::arena::Arena;
use super::cursor::send;
use super::stack_copy::sample_of;
use crate::clock;
use crate::fetcher::Fetcher;
use crate::flow::Flow;
use crate::track::Tracker;

/// A process may take half of what is left of this many frames, and always the few. With more
/// survivors than that it has its samples alone, which are as free of bias.
const MAX_SURVIVORS: usize = 1 << 16;
const FEW_SURVIVORS: usize = 64;
/// The frame pointer, the stack pointer and the instruction pointer, by perf's numbers.
const REGISTER_MASK: u64 = if cfg!(target_arch = "aarch64") {
    0b1101 << 29
} else {
    0b111 << 6
};

struct Entry([u64; ENTRY_WORDS]);

impl Entry {
    fn stack(&self) -> &[u64] {
        let all = &self.0[ENTRY_STACK..];
        &all[..all.len().min((self.0[ENTRY_SP] >> KIND_SHIFT) as usize)]
    }

    /// Whether its addresses still mean what they did. A library may have taken another's place.
    fn is_current(&self, tracker: &Tracker, pid: i32) -> bool {
        tracker.processes.get(&pid).is_some_and(|process| {
            let addresses = self.stack().iter().chain([&self.0[ENTRY_PC]]);
            let mut mappings = addresses.filter_map(|&it| process.mappings.at(it));
            mappings.all(|it| it.time <= self.0[ENTRY_TIME])
        })
    }

    fn write(&self, flow: &mut Flow, fetcher: &mut Fetcher, pid: i32, time: u64) {
        let word = |at: usize| self.0[at];
        let sp = word(ENTRY_SP) & ((1 << KIND_SHIFT) - 1);
        // The walk starts within the call.
        let registers = [word(ENTRY_FP), sp, word(ENTRY_PC).wrapping_sub(1)].map(u64::to_ne_bytes);
        let words: [Word; ENTRY_WORDS] = self.0.map(u64::to_ne_bytes);
        let stack = words[ENTRY_STACK..][..self.stack().len()].as_flattened();
        let task = Task {
            pid,
            tid: word(ENTRY_SIZE_AND_THREAD) as i32,
        };
        let block = Block {
            address: word(ENTRY_BLOCK),
            bytes: word(ENTRY_SIZE_AND_THREAD) >> 32,
            count: 1,
            survived_for: Some(time.saturating_sub(word(ENTRY_TIME))),
        };
        let user = UserState {
            is_32_bit: false,
            register_mask: REGISTER_MASK,
            registers: &registers,
            stack,
            stack_room: stack.len(),
        };
        let sample = sample_of(task, block, user);
        fetcher.insist(flow, |tracker, give_up| {
            tracker.offer(&sample, clock::stamp(time, pid), give_up)
        });
    }
}

#[derive(Default)]
pub(super) struct Ledgers {
    /// By pid. No two have the same.
    numbers: FxHashMap<i32, usize>,
    written: usize,
}

impl Ledgers {
    /// A process has taken a ledger, or given up its own if there is none of that number.
    pub fn assign(&mut self, arena: &Arena, pid: i32, number: usize) {
        self.discard(arena, pid);
        if arena.ledger(number).is_some() {
            self.numbers.retain(|_, it| *it != number);
            self.numbers.insert(pid, number);
        }
    }

    pub fn discard(&mut self, arena: &Arena, pid: i32) {
        if let Some(number) = self.numbers.remove(&pid) {
            arena.clear_ledger(number);
        }
    }

    /// Writes a process's survivors. Call it while the tracker still knows its program.
    pub fn close(
        &mut self,
        arena: &Arena,
        flow: &mut Flow,
        fetcher: &mut Fetcher,
        (pid, time): (i32, u64),
    ) {
        let Some(ledger) = self.numbers.get(&pid).and_then(|&it| arena.ledger(it)) else {
            return;
        };
        let most = (MAX_SURVIVORS.saturating_sub(self.written) / 2).max(FEW_SURVIVORS);
        if ledger.len() <= most {
            for entry in ledger.entries().map(Entry) {
                if entry.is_current(&flow.tracker, pid) {
                    entry.write(flow, fetcher, pid, time);
                    self.written += 1;
                }
                if flow.tracker.output.has_batch() {
                    send(flow);
                }
            }
        }
        self.discard(arena, pid);
    }

    pub fn has(&self, pid: i32) -> bool {
        self.numbers.contains_key(&pid)
    }

    pub fn pids(&self) -> Vec<i32> {
        self.numbers.keys().copied().collect()
    }
}

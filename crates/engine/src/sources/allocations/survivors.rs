//! The blocks that a process has noted and not struck out by its end: its leaks, exactly.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_capture::Survivor;
use unspool_perf::record::{Task, UserState, Word};
use unspool_sys::preload::layout::*;

use crate::engine::Engine;
use crate::event::{Event, EventKind, Moment, RawStack, SampleValue, UserStack};
use crate::sources::preload::Arena;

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

struct LiveBlock([u64; ENTRY_WORDS]);

impl LiveBlock {
    fn stack(&self) -> &[u64] {
        let all = &self.0[ENTRY_STACK..];
        &all[..all.len().min((self.0[ENTRY_SP] >> KIND_SHIFT) as usize)]
    }

    /// Whether its addresses still mean what they did. A library may have taken another's place.
    fn is_current(&self, engine: &Engine, pid: i32) -> bool {
        engine.process(pid).is_some_and(|process| {
            let addresses = self.stack().iter().chain([&self.0[ENTRY_PC]]);
            let mut mappings = addresses.filter_map(|&it| process.memory.mappings().at(it));
            mappings.all(|it| it.time <= self.0[ENTRY_TIME])
        })
    }

    fn emit(&self, engine: &mut Engine, pid: i32, time: u64) {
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
        let (size, age) = (
            word(ENTRY_SIZE_AND_THREAD) >> 32,
            time.saturating_sub(word(ENTRY_TIME)),
        );
        let block = SampleValue::Survivor(Survivor::new(word(ENTRY_BLOCK), size, age));
        let user = UserState {
            is_32_bit: false,
            register_mask: REGISTER_MASK,
            registers: &registers,
            stack,
            stack_room: stack.len(),
        };
        let raw = RawStack::of_user(UserStack::Copy(&user, &[]), Moment::InCall);
        engine.emit(&Event::new(task, time, EventKind::Sample(block, raw)));
    }
}

pub(super) struct Survivors {
    arena: Rc<Arena>,
    /// The number of each process's live table. No two have the same.
    numbers: FxHashMap<i32, usize>,
    emitted: usize,
}

impl Survivors {
    pub fn new(arena: Rc<Arena>) -> Self {
        Self {
            arena,
            numbers: FxHashMap::default(),
            emitted: 0,
        }
    }

    /// A process has taken a live table, or given up its own if there is none of that number.
    pub fn assign(&mut self, pid: i32, number: usize) {
        self.discard(pid);
        if self.arena.live_table(number).is_some() {
            self.numbers.retain(|_, it| *it != number);
            self.numbers.insert(pid, number);
        }
    }

    pub fn discard(&mut self, pid: i32) {
        if let Some(number) = self.numbers.remove(&pid) {
            self.arena.clear_live_table(number);
        }
    }

    /// Emits the blocks that were live in a program just before it ended at `time`.
    pub fn emit(&mut self, engine: &mut Engine, pid: i32, time: u64) {
        let live_table = self
            .numbers
            .get(&pid)
            .and_then(|&it| self.arena.live_table(it));
        let most = (MAX_SURVIVORS.saturating_sub(self.emitted) / 2).max(FEW_SURVIVORS);
        for entry in live_table
            .filter(|it| it.len() <= most)
            .into_iter()
            .flat_map(|it| it.entries())
            .map(LiveBlock)
        {
            if entry.is_current(engine, pid) {
                entry.emit(engine, pid, time.saturating_sub(1));
                self.emitted += 1;
            }
            engine.keep_pace_with_reader();
        }
        self.discard(pid);
    }

    pub fn pids(&self) -> Vec<i32> {
        self.numbers.keys().copied().collect()
    }
}

//! Where a thread really is while the kernel handles a probe on x86.
//!
//! The trap leaves it one byte past the probe, where the unwind rule may be another. And the instruction that
//! the probe has replaced is run from a slot in a page of the kernel's.

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_perf::record::Task;

use crate::processes::ProcessTable;

pub(crate) const SLOTS: &[u8] = b"[uprobes]";
const SLOT_SIZE: u64 = 128;
/// With more of either, all are forgotten.
const MAX_KNOWN: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Traps {
    /// The probes that have been hit, with their processes.
    sites: FxHashSet<(i32, u64)>,
    /// The last that each thread has hit.
    last: FxHashMap<i32, u64>,
}

impl Traps {
    pub fn note(&mut self, task: Task, pc: u64) {
        if self.sites.len().max(self.last.len()) >= MAX_KNOWN {
            *self = Self::default();
        }
        if cfg!(target_arch = "x86_64") {
            self.sites.insert((task.pid, pc));
            self.last.insert(task.tid, pc);
        }
    }

    /// None if a sample's own address is right.
    #[inline]
    pub fn true_pc(
        &self,
        table: &ProcessTable,
        task: Task,
        [pc, sp]: [u64; 2],
        is_in_kernel: bool,
    ) -> Option<u64> {
        let last = self.last.get(&task.tid)?;
        if table
            .get(task.pid)?
            .memory
            .mappings()
            .at(pc)
            .is_some_and(|it| *it.path == *SLOTS)
        {
            return Some(last + pc % SLOT_SIZE);
        }
        // At both ends of a call the stack is a word short of aligned. After a first `push` of one byte it is not.
        Some(pc.wrapping_sub(1))
            .filter(|&it| is_in_kernel && sp % 16 == 8 && self.sites.contains(&(task.pid, it)))
    }
}

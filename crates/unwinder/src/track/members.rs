//! Which processes are the target's, where the rings tell of all.

use unspool_perf::record::Record;

/// The highest `kernel.pid_max`.
const PIDS: usize = 1 << 22;

/// A bit for each pid.
pub(crate) struct Members(Vec<u64>);

impl Members {
    /// With no pid there is nothing to tell apart.
    pub fn of(pids: &[i32]) -> Option<Self> {
        let mut members = (!pids.is_empty()).then(|| Self(vec![0; PIDS / 64]))?;
        pids.iter().for_each(|&pid| members.set(pid, true));
        Some(members)
    }

    fn set(&mut self, pid: i32, is_member: bool) {
        let (word, bit) = (&mut self.0[pid as usize % PIDS / 64], pid as usize % 64);
        *word = *word & !(1 << bit) | u64::from(is_member) << bit;
    }

    fn has(&self, pid: i32) -> bool {
        self.0[pid as usize % PIDS / 64] >> (pid as usize % 64) & 1 != 0
    }

    /// Whether a record concerns the recording. It may be shown the same one again.
    #[inline]
    pub fn admit(&mut self, record: &Record<'_>) -> bool {
        match *record {
            // BPF samples no others, and loses no fork.
            Record::Sample(sample) => self.set(sample.task.pid, true),
            Record::Fork { parent, child } => {
                if child.pid == child.tid {
                    self.set(child.pid, parent > 0 && self.has(parent));
                }
                return self.has(child.pid);
            }
            Record::Map(map) => return self.has(map.task.pid),
            Record::Comm { task, .. } | Record::Exit(task) => return self.has(task.pid),
            _ => {}
        }
        true
    }
}

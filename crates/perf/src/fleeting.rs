//! The processes that begin and end within one batch, with no sample and no child. At a low rate
//! that is most of them, and a recording in intervals has no use for their records.

use rustc_hash::FxHashMap;

/// When a process was born and when it went, each 0 until that is seen. The rings are surveyed one
/// by one, so those come in no order.
type Lifespan = [u64; 2];

/// No exit comes after it.
const NEEDED: u64 = u64::MAX;

#[derive(Default)]
pub(crate) struct Fleeting(FxHashMap<i32, Lifespan>);

impl Fleeting {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn need(&mut self, pid: i32) {
        self.0.insert(pid, [NEEDED, 0]);
    }

    fn note(&mut self, pid: i32, end: usize, time: u64) {
        let life = self.0.entry(pid).or_default();
        // Twice means that the pid has been used again.
        if std::mem::replace(&mut life[end], time) != 0 {
            life[0] = NEEDED;
        }
    }

    /// A new thread has its own process for a parent.
    pub fn fork(&mut self, parent: i32, pid: i32, time: u64) {
        self.need(parent);
        self.note(pid, 0, time);
    }

    pub fn exit(&mut self, pid: i32, time: u64) {
        self.note(pid, 1, time);
    }

    pub fn has(&self, pid: i32) -> bool {
        matches!(self.0.get(&pid), Some(&[born, gone]) if 0 < born && born < gone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_a_survivor_and_a_pid_that_is_used_twice_are_needed() {
        let mut all = Fleeting::default();
        for (parent, child) in [
            (1, 2),
            (1, 3),
            (3, 4),
            (1, 5),
            (1, 5),
            (1, 6),
            (1, 8),
            (1, 9),
        ] {
            all.fork(parent, child, 10);
        }
        [2, 3, 4, 5, 7, 9].iter().for_each(|&pid| all.exit(pid, 20));
        all.exit(8, 5);
        all.need(9);
        assert_eq!(Vec::from_iter((1..10).filter(|&pid| all.has(pid))), [2, 4]);
    }
}

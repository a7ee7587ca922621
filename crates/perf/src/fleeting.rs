//! The processes that begin and end within one batch, with no sample and no child. At a low rate
//! that is most of them, and a recording in intervals has no use for their records.

use rustc_hash::FxHashMap;

/// What one process has done. The rings are surveyed one by one, so that comes in no order.
#[derive(Default)]
struct Life {
    born: Option<u64>,
    gone: Option<u64>,
    is_needed: bool,
}

#[derive(Default)]
pub(crate) struct Fleeting(FxHashMap<i32, Life>);

impl Fleeting {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn life(&mut self, pid: i32) -> &mut Life {
        self.0.entry(pid).or_default()
    }

    pub fn need(&mut self, pid: i32) {
        self.life(pid).is_needed = true;
    }

    /// A new thread has its own process for a parent.
    pub fn fork(&mut self, parent: i32, pid: i32, time: u64) {
        self.need(parent);
        // Twice means that the pid has been used again.
        let life = self.life(pid);
        life.is_needed |= life.born.replace(time).is_some();
    }

    pub fn exit(&mut self, pid: i32, time: u64) {
        let life = self.life(pid);
        life.is_needed |= life.gone.replace(time).is_some();
    }

    pub fn has(&self, pid: i32) -> bool {
        let life = self.0.get(&pid).filter(|it| !it.is_needed);
        let times = life.and_then(|it| it.born.zip(it.gone));
        times.is_some_and(|(born, gone)| born < gone)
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

//! The processes that begin and end within one batch, with no sample and no child. At a low rate
//! that is most of them, and a recording in intervals has no use for their records.

use rustc_hash::FxHashMap;
use unspool_perf::record::{Map, Record};

const BORN: u8 = 1;
const GONE: u8 = 2;
const NEEDED: u8 = 4;

/// What the batch has of each pid. Its records are seen ring by ring, so in no order.
#[derive(Default)]
pub(crate) struct Fleeting(FxHashMap<i32, u8>);

impl Fleeting {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn mark(&mut self, pid: i32, mark: u8) {
        let marks = self.0.entry(pid).or_default();
        // Twice means that the pid has been used again.
        *marks |= if *marks & mark == 0 { mark } else { NEEDED };
    }

    #[inline]
    pub fn note(&mut self, record: &Record<'_>) {
        match *record {
            Record::Fork { parent, child, .. } => {
                self.mark(
                    child.pid,
                    if child.pid == child.tid { BORN } else { NEEDED },
                );
                self.mark(parent, NEEDED);
            }
            Record::Exit(task) => self.mark(task.pid, GONE),
            Record::Sample(ref sample) => self.mark(sample.task.pid, NEEDED),
            _ => {}
        }
    }

    /// The record's process, if it is one of them.
    #[inline]
    pub fn of(&self, record: &Record<'_>) -> Option<i32> {
        let (Record::Fork { child: task, .. }
        | Record::Comm { task, .. }
        | Record::Map(Map { task, .. })
        | Record::Exit(task)) = record
        else {
            return None;
        };
        (*self.0.get(&task.pid)? == BORN | GONE).then_some(task.pid)
    }
}

#[cfg(test)]
mod tests {
    use unspool_perf::record::Task;

    use super::*;

    #[test]
    fn a_parent_a_survivor_and_a_pid_that_is_used_twice_are_needed() {
        let task = |pid| Task { pid, tid: pid };
        let mut all = Fleeting::default();
        for (parent, child) in [(1, 2), (1, 3), (3, 4), (1, 5), (1, 5), (1, 6)] {
            all.note(&Record::Fork {
                parent,
                parent_tid: parent,
                child: task(child),
            });
        }
        [2, 3, 4, 5, 7]
            .iter()
            .for_each(|&pid| all.note(&Record::Exit(task(pid))));
        assert_eq!(
            Vec::from_iter((1..8).filter_map(|pid| all.of(&Record::Exit(task(pid))))),
            [2, 4]
        );
    }
}

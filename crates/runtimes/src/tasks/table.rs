//! The unwinder's side: from what has changed to waits.

use rustc_hash::FxHashMap;
use unspool_capture::MAX_ADDRESSES;

use super::news::{MAX_DISTINCT, MAX_STACKED, MAX_WAITING, News, Pass};
use crate::Catalog;

/// A wait that has ended.
pub struct TaskWait<'a> {
    /// The task's number.
    pub task: u32,
    /// Its stack, innermost first, or nothing if that is not known.
    pub stack: &'a [u64],
    /// When it was first seen.
    pub since: u64,
}

/// The waiting tasks of one process.
#[derive(Default)]
pub struct TaskTable {
    /// The address of each frame.
    frames: Vec<u64>,
    stacks: Vec<Box<[u64]>>,
    stacked: usize,
    /// Each task's stack, and when it was first seen with that.
    waiting: FxHashMap<u32, (u32, u64)>,
    ended: Vec<(u32, (u32, u64))>,
}

impl TaskTable {
    /// Takes an answer from the pass at `time`, and says how far that has come.
    pub fn take(&mut self, mut answer: &[u8], time: u64, catalog: &mut Catalog) -> Pass {
        while let Ok((news, rest)) = postcard::take_from_bytes(answer) {
            answer = rest;
            match news {
                News::Frame(_) if self.frames.len() == MAX_DISTINCT => return Pass::Unknown,
                News::Frame(frame) => self.frames.push(frame.address(catalog)),
                News::Stack(frames) => {
                    self.stacked += frames.len();
                    if self.stacks.len() == MAX_DISTINCT || self.stacked > MAX_STACKED {
                        return Pass::Unknown;
                    }
                    let addresses = frames
                        .iter()
                        .map_while(|&it| self.frames.get(it as usize).copied());
                    self.stacks.push(addresses.take(MAX_ADDRESSES).collect());
                }
                News::Task(task, stack) => {
                    self.ended.extend(self.waiting.remove_entry(&task));
                    let stack = stack.filter(|_| self.waiting.len() < 2 * MAX_WAITING);
                    self.waiting.extend(stack.map(|it| (task, (it, time))));
                }
                News::End(pass) => return pass,
            }
        }
        if answer.is_empty() {
            Pass::GoesOn
        } else {
            Pass::Unknown
        }
    }

    /// Ends every wait.
    pub fn close(&mut self) {
        self.ended.extend(self.waiting.drain());
    }

    /// Gives the waits that have ended since the last time.
    pub fn drain(&mut self) -> impl Iterator<Item = TaskWait<'_>> {
        self.ended.drain(..).map(|(task, (stack, since))| TaskWait {
            task,
            stack: self.stacks.get(stack as usize).map_or(&[], |it| it),
            since,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Inspector;
    use crate::tasks::{TaskFrame, TaskInspector, TaskReader, Tracker};

    /// Each pass has, for each task, the address at which it waits or 0.
    struct Script(std::vec::IntoIter<Vec<u64>>);

    impl TaskReader for Script {
        fn step(&mut self, tracker: &mut Tracker) -> Option<Pass> {
            for (task, address) in (0..).zip(self.0.next()?).filter(|it| it.1 != 0) {
                let frame = tracker.frame(TaskFrame::Native(address));
                let stack = tracker.stack(vec![frame]);
                tracker.saw(task, stack);
            }
            Some(Pass::Done)
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn each_sighting_counts_once_until_the_next_pass(
            passes in prop::collection::vec(prop::collection::vec(0..3_u64, 4), 0..12),
        ) {
            let mut inspector = TaskInspector::new(Some(Script(passes.clone().into_iter())));
            let (mut table, mut times) = (TaskTable::default(), [[0; 3]; 4]);
            for now in 0..=passes.len() as u64 {
                let answer = inspector.answer(&[]).unwrap();
                if table.take(&answer, now, &mut Catalog::default()) == Pass::Gone {
                    table.close();
                }
                table.drain().for_each(|it| times[it.task as usize][it.stack[0] as usize] += now - it.since);
            }
            for (task, address) in (0..4).flat_map(|it| [(it, 1), (it, 2)]) {
                let seen = passes.iter().filter(|it| it[task] == address).count();
                prop_assert_eq!(times[task][address as usize], seen as u64);
            }
        }

        #[test]
        fn any_answer_ends_no_more_waits_than_it_has_bytes(
            answer in prop::collection::vec(prop_oneof![0..4_u8, any::<u8>()], 0..200),
        ) {
            let mut table = TaskTable::default();
            table.take(&answer, 1, &mut Catalog::default());
            table.close();
            prop_assert!(table.drain().count() <= answer.len());
        }
    }
}

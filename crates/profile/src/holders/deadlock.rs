//! Threads that wait for each other's mutexes when the recording ends.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use unspool_symbolize::SourceFrame;

use crate::sample::StackSample;
use crate::timelines::Timelines;
use crate::{Profile, Whereabouts};

/// One thread of a deadlock. The next has the mutex that it waits for, and the first has the last one's.
pub struct Stuck {
    /// An index into [`Profile::threads`].
    pub thread: u32,
    /// The address of that mutex.
    pub mutex: u64,
    /// Its code.
    pub at: Whereabouts,
    /// Its stack, innermost first.
    pub stack: Vec<SourceFrame>,
}

impl Profile {
    /// The owner that a mutex names, if that is a thread of the same process.
    pub(super) fn owner(&self, timelines: &Timelines<'_>, wait: &StackSample) -> Option<i32> {
        let process = |it: &StackSample| self.threads[it.thread as usize].process_id;
        let owner = self.cause(wait).owner?;
        (process(timelines.all(owner).last()?) == process(wait)).then_some(owner)
    }

    /// Each cycle of threads that can never go on.
    pub fn deadlocks(&self) -> Vec<Vec<Stuck>> {
        let timelines = OnceCell::new();
        let edge = |it| {
            self.cause(it).owner.and_then(|_| {
                Some((
                    it,
                    self.owner(timelines.get_or_init(|| Timelines::of(self)), it)?,
                ))
            })
        };
        let edges = self.samples.iter().filter_map(edge);
        let mut left =
            BTreeMap::from_iter(edges.map(|it| (self.threads[it.0.thread as usize].tid, it)));
        let stuck = |&(_, wait): &(i32, &StackSample)| Stuck {
            thread: wait.thread,
            mutex: self.cause(wait).futex,
            at: self.whereabouts(wait.stack),
            stack: self.heaviest_stack([(wait.stack, 1)].into_iter()),
        };
        let mut cycles = Vec::new();
        while let Some(mut tid) = left.keys().next().copied() {
            let mut chain = Vec::new();
            while let Some((wait, owner)) = left.remove(&tid) {
                chain.push((std::mem::replace(&mut tid, owner), wait));
            }
            let start = chain.iter().position(|it| it.0 == tid);
            cycles.extend(start.map(|it| chain[it..].iter().map(stuck).collect::<Vec<_>>()));
        }
        // Threads are seen one after another, so those that take turns at one mutex may each name the other.
        cycles.retain(|cycle| {
            BTreeSet::from_iter(cycle.iter().map(|it| it.mutex)).len() == cycle.len()
        });
        cycles
    }
}

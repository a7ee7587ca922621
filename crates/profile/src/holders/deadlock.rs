//! Threads that wait for each other's mutexes when the recording ends.

use std::collections::BTreeMap;

use unspool_symbolize::SourceFrame;

use super::Holders;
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
}

impl Holders<'_> {
    /// Each cycle of threads that can never go on.
    pub fn deadlocks(&self) -> Vec<Vec<Stuck>> {
        let profile = self.profile;
        let edge = |it| Some((it, profile.owner(&self.timelines, it)?));
        let edges = profile.samples.iter().filter_map(edge);
        let mut left =
            BTreeMap::from_iter(edges.map(|it| (profile.threads[it.0.thread as usize].tid, it)));
        let stuck = |&(_, wait): &(i32, &StackSample)| Stuck {
            thread: wait.thread,
            mutex: profile.cause(wait).futex,
            at: profile.whereabouts(wait.stack),
            stack: profile.heaviest_stack([(wait.stack, 1)].into_iter()),
        };
        let mut cycles = Vec::new();
        while let Some(mut tid) = left.keys().next().copied() {
            let mut chain = Vec::new();
            while let Some((wait, owner)) = left.remove(&tid) {
                chain.push((std::mem::replace(&mut tid, owner), wait));
            }
            let start = chain.iter().position(|it| it.0 == tid);
            cycles.extend(start.map(|it| chain[it..].iter().map(stuck).collect()));
        }
        cycles
    }
}

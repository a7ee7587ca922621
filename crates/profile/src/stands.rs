//! Where each thread or task stands at the end of a recording.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use unspool_capture::{Awaited, StackEnd, State, Subject};
use unspool_symbolize::{FunctionKind, SourceFrame};

use crate::Profile;
use crate::sample::{Gil, StackSample};
use crate::trie::path;

/// What some threads or tasks of one process have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Stand {
    /// The process.
    pub pid: i32,
    /// Their state.
    pub state: State,
    /// If they are blocked: what for.
    pub awaited: Awaited,
    /// Whether that is CPython's global interpreter lock.
    pub is_for_gil: bool,
    /// Innermost first.
    pub stack: Vec<SourceFrame>,
    /// Why it ends.
    pub end: StackEnd,
}

impl Profile {
    fn stand(&self, sample: &StackSample) -> Stand {
        let frames =
            path(&self.stacks, sample.stack).flat_map(|node| self.frames(node).iter().rev());
        let is_shown = |it: &&SourceFrame| match self.function(it.function).kind {
            FunctionKind::Process | FunctionKind::CutOff => false,
            // A thread that sleeps is the same at both moments.
            FunctionKind::Seam => !sample.is_wait(),
            _ => true,
        };
        Stand {
            pid: self.threads[sample.thread as usize].pid,
            state: sample.state,
            awaited: self.cause(sample).awaited,
            is_for_gil: sample.gil == Gil::Awaited,
            stack: frames.filter(is_shown).copied().collect(),
            end: sample.end,
        }
    }

    /// Each with those who are there, as indexes into the threads. By process, and then the rarest first, since that is mostly the one of interest.
    pub fn stands(&self) -> Vec<(Stand, Vec<u32>)> {
        let (mut last, mut ends) = (
            FxHashMap::<_, &StackSample>::default(),
            FxHashMap::default(),
        );
        for sample in &self.samples {
            let thread = &self.threads[sample.thread as usize];
            let known = last.entry((thread.pid, thread.tid)).or_insert(sample);
            *known = std::cmp::max_by_key(*known, sample, |it| it.time);
            ends.entry(thread.pid)
                .and_modify(|it| *it = sample.time.max(*it))
                .or_insert(sample.time);
        }
        // The waits of the tasks that are still there all end at once.
        last.retain(|(pid, _), it| {
            self.summary.subject() != Subject::Tasks || it.time == ends[pid]
        });
        let (mut last, mut groups) = (Vec::from_iter(last), FxHashMap::<_, Vec<u32>>::default());
        last.sort_unstable_by_key(|it| it.0);
        last.into_iter()
            .for_each(|(_, it)| groups.entry(self.stand(it)).or_default().push(it.thread));
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(stand, all)| {
            (
                stand.pid,
                Reverse(stand.state == State::Running),
                all.len(),
                self.threads[all[0] as usize].tid,
            )
        });
        groups
    }
}

//! Whom a wait was for, and what that thread was doing meanwhile.

mod deadlock;
mod demand;
mod handover;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use unspool_capture::State;
use unspool_symbolize::{FunctionKind, Numbered, ProcessId, SourceFrame};

use crate::sample::{Gil, StackSample};
use crate::timelines::Timelines;
use crate::trie::path;
use crate::{Profile, WaitPlace, Whereabouts};
pub use deadlock::Stuck;
use demand::Demand;
use handover::Handovers;

/// Whose samples say what a wait was for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Thread(i32),
    /// Whichever thread of a process has the GIL.
    OfGil(ProcessId),
}

/// A place at which other threads were while some waited for them.
pub struct Holding {
    /// Their state.
    pub state: State,
    /// Their code.
    pub at: Whereabouts,
    /// The nanoseconds of waiting that it explains.
    pub weight: u64,
    /// Each such thread, as an index into [`Profile::threads`], with its part. The largest is first.
    pub threads: Vec<(u32, u64)>,
    /// The stack that explains the most, innermost first.
    pub stack: Vec<SourceFrame>,
}

/// Follows waits through a profile that has every thread, state and moment.
pub struct Holders<'a> {
    /// That profile.
    pub profile: &'a Profile,
    timelines: Timelines<'a>,
    handovers: Handovers<'a>,
}

/// The keys with their sums, the largest first.
fn ranked(parts: impl Iterator<Item = (u32, u64)>) -> Vec<(u32, u64)> {
    let mut sums = FxHashMap::<_, u64>::default();
    for (key, weight) in parts {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(weight);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|&(key, weight)| (Reverse(weight), key));
    sums
}

impl Profile {
    /// The user's frames of the stack that weighs the most, innermost first.
    fn heaviest_stack(&self, parts: impl Iterator<Item = (u32, u64)>) -> Vec<SourceFrame> {
        let nodes = ranked(parts)
            .into_iter()
            .take(1)
            .flat_map(|it| path(&self.stacks, it.0));
        let frames = nodes.flat_map(|node| self.frames(node).iter().rev().copied());
        let kind = |it: &SourceFrame| self.function(it.function).kind;
        frames
            .filter(|it| !matches!(kind(it), FunctionKind::Kernel | FunctionKind::Process))
            .collect()
    }

    /// The most common stack of one of its places, innermost first.
    pub fn stack_of(&self, place: &WaitPlace<'_>) -> Vec<SourceFrame> {
        self.heaviest_stack(place.samples.iter().map(|it| (it.stack, it.weight)))
    }
}

impl<'a> Holders<'a> {
    /// None if the capture does not [say enough](Profile::has_causes).
    pub fn of(profile: &'a Profile) -> Option<Self> {
        profile.has_causes().then(|| Self {
            profile,
            timelines: Timelines::of(profile),
            handovers: Handovers::of(profile),
        })
    }

    /// How many threads waited for each holder, over time.
    fn demands(&self, selected: &Profile, waits: &[&StackSample]) -> FxHashMap<Holder, Demand> {
        let mut demands = FxHashMap::<_, Demand>::default();
        for part in waits.iter().filter(|it| it.state == State::Blocked) {
            let (thread, span) = (&selected.threads[part.thread as usize], part.extent());
            let waiters = part.weight as f64 / (span.end - span.start).max(1) as f64;
            if part.gil == Gil::Awaited {
                demands
                    .entry(Holder::OfGil(thread.process_id))
                    .or_default()
                    .add(span, waiters);
            } else if let [wait, ..] = self.timelines.blocked(thread.tid, part.time).1 {
                for (tid, held) in self.handovers.tenures(&self.timelines, wait) {
                    let both = held.start.max(span.start)..held.end.min(span.end);
                    demands
                        .entry(Holder::Thread(tid))
                        .or_default()
                        .add(both, waiters);
                }
            }
        }
        demands
    }

    fn samples_of(&self, holder: Holder) -> Vec<&'a StackSample> {
        let process = |it: &StackSample| self.profile.threads[it.thread as usize].process_id;
        match holder {
            Holder::Thread(tid) => self.timelines.all(tid).to_vec(),
            Holder::OfGil(id) => (self.profile.samples.iter())
                .filter(|it| it.gil == Gil::Held && process(it) == id)
                .collect(),
        }
    }

    /// What the waits of a place were for, the most first. `selected` has the place, and may have only a part of
    /// the recording. What is left of the place's time has no known holder.
    pub fn explain(&self, selected: &Profile, place: &WaitPlace<'_>) -> Vec<Holding> {
        self.explain_waits(selected, &place.samples)
    }

    /// The thread that has had the lock for most of a wait, if that is not the one that ended it.
    pub(crate) fn main_holder(&self, tid: i32, wait: &StackSample) -> Option<i32> {
        let wait = self.timelines.blocked(tid, wait.time).1.first()?;
        let tenures = self.handovers.tenures(&self.timelines, wait);
        let longest = tenures.max_by_key(|it| it.1.end - it.1.start)?;
        Some(longest.0).filter(|&it| self.profile.waker(wait).is_none_or(|waker| waker.tid != it))
    }

    pub(crate) fn explain_waits(&self, selected: &Profile, waits: &[&StackSample]) -> Vec<Holding> {
        let (mut chains, mut known) = (Numbered::default(), FxHashMap::default());
        let mut groups = FxHashMap::<_, Vec<(&StackSample, u64)>>::default();
        for (holder, demand) in self.demands(selected, waits) {
            let curve = demand.finish();
            let charged = self
                .samples_of(holder)
                .into_iter()
                .map(|it| (it, curve.charge(it)));
            for (sample, weight) in charged.filter(|it| it.1 > 0) {
                let number = || chains.insert_full(self.profile.whereabouts(sample.stack)).0;
                let chain = *known.entry(sample.stack).or_insert_with(number);
                groups
                    .entry((sample.state, chain))
                    .or_default()
                    .push((sample, weight));
            }
        }
        let mut all = Vec::from_iter(groups.into_iter().map(|((state, chain), parts)| {
            Holding {
                state,
                at: chains[chain].clone(),
                weight: parts.iter().map(|it| it.1).fold(0, u64::saturating_add),
                threads: ranked(parts.iter().map(|it| (it.0.thread, it.1))),
                stack: self
                    .profile
                    .heaviest_stack(parts.iter().map(|it| (it.0.stack, it.1))),
            }
        }));
        // A holder's ticks are an estimate, which may exceed the whole.
        let sum: f64 = all.iter().map(|it| it.weight as f64).sum();
        let scale = (waits.iter().map(|it| it.weight as f64).sum::<f64>() / sum).min(1.0);
        for holding in &mut all {
            let parts = holding.threads.iter_mut().map(|it| &mut it.1);
            parts
                .chain([&mut holding.weight])
                .for_each(|it| *it = (*it as f64 * scale) as u64);
        }
        all.sort_by(|a, b| (b.weight, &a.at.functions).cmp(&(a.weight, &b.at.functions)));
        all
    }
}

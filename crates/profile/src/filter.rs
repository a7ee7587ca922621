//! Selecting from a profile.

use std::time::Duration;

use unspool_capture::{State, Subject};
use unspool_symbolize::{Numbered, Numbering};

use crate::pattern::{self, tasks_called};
use crate::profile::{Profile, Thread};
use crate::sample::StackSample;
use crate::trie::{ROOT, TooManyStacks, Trie, TrieNode, path};
use crate::{HeapMeasure, nanoseconds};

/// Which samples and frames to keep. The default keeps all. A word is a name, an id or a pattern,
/// or a list of them with commas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Keep only these processes, if there are any.
    pub processes: Vec<String>,
    /// Keep only these threads, if there are any.
    pub threads: Vec<String>,
    /// Drop samples before this time from the start of the recording.
    pub from: Option<Duration>,
    /// Drop samples at and after this time from the start of the recording.
    pub to: Option<Duration>,
    /// Keep only the time in these states, if there are any.
    pub states: Vec<State>,
    /// Drop kernel frames, and the samples that have no others.
    pub no_kernel: bool,
    /// Keep only the samples that go through one of these functions, if there are any.
    pub focus: Vec<String>,
    /// Drop the samples that go through one of these functions.
    pub ignore: Vec<String>,
    /// The kind to load, unless it is the recording's main one. This and the rest are only for loading.
    pub subject: Option<Subject>,
    /// Keep only the time on the critical path. The other filters select from that.
    pub critical_path: bool,
    /// Keep only the time in the calls or marks that this word means, or their longest's critical path.
    pub span: Option<String>,
    /// Keep only the time in the calls that took longer.
    pub slower_than: Option<Duration>,
    /// Also load the waits of the goroutines that have timed calls.
    pub with_tasks: bool,
    /// Of allocations, keep these.
    pub memory: Option<HeapMeasure>,
    /// Keep the other allocations too, for a format that has several measures.
    pub keeps_all_blocks: bool,
    /// Allocations may be added up, since neither their times nor their sizes will be shown.
    pub only_sums: bool,
}

impl Filter {
    /// Whether it selects by timed calls.
    pub fn is_of_calls(&self) -> bool {
        self.span.is_some() || self.slower_than.is_some()
    }

    /// The range of time, in nanoseconds.
    pub(crate) fn span(&self) -> (u64, u64) {
        (nanoseconds(self.from, 0), nanoseconds(self.to, u64::MAX))
    }

    /// The sample, or of a wait the part, that lies in the range of time.
    fn clip(&self, sample: &StackSample) -> Option<StackSample> {
        let (from, to) = self.span();
        if !sample.is_wait() || (from <= sample.start() && sample.time < to) {
            return (from..to).contains(&sample.time).then_some(*sample);
        }
        let mut part = *sample;
        part.time = sample.time.min(to);
        part.weight = part.time.saturating_sub(sample.start().max(from));
        (part.weight > 0).then_some(part)
    }

    /// The part that needs no names, and the rest.
    pub(crate) fn split(&self) -> (Self, Self) {
        let (mut early, mut late) = (self.clone(), Self::default());
        std::mem::swap(&mut early.focus, &mut late.focus);
        std::mem::swap(&mut early.ignore, &mut late.ignore);
        (early.subject, early.memory) = (None, None);
        (early.keeps_all_blocks, early.only_sums, early.critical_path) = (false, false, false);
        (early.span, early.slower_than, early.with_tasks) = (None, None, false);
        (early, late)
    }
}

impl Profile {
    fn kept_threads(&self, filter: &Filter, unmatched: &mut Vec<String>) -> Vec<bool> {
        let mut by = |kind, words, task: fn(&Thread) -> (i32, &str)| {
            let tasks: Vec<_> = self.threads.iter().map(task).collect();
            let tell = |word: &str| unmatched.push(format!("no sampled {kind} is called {word}"));
            let selected =
                pattern::select(words, tasks.len(), |word| tasks_called(word, &tasks), tell);
            selected.unwrap_or_else(|| vec![true; tasks.len()])
        };
        let processes = by("process", &filter.processes, |it| (it.pid, &it.process));
        let threads = by("thread", &filter.threads, |it| (it.tid, &it.name));
        Vec::from_iter(processes.into_iter().zip(threads).map(|(a, b)| a && b))
    }

    /// For each node, whether its stack goes through a function that one of the words means.
    fn passes_through(&self, words: &[String], unmatched: &mut Vec<String>) -> Option<Vec<bool>> {
        let which = match self.summary.heap.map(|it| it.measure) {
            Some(HeapMeasure::Peak) => "function with a block at the peak",
            Some(HeapMeasure::Leaked) => "function with a leak",
            _ => "sampled function",
        };
        let tell = |word: &str| unmatched.push(format!("no {which} is called {word}"));
        let count = self.names().functions.len();
        let is_meant = pattern::select(words, count, |word| self.functions_called(word), tell)?;
        Some(self.stacks_through(|function| is_meant[function as usize]))
    }

    pub(crate) fn stacks_through(&self, is_meant: impl Fn(u32) -> bool) -> Vec<bool> {
        let mut passes = vec![false; self.stacks.len()];
        for (at, node) in self.stacks.iter().enumerate().skip(1) {
            let mut own = self.frames(at as u32).iter();
            passes[at] = passes[node.parent as usize] || own.any(|it| is_meant(it.function));
        }
        passes
    }

    /// The part of this profile that passes `filter`. It shares the names, and reads nothing again.
    pub fn select(&self, filter: &Filter) -> Result<Self, TooManyStacks> {
        self.select_among(&self.samples, filter)
    }

    pub(crate) fn select_among(
        &self,
        among: &[StackSample],
        filter: &Filter,
    ) -> Result<Self, TooManyStacks> {
        let mut summary = self.summary.clone();
        summary.from = summary.from.max(filter.from);
        summary.to = summary.to.into_iter().chain(filter.to).min();
        summary.is_of_one_state |= filter.states.len() == 1;
        summary.is_of_some_tasks |= !filter.processes.is_empty() || !filter.threads.is_empty();
        let is_kept = self.kept_threads(filter, &mut summary.unmatched);
        let [focused, ignored] = [&filter.focus, &filter.ignore]
            .map(|it| self.passes_through(it, &mut summary.unmatched));
        let keeps = |sample: &&StackSample| {
            is_kept[sample.thread as usize]
                && (filter.states.is_empty() || filter.states.contains(&sample.state))
                && focused.as_ref().is_none_or(|it| it[sample.stack as usize])
                && ignored.as_ref().is_none_or(|it| !it[sample.stack as usize])
        };
        let (mut trie, mut threads, mut samples) =
            (Trie::default(), Numbered::default(), Vec::new());
        // Each node's place in the new tree, and whether any frame is left of its stack.
        let mut moved = vec![None; self.stacks.len()];
        moved[ROOT as usize] = Some((ROOT, false));
        let mut unmoved = Vec::new();
        for mut sample in among.iter().filter(keeps).filter_map(|it| filter.clip(it)) {
            let ancestors = path(&self.stacks, sample.stack);
            unmoved.extend(ancestors.take_while(|&node| moved[node as usize].is_none()));
            while let Some(node) = unmoved.pop() {
                let TrieNode { parent, key } = self.stacks[node as usize];
                let above = moved[parent as usize].unwrap_or_default();
                let is_frame = parent != ROOT;
                let is_dropped =
                    is_frame && filter.no_kernel && self.code.sites[key as usize].in_kernel;
                moved[node as usize] = Some(match is_dropped {
                    true => above,
                    false => (trie.child(above.0, key)?, is_frame),
                });
            }
            let (stack, has_frames) = moved[sample.stack as usize].unwrap_or_default();
            // A user stack that is cut off before its first frame is still the program's time.
            if has_frames || !filter.no_kernel || sample.end.is_cut_off() {
                (sample.thread, sample.stack) = (threads.number(sample.thread), stack);
                samples.push(sample);
            }
        }
        let mut part = Self {
            threads: Vec::from_iter(threads.iter().map(|&it| self.threads[it as usize].clone())),
            summary,
            started: self.started,
            samples,
            stacks: trie.into_nodes(),
            code: self.code.clone(),
        };
        part.sum_up();
        Ok(part)
    }
}

//! A trace as samples: one for each stretch between two of a thread's entries and exits.

use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_capture::{Body, Capture, StackEnd, Stamp};
use unspool_symbolize::{Numbering, addresses};

use super::Loader;
use crate::sample::StackSample;
use crate::trie::{ROOT, Trie, TrieNode};
use crate::{Filter, TooManyStacks};

/// Past so many stretches, those of one stack are added up within each of `SLICES` spans of time.
const MAX_STRETCHES: usize = 1_000_000;
const SLICES: u64 = 500;

/// A thread that is in a traced function.
#[derive(Default)]
struct OpenCalls {
    /// The stretch that has begun.
    stretch: StackSample,
    /// The nodes of its callers, after that of its program.
    callers: Vec<u32>,
}

impl Loader<'_> {
    /// Gives the tree of stacks. `merged_from` is set to the time from which stretches are added up.
    pub(super) fn add_calls(
        &mut self,
        capture: &Capture,
        filter: &Filter,
        merged_from: &mut Option<Duration>,
    ) -> Result<Vec<TrieNode>, TooManyStacks> {
        let (from, to) = filter.span();
        let length = self.since_start(Stamp::at(self.index.account.stopped.unwrap_or(i64::MAX)));
        let slice = (length.min(to).saturating_sub(from) / SLICES).max(1);
        let (mut trie, mut threads) = (
            Trie::default(),
            FxHashMap::<(i32, i32), OpenCalls>::default(),
        );
        let mut latest = FxHashMap::<(u32, u32), usize>::default();
        for frame in capture.frames() {
            let (Body::Trace(call), stamp) = (frame.body, frame.stamp) else {
                continue;
            };
            let OpenCalls { stretch, callers } = threads.entry((stamp.pid, call.tid)).or_default();
            let time = self.since_start(stamp);
            let start = stretch.time.max(from);
            let end = time.saturating_sub(call.remarks.stalled).min(to);
            let count = stretch.count * u32::from((from..to).contains(&stretch.time));
            if !callers.is_empty() && (start < end || count > 0) {
                let mut at = self.samples.len();
                if at >= MAX_STRETCHES {
                    merged_from.get_or_insert(Duration::from_nanos(start));
                    let last = latest.entry((stretch.thread, stretch.stack)).or_insert(at);
                    let goes_on = |it: &StackSample| {
                        start.saturating_sub(it.time) < slice && it.count < u32::MAX
                    };
                    if !self.samples.get(*last).is_some_and(goes_on) {
                        *last = at;
                    }
                    at = *last;
                }
                if at == self.samples.len() {
                    (stretch.time, stretch.count) = (start, 0);
                    self.samples.push(*stretch);
                }
                let sum = &mut self.samples[at];
                sum.weight = sum.weight.saturating_add(end.saturating_sub(start));
                sum.count += count;
            }
            (stretch.time, stretch.count) =
                (time, (call.entering && !call.remarks.is_implied).into());
            if !call.entering {
                stretch.stack = callers.pop().unwrap_or(ROOT);
            } else if let Some(process) = self.index.process_at(stamp.pid, stamp.time)
                && let Some(function) = addresses(call.addresses.iter()).next()
            {
                let (thread, program) = self.thread(process, stamp, call.tid);
                if callers.is_empty() {
                    stretch.stack = trie.child(ROOT, self.roots.number((program, None)))?;
                }
                callers.push(stretch.stack);
                let site = self.sites.add(self.index, process, stamp.time, function);
                (stretch.thread, stretch.end) = (thread, StackEnd::Whole);
                stretch.stack = trie.child(stretch.stack, site)?;
            }
        }
        Ok(trie.into_nodes())
    }
}

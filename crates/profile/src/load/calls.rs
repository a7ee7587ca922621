//! A trace as samples: one for each stretch between two of a thread's entries and exits.

use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_capture::{Body, Capture, StackEnd, Stamp};
use unspool_symbolize::addresses;

use super::Loader;
use crate::profile::Sample;
use crate::trie::{Node, ROOT, Trie};
use crate::{Filter, TooManyStacks};

/// Past so many stretches, those of one stack are added up within each of `SLICES` spans of time.
const MAX_STRETCHES: usize = 1_000_000;
const SLICES: u64 = 500;

/// A thread that is in a traced function.
#[derive(Default)]
struct Running {
    /// The stretch that has begun.
    stretch: Sample,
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
    ) -> Result<Vec<Node>, TooManyStacks> {
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let (from, to) = (
            filter.from.map_or(0, nanoseconds),
            filter.to.map_or(u64::MAX, nanoseconds),
        );
        let length = self.since_start(Stamp::at(self.index.account.stopped.unwrap_or(i64::MAX)));
        let slice = (length.min(to).saturating_sub(from) / SLICES).max(1);
        let (mut trie, mut threads) =
            (Trie::default(), FxHashMap::<(i32, i32), Running>::default());
        let mut latest = FxHashMap::<(u32, u32), usize>::default();
        for frame in capture.frames() {
            let (Body::Trace(call), stamp) = (frame.body, frame.stamp) else {
                continue;
            };
            let Running { stretch, callers } = threads.entry((stamp.pid, call.tid)).or_default();
            let time = self.since_start(stamp);
            let (start, end) = (
                stretch.time.max(from),
                time.saturating_sub(call.remarks.stalled).min(to),
            );
            let count = if (from..to).contains(&stretch.time) {
                stretch.count
            } else {
                0
            };
            if !callers.is_empty() && (start < end || count > 0) {
                let done = Sample {
                    time: start,
                    weight: end.saturating_sub(start),
                    count,
                    ..*stretch
                };
                let mut at = self.samples.len();
                if at >= MAX_STRETCHES {
                    merged_from.get_or_insert(Duration::from_nanos(start));
                    let last = latest.entry((done.thread, done.stack)).or_insert(at);
                    let goes_on =
                        |it: &Sample| start.saturating_sub(it.time) < slice && it.count < u32::MAX;
                    at = if self.samples.get(*last).is_some_and(goes_on) {
                        *last
                    } else {
                        at
                    };
                    *last = at;
                }
                match self.samples.get_mut(at) {
                    Some(sum) => {
                        (sum.weight, sum.count) =
                            (sum.weight.saturating_add(done.weight), sum.count + count)
                    }
                    None => self.samples.push(done),
                }
            }
            (stretch.time, stretch.count) =
                (time, (call.entering && !call.remarks.is_implied).into());
            if !call.entering {
                stretch.stack = callers.pop().unwrap_or(ROOT);
            } else if let Some(process) = self.index.process_at(stamp.pid, stamp.time)
                && let Some(function) = addresses(call.addresses).next()
            {
                let (thread, program) = self.thread(process, stamp, call.tid);
                if callers.is_empty() {
                    stretch.stack =
                        trie.child(ROOT, self.roots.insert_full((program, None)).0 as u32)?;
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

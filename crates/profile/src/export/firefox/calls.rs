//! A trace's calls as spans on the timeline.

use std::cmp::Reverse;

use serde_json::Value;

use super::markers::{MAX_SPANS, Marker, marker_table};
use super::tables::TrackTables;
use crate::sample::StackSample;
use crate::trie::path;
use crate::{Profile, nanoseconds};

/// Each call's start, end and node, from one thread's stretches.
fn spans(profile: &Profile, stretches: &[StackSample]) -> Vec<(u64, u64, u32)> {
    let merged_from = nanoseconds(profile.summary.merged_from, u64::MAX);
    let (single, merged) =
        stretches.split_at(stretches.partition_point(|it| it.time < merged_from));
    let (mut done, mut open, mut last) = (Vec::new(), Vec::<(u64, u32)>::new(), 0);
    for stretch in single {
        // A node comes after all its callers.
        let nodes = path(&profile.stacks, stretch.stack);
        let mut running = nodes.skip(stretch.count as usize).peekable();
        while let Some(&(start, node)) = open.last() {
            while running.next_if(|&it| it > node).is_some() {}
            if running.peek() == Some(&node) {
                break;
            }
            done.push((start, last, node));
            open.pop();
        }
        open.extend((stretch.count > 0).then_some((stretch.time, stretch.stack)));
        last = stretch.time.saturating_add(stretch.weight);
    }
    // The ends of those that run on into the sums are not known.
    if merged.is_empty() {
        done.extend(open.into_iter().map(|(start, node)| (start, last, node)));
    }
    done
}

pub fn markers(profile: &Profile, stretches: &[StackSample], tables: &TrackTables<'_>) -> Value {
    let mut spans = spans(profile, stretches);
    spans.retain(|it| tables.name_at(it.2).is_some());
    spans.sort_by_key(|it| Reverse(it.1.saturating_sub(it.0)));
    spans.truncate(MAX_SPANS);
    spans.sort_unstable();
    let marker = |(start, end, node)| Some(Marker::of_call(tables.name_at(node)?, start..end));
    marker_table(spans.into_iter().filter_map(marker).collect())
}

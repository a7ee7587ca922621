//! A trace's calls as spans on the timeline.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::tables::{TrackTables, milliseconds};
use crate::sample::StackSample;
use crate::trie::path;
use crate::{Profile, nanoseconds};

/// The phase of a marker that has a start and an end.
pub const SPAN: u8 = 1;

/// So many of a thread's calls get a span, the longest first. The stack chart has the others too.
const MAX_SPANS: usize = 50_000;
const USER_CATEGORY: u8 = 1;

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
    let column =
        |cell: &dyn Fn(&(u64, u64, u32)) -> Value| Value::from_iter(spans.iter().map(cell));
    json!({
        "length": spans.len(),
        "category": column(&|_| USER_CATEGORY.into()),
        "data": column(&|_| json!({"type": "Call"})),
        "name": column(&|it| tables.name_at(it.2).into()),
        "phase": column(&|_| SPAN.into()),
        "startTime": column(&|it| milliseconds(it.0).into()),
        "endTime": column(&|it| milliseconds(it.1).into()),
    })
}

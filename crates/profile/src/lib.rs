//! Call graphs and exports of a capture.
//!
//! A [`Profile`] holds weighted samples, with their stacks merged into one tree and every
//! distinct address named once. A [`Filter`] selects from it, [`CallTree`] merges the stacks further,
//! by function or by line, and [`Format`] writes them for other tools.
//!
//! Internal to Unspool: its interface may change in any release.

mod abbreviate;
mod amount;
mod annotate;
mod call_tree;
mod census;
mod counters;
mod critical_path;
pub mod diff;
mod export;
mod filter;
mod flat;
mod gil;
mod growth;
mod heap;
mod heap_sums;
mod holders;
mod load;
mod outline;
mod pattern;
mod places;
mod planter;
mod profile;
mod reshape;
mod sample;
pub mod share;
mod source;
mod spans;
mod stacks;
mod stands;
mod summary;
mod tail;
mod text;
mod timelines;
mod trie;
mod view;
mod waits;
mod waste;

pub use abbreviate::{abbreviate, without_arguments};
pub use amount::{Amount, Counts, in_states};
pub use annotate::Listing;
pub use call_tree::CallTree;
pub use counters::Series;
pub use critical_path::steps::{CriticalPath, Step};
pub use export::{Format, Link, Page, Quoted, Row, Syntax, Table};
pub use filter::Filter;
pub use gil::GilUse;
pub use growth::{Growth, Hoard, Residence, Trend};
pub use heap_sums::{HeapMeasure, HeapSums};
pub use holders::{Holders, Holding, Stuck};
pub use load::began;
pub use outline::{Outline, OutlineRow, Pruning};
pub use places::{WaitPlace, Whereabouts};
pub use profile::{Profile, Thread};
pub use source::Excerpt;
pub use source::files::SourceFile;
pub use spans::calls::{Call, Spans, Timed};
pub use spans::contrast::{Cause, Contrast};
pub use spans::lengths::Lengths;
pub use spans::{Hung, SpanReport};
pub use stacks::{DistinctStack, Location};
pub use stands::Stand;
pub use summary::{Summary, also_held};
pub use tail::Tail;
use text::base_name;
pub use text::{grouped, is_unprintable, printable, share};
pub use trie::TooManyStacks;
pub use unspool_capture::Waker;
pub use view::View;
pub use waits::Woken;
pub use waste::Waste;

fn nanoseconds(time: Option<std::time::Duration>, otherwise: u64) -> u64 {
    time.map_or(otherwise, |it| it.as_nanos().try_into().unwrap_or(u64::MAX))
}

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
pub mod diff;
mod export;
mod filter;
mod heap;
mod load;
mod memory;
mod outline;
mod pattern;
mod planter;
mod profile;
mod reshape;
mod source;
mod stacks;
mod summary;
mod text;
mod trie;
mod view;
mod waits;

pub use abbreviate::{abbreviate, without_arguments};
pub use amount::{Amount, Counts, in_states};
pub use annotate::Listing;
pub use call_tree::CallTree;
pub use export::{Format, Quoted, Syntax};
pub use filter::Filter;
pub use load::began;
pub use memory::{Heap, Memory};
pub use outline::{Outline, Pruning, Row};
pub use profile::{Profile, Thread, Waker};
pub use source::Excerpt;
pub use stacks::{Location, Stack};
pub use summary::{Summary, also_held};
pub use text::{grouped, is_unprintable, printable, share};
pub use trie::TooManyStacks;
pub use view::View;
pub use waits::Place;

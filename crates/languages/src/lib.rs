//! How each language's functions are named and shown. Recording and reading both need this, so it
//! knows nothing of processes: `unspool-runtimes` takes the frames.
//!
//! Internal to Unspool: its interface may change in any release.

mod advice;
mod all;
mod hotspot;
mod language;
mod paths;
pub mod perf_map;
mod python;
mod v8;

pub use advice::advice_for_unnamed;
pub use all::{ALL, function_of};
pub use language::Language;
pub use paths::{path_of, plain_name};

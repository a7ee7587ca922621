//! How each language's functions are named and shown. Recording and reading both need this, so it
//! knows nothing of processes: `unspool-runtimes` takes the frames.
//!
//! Internal to Unspool: its interface may change in any release.

mod advice;
mod all;
mod dotnet;
mod go;
mod hotspot;
mod language;
mod paths;
pub mod perf_map;
mod php;
mod python;
mod ruby;
mod v8;

pub use advice::{advice_for_unnamed, own_heap};
pub use all::{ALL, function_of};
pub use language::Language;
pub use paths::{path_of, path_of_url, plain_name};

/// What may stand before the last part of a function's name, as in Ruby's `Shop::Cart#total` and PHP's `Shop\total`.
pub const SCOPE_ENDS: [char; 4] = [':', '.', '#', '\\'];

/// Whether a name starts with one of some words, which have spaces between them.
pub fn starts_with_any(name: &str, starts: &str) -> bool {
    starts.split(' ').any(|it| name.starts_with(it))
}

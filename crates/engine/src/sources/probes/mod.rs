//! What the sources have in common that place probes: searching each process's files, and having the broker probe them.

mod finder;
mod links;
mod symbols;

pub(super) use finder::{Find, Finder};
pub(super) use links::{close, link, run};
pub(super) use symbols::{Symbols, functions};

use crate::time::SECOND;

/// Probes that fire too often slow their program until the next batch.
pub(super) const LONGEST_SLEEP: u64 = SECOND / 40;

//! Which code the stacks went through, so that only its names need be bundled.
//!
//! That is noted in memory of a fixed size or in a spool file, so a long recording does not grow.

mod by_process;
mod hits;
mod kernel;
mod spool;

pub(crate) use by_process::ProcessSymbols;
pub(crate) use hits::Hits;
pub(crate) use kernel::KernelHits;
pub use kernel::KernelSymbols;
pub(crate) use spool::Spool;

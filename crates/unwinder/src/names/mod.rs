//! The names that let a capture stand alone.
//!
//! Only the functions that samples touched are bundled. Which those are is noted in memory of a
//! fixed size or in a spool file, so a long recording does not grow this process.

mod functions;
mod generated;
mod kernel;
mod notes;
mod processes;

pub(crate) use functions::{Listing, Named, Sought, name_hits, read_names};
pub(crate) use generated::{name_ended_jits, name_running_jits};
pub(crate) use kernel::KernelHits;
pub use kernel::KernelSymbols;
pub(crate) use notes::{Hit, Notes};
pub(crate) use processes::ProcessSymbols;

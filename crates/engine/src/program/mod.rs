//! The program `unspool-unwinder`: from what the broker hands over to a confined recording.

mod census;
mod confine;
mod filter;
mod inspector;
mod start;

pub use confine::{Confinement, confine};
pub use start::main;

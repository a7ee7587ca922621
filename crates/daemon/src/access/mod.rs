//! Who is calling, and whether they may.

mod callers;
mod gate;
pub mod polkit;

pub use callers::{Caller, Callers};
pub use gate::Gate;

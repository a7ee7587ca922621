//! Who is calling, and whether they may.

mod gate;
pub mod polkit;

pub use gate::CallGate;

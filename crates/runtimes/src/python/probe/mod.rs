//! Reading CPython's frames at the moment of a sample.
//!
//! The way there starts at the thread's own pointer, and each step is checked. So the unwinder
//! chooses no address: it can only say where near that pointer the C library has its thread's values,
//! and that it knows a function already.

mod frames;
mod layout;
mod state;
mod thread;
mod thread_name;

pub use frames::probe;
pub use layout::{LAYOUTS, PyLayout, tag};

//! Reading CPython's frames at the moment of a sample.
//!
//! The way there goes through a structure that names this very thread, and each step is checked. The
//! unwinder can say where to look for that structure, and that it knows a function already.

mod frames;
mod layout;
pub mod lessons;
mod state;
mod thread;
mod thread_name;

pub use frames::probe;
pub use layout::{
    COPIES, COPY_INDEX, FREE_STATE_SHIFT, HOLDERS, INTERPRETER, IS_ACTIVE, LAYOUTS, MAX_STATE,
    NEXT, PyLayout, tag,
};

//! Noting which methods a HotSpot thread is in, at the moment of a sample.
//!
//! The JVM frees methods and compiled code, and puts others in their places, so an address on a
//! stack may mean something else by the time that the unwinder asks. The notes say what it meant.
//! They decide no frame: every word that looks like one gets a note.
//!
//! The way starts at the thread's own pointer and at the words of its stack. Hints give the layout of the
//! JVM's structures, and spare work.

mod blobs;
mod chunks;
mod layout;
mod lessons;
mod methods;
mod search;
mod state;

pub use layout::{Build, HAS_LINES, MAX_LINE_TABLE, MAX_SYMBOL, Member, place, tag};
pub use lessons::Lessons;
pub use search::probe;

//! What the sources have in common that are a library in the program: its memory, and its messages
//! in order of time.

mod arena;
mod coverage;
mod cursor;
mod lanes;
mod message;

pub(super) use arena::Arena;
pub(super) use lanes::{Reports, Turn, open};
pub(super) use message::{Entry, Message};

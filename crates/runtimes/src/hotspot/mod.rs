//! HotSpot 17 to 21 and 25, and on x86-64 also 8 and 11.
//!
//! Its compiled code has no unwind tables, and its names are in its heap. So an inspector reads the
//! JVM's memory in a process of its own, and answers only questions about code and virtual threads.
//!
//! An address on a stack may mean something else by the time that it is asked about. BPF's notes
//! say what it meant. Without them, an answer counts only where collections show that it held.

mod answers;
mod code_cache;
mod collections;
mod frozen;
mod inspector;
mod interpreter;
mod isa;
mod methods;
mod naming;
mod nmethod;
mod notes;
mod objects;
mod probe;
mod session;
mod stream;
mod structs;
mod stubs;
mod talk;
mod virtual_threads;
mod waiting;

pub use probe::tag;

use crate::exports::Exports;
use crate::runtime::{Runtime, Starter};

pub(crate) const HOTSPOT: Runtime = Runtime {
    language: "Java",
    probe: probe::probe,
    launcher: Some("java"),
    recognise,
    library: Some("libjvm.so"),
    sources: None,
    has_tasks: true,
    inspect: Some(inspector::start),
};

fn recognise(file: &Exports<'_>) -> Option<Starter> {
    file.find(structs::FIELDS)?;
    Some(Box::new(|_| Box::new(session::Jvm::default())))
}

//! V8, as node 20, 22, 24 and 26 have it.
//!
//! Every frame of JavaScript keeps a frame pointer, with its function just below. The walker passes
//! those frames by itself, and an inspector says what each stands for.
//!
//! The collector moves and frees functions and code, so an address on a stack may mean something else
//! by the time that it is asked about. BPF's notes say what it meant. Without them, an answer counts
//! only if the frame bears it out, and only for samples that are older than the answer.

mod code;
mod functions;
mod heap;
mod inspector;
mod layout;
mod positions;
mod probe;
mod scripts;
mod session;
mod source_map;
mod talk;
mod translation;

pub use probe::tag;

use crate::exports::Exports;
use crate::runtime::{Runtime, Starter};

pub(crate) const V8: Runtime = Runtime {
    language: "JavaScript",
    probe: probe::probe,
    launcher: Some("node"),
    recognise,
    library: None,
    sources: Some("map"),
    has_tasks: false,
    inspect: Some(inspector::start),
};

fn recognise(file: &Exports<'_>) -> Option<Starter> {
    file.find(layout::MARK)?;
    let version = layout::version(file);
    let name = version.map_or("V8".into(), |(major, minor)| format!("V8 {major}.{minor}"));
    let layout = layout::JsLayout::of(file);
    Some(Box::new(move |_| {
        Box::new(session::Js::new(name.clone(), layout))
    }))
}

//! CPython 3.10 to 3.15. The probe reads the frames, and this names them and finds their places.
//! An inspector reads the tasks of asyncio, and the frames where there is no BPF.

mod asyncio;
mod awaiters;
mod frames;
mod greenlet;
mod heap;
mod inspector;
mod interpreter;
mod objects;
mod placing;
mod polling;
mod probe;
mod release;
mod scopes;
mod session;
mod talk;
mod trampolines;
mod version;

use std::ops::Range;

use release::{INTERPRETER, PyRelease};
use session::Python;
pub use version::PyVersion;

use crate::exports::Exports;
use crate::runtime::{Runtime, Starter};

pub(crate) const CPYTHON: Runtime = Runtime {
    language: "Python",
    probe: probe::probe,
    launcher: None,
    recognise,
    library: None,
    sources: Some("py"),
    has_tasks: true,
    inspect: Some(inspector::start),
};

fn recognise(file: &Exports<'_>) -> Option<Starter> {
    let (release, interpreter, code) = (PyRelease::of(file)?, file.find(INTERPRETER), file.code()?);
    Some(Box::new(move |bias| {
        let moved = |it: &Range<u64>| it.start.wrapping_add(bias)..it.end.wrapping_add(bias);
        let interpreter = interpreter.as_ref().map_or(0..0, moved);
        Box::new(Python::new(
            release.clone().moved_by(bias),
            interpreter,
            moved(&code),
        ))
    }))
}

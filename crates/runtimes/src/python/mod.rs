//! CPython 3.10 to 3.14. The probe reads the frames, and this names them and
//! finds their places.

mod frames;
mod interpreter;
mod objects;
mod placing;
mod probe;
mod scopes;
mod session;
mod trampolines;
mod version;

use std::ops::Range;

use session::{PyRelease, Python};
pub use version::PyVersion;

use crate::bytes::word;
use crate::exports::Exports;
use crate::runtime::{Runtime, Starter};

pub(crate) const CPYTHON: Runtime = Runtime {
    probe: probe::probe,
    recognise,
    library: None,
    sources: Some("py"),
    inspect: None,
};

const INTERPRETER: &str = "_PyEval_EvalFrameDefault";

/// What a file says of its version.
#[derive(Clone, Copy)]
struct Release {
    /// As in `PY_VERSION_HEX`.
    number: u64,
    is_free_threaded: bool,
}

impl Release {
    fn by_symbols(file: &Exports<'_>) -> Option<Self> {
        Some(Self {
            number: file.constant("Py_Version")?,
            is_free_threaded: file.find("_Py_DecRefShared").is_some(),
        })
    }

    /// From 3.13 on, the runtime's state starts with a description for debuggers.
    fn by_state(file: &Exports<'_>, address: u64) -> Option<Self> {
        let start = file.bytes::<24>(address)?;
        start.starts_with(b"xdebugpy").then_some(Self {
            number: word(&start, 1)?,
            is_free_threaded: word(&start, 2)? != 0,
        })
    }

    fn describe(self) -> PyRelease {
        let (major, minor) = (self.number >> 24 & 0xff, self.number >> 16 & 0xff);
        let name = format!("CPython {major}.{minor}");
        match self.is_free_threaded {
            true => (format!("free-threaded {name}"), None),
            false => (name, PyVersion::of(minor).filter(|_| major == 3)),
        }
    }
}

fn recognise(file: &Exports<'_>) -> Option<Starter> {
    // A program that has CPython linked in may have no symbols, but from 3.10 on has this section.
    let (interpreter, state) = (file.find(INTERPRETER), file.section(".PyRuntime"));
    (interpreter.is_some() || state.is_some()).then_some(())?;
    let release =
        (state.and_then(|it| Release::by_state(file, it))).or_else(|| Release::by_symbols(file));
    // `Py_Version` came with 3.11, and `Py_NewRef` with 3.10.
    let has_new_ref = file.find("Py_NewRef").is_some();
    let described = match release {
        Some(release) => Some(release.describe()),
        None if state.is_some() => None,
        None if has_new_ref => Some(("CPython 3.10".into(), PyVersion::of(10))),
        None => Some(("CPython before 3.10".into(), None)),
    };
    let code = file.code()?;
    Some(Box::new(move |bias| {
        let moved = |it: &Range<u64>| it.start.wrapping_add(bias)..it.end.wrapping_add(bias);
        let interpreter = interpreter.as_ref().map_or(0..0, moved);
        Box::new(Python::new(described.clone(), interpreter, moved(&code)))
    }))
}

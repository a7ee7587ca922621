//! CPython 3.10 to 3.14. [BPF](unspool_bpf::stacks::python) reads the frames, and this names them and
//! finds their places.

mod objects;
mod scopes;
mod session;

use unspool_bpf::stacks::python::LAYOUTS;
pub use unspool_bpf::stacks::python::Layout;

use crate::{Exports, Runtime, Starter};

pub(crate) struct CPython;

const INTERPRETER: &str = "_PyEval_EvalFrameDefault";

/// What BPF need not know of a version.
#[derive(Clone, Copy, Debug)]
pub struct Version {
    /// What it does need to know.
    pub layout: Layout,
    /// From 3.11 on, where a code object has its instructions.
    pub instructions: u64,
    /// From 3.11 on, the byte of a frame that tells whether native code has called.
    pub entry_mark: usize,
}

impl Version {
    /// That of CPython 3.`minor`, if it is known.
    pub fn of(minor: u64) -> Option<Self> {
        let (instructions, entry_mark) = match minor {
            10 => (0, 64),
            11 => (184, 68),
            12 => (192, 70),
            13 => (200, 70),
            14 => (208, 74),
            _ => return None,
        };
        Some(Self {
            layout: *LAYOUTS.iter().rfind(|it| it.since <= minor)?,
            instructions,
            entry_mark,
        })
    }
}

impl Runtime for CPython {
    fn recognise(&self, file: &Exports<'_>) -> Option<Starter> {
        let interpreter = file.find(INTERPRETER)?;
        // The first came with 3.11, and the second with 3.10.
        let stated = file
            .constant("Py_Version")
            .map(|it| (it >> 24 & 0xff, it >> 16 & 0xff));
        let (name, version) = match stated.or(file.find("Py_NewRef").map(|_| (3, 10))) {
            None => ("CPython before 3.10".into(), None),
            Some((major, minor)) if file.find("_Py_DecRefShared").is_some() => {
                (format!("free-threaded CPython {major}.{minor}"), None)
            }
            Some((major, minor)) => (
                format!("CPython {major}.{minor}"),
                Version::of(minor).filter(|_| major == 3),
            ),
        };
        Some(Box::new(move |bias| {
            let code = interpreter.start.wrapping_add(bias)..interpreter.end.wrapping_add(bias);
            Box::new(session::Python::new(&name, version, code))
        }))
    }

    fn is_own(&self, _file_name: &str, function: &str) -> bool {
        function == INTERPRETER
    }

    /// Built-in functions, the collector and the wait for the GIL are the program's own business.
    fn is_plumbing(&self, function: &str, _leads_to_language: bool) -> bool {
        let starts = [
            "builtin_",
            "gc_collect",
            "take_gil",
            "time_sleep",
            "list_sort",
            "sre_",
            "_sre_",
        ];
        let is_built_in =
            starts.iter().any(|it| function.starts_with(it)) || function.ends_with("_impl");
        // Every import goes through these.
        !is_built_in || function.starts_with("builtin_exec") || function.starts_with("builtin___")
    }
}

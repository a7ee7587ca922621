//! CPython 3.10 to 3.14. [BPF](unspool_bpf::stacks::python) reads the frames, and this names them and
//! finds their places.

mod c_library;
mod frames;
mod interpreter;
mod objects;
mod placing;
mod scopes;
mod session;
mod trampolines;

use std::ops::Range;

use unspool_bpf::stacks::python::LAYOUTS;
pub use unspool_bpf::stacks::python::{Layout, Specifics};
use unspool_capture::{Function, Role};

pub use c_library::specifics_of;

use crate::{Exports, Runtime, Starter};

pub(crate) struct CPython;
/// CPython in a file that is mostly another program's.
pub(crate) struct LinkedIn;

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
            number: objects::word(&start, 1)?,
            is_free_threaded: objects::word(&start, 2)? != 0,
        })
    }

    /// Its name, and its version if that can be read.
    fn describe(self) -> (String, Option<Version>) {
        let (major, minor) = (self.number >> 24 & 0xff, self.number >> 16 & 0xff);
        match self.is_free_threaded {
            true => (format!("free-threaded CPython {major}.{minor}"), None),
            false => (
                format!("CPython {major}.{minor}"),
                Version::of(minor).filter(|_| major == 3),
            ),
        }
    }
}

impl Runtime for CPython {
    fn recognise(&self, file: &Exports<'_>) -> Option<Starter> {
        // A program that has CPython linked in may have no symbols, but from 3.10 on has this section.
        let (interpreter, state) = (file.find(INTERPRETER), file.section(".PyRuntime"));
        (interpreter.is_some() || state.is_some()).then_some(())?;
        let release = (state.and_then(|it| Release::by_state(file, it)))
            .or_else(|| Release::by_symbols(file));
        // `Py_Version` came with 3.11, and `Py_NewRef` with 3.10.
        let has_new_ref = file.find("Py_NewRef").is_some();
        let described = match release {
            Some(release) => Some(release.describe()),
            None if state.is_some() => None,
            None if has_new_ref => Some(("CPython 3.10".into(), Version::of(10))),
            None => Some(("CPython before 3.10".into(), None)),
        };
        let code = file.code()?;
        Some(Box::new(move |bias| {
            let moved = |it: &Range<u64>| it.start.wrapping_add(bias)..it.end.wrapping_add(bias);
            let interpreter = interpreter.as_ref().map_or(0..0, moved);
            let session = match &described {
                Some((name, version)) => session::Python::new(name, *version, interpreter),
                None => session::Python::before_3_13(interpreter),
            };
            Box::new(session.in_code(moved(&code)))
        }))
    }

    /// A trampoline of `-X perf` is `py::NAME:FILE`. It keeps that name where BPF has read no frames.
    fn function_of<'a>(&self, name: &'a [u8]) -> Option<Function<'a>> {
        let mut parts = name.strip_prefix(b"py::")?.splitn(2, |&byte| byte == b':');
        let (name, file) = (parts.next()?, parts.next()?);
        // A namespace of C++ may be called `py` too.
        (!file.starts_with(b":")).then(|| Function::new(Role::Language, name).defined_at(file, 0))
    }

    fn is_own(&self, file_name: &str, function: &str) -> bool {
        let stem = file_name.strip_prefix("lib").unwrap_or(file_name);
        function == INTERPRETER && (stem.starts_with("python") || stem == "platform-python")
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

/// The other program's functions must stay, so only those that are surely CPython's are plumbing.
impl Runtime for LinkedIn {
    fn is_own(&self, _file_name: &str, function: &str) -> bool {
        function == INTERPRETER
    }

    fn is_plumbing(&self, function: &str, _leads_to_language: bool) -> bool {
        let starts = [
            "_Py",
            "_gen_throw",
            "cfunction_",
            "gen_close",
            "gen_iternext",
            "gen_send_ex",
            "gen_throw",
            "method_vectorcall",
            "py_trampoline_",
            "pymain_",
            "pyrun_",
            "run_eval_code_obj",
            "slot_tp_",
        ];
        // The interface's names are like `PyList_New`. A module's own start with `PyInit_`.
        let is_interface = function.starts_with("Py")
            && function.contains('_')
            && !function.starts_with("PyInit_")
            && !function.contains("::");
        is_interface
            || matches!(function, "run_mod" | "type_call")
            || starts.iter().any(|it| function.starts_with(it))
    }
}

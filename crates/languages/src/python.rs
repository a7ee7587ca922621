//! CPython.

use unspool_capture::{Role, RuntimeFunction};

use crate::{Language, starts_with_any};

pub(crate) struct CPython;
/// CPython in a file that is mostly another program's.
pub(crate) struct LinkedIn;

const INTERPRETER: &str = "_PyEval_EvalFrameDefault";

impl Language for CPython {
    fn frame_type(&self) -> Option<(&'static str, &'static str)> {
        Some((".py", "cpython"))
    }

    /// A trampoline of `-X perf` is `py::NAME:FILE`. It keeps that name where BPF has read no frames.
    fn function_of<'a>(&self, name: &'a [u8]) -> Option<RuntimeFunction<'a>> {
        let mut parts = name.strip_prefix(b"py::")?.splitn(2, |&byte| byte == b':');
        let (name, file) = (parts.next()?, parts.next()?);
        // A namespace of C++ may be called `py` too.
        (!file.starts_with(b":"))
            .then(|| RuntimeFunction::new(Role::Language, name).defined_at(file, 0))
    }

    fn is_own(&self, file_name: &str, function: &str) -> bool {
        let stem = file_name.strip_prefix("lib").unwrap_or(file_name);
        function == INTERPRETER && (stem.starts_with("python") || stem == "platform-python")
    }

    /// It waits on a condition variable for nothing else.
    fn takes_gil(&self, _function: &str, callee: &str) -> bool {
        callee.contains("pthread_cond_") && callee.contains("wait")
    }

    fn is_standard(&self, _function: &str, path: &str) -> bool {
        let is_installed = path.contains("/site-packages/") || path.contains("/dist-packages/");
        path.ends_with(".py") && path.contains("/lib/python3.") && !is_installed
    }

    /// Built-in functions, the collector and the wait for the GIL are the program's own business.
    fn is_plumbing(&self, function: &str, _leads_to_language: bool) -> bool {
        const STARTS: &str = "builtin_ gc_collect take_gil time_sleep list_sort sre_ _sre_";
        let is_built_in = starts_with_any(function, STARTS) || function.ends_with("_impl");
        // Every import goes through these.
        !is_built_in || function.starts_with("builtin_exec") || function.starts_with("builtin___")
    }
}

/// The other program's functions must stay, so only those that are surely CPython's are plumbing.
impl Language for LinkedIn {
    fn is_own(&self, _file_name: &str, function: &str) -> bool {
        function == INTERPRETER
    }

    fn takes_gil(&self, function: &str, callee: &str) -> bool {
        function.contains("_gil") && CPython.takes_gil(function, callee)
    }

    fn is_plumbing(&self, function: &str, _leads_to_language: bool) -> bool {
        const STARTS: &str = "_Py _gen_throw cfunction_ gen_close gen_iternext gen_send_ex gen_throw \
            method_vectorcall py_trampoline_ pymain_ pyrun_ run_eval_code_obj slot_tp_";
        // The interface's names are like `PyList_New`. A module's own start with `PyInit_`.
        let is_interface = function.starts_with("Py")
            && function.contains('_')
            && !function.starts_with("PyInit_")
            && !function.contains("::");
        is_interface
            || matches!(function, "run_mod" | "type_call")
            || starts_with_any(function, STARTS)
    }
}

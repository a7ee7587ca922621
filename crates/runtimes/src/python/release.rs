//! What CPython's file says of its version, and of the runtime's state.

use super::probe::lessons::Interpreters;
use super::version::PyVersion;
use crate::bytes::word;
use crate::exports::Exports;

pub const INTERPRETER: &str = "_PyEval_EvalFrameDefault";
/// From 3.13 on, the runtime's state starts with a description for debuggers.
const DESCRIPTION: &[u8] = b"xdebugpy";

#[derive(Clone)]
pub struct PyRelease {
    pub name: String,
    /// None unless it can be read.
    pub version: Option<PyVersion>,
    /// Whether the file does not tell which of 3.10 to 3.12 it is, so that the layout of a thread's state must.
    pub is_unstated: bool,
    /// With the file's own addresses.
    pub interpreters: Option<Interpreters>,
    /// Where an interpreter has the dictionary of `sys`.
    pub sys_dict: u64,
}

impl PyRelease {
    /// None unless the file has CPython.
    pub fn of(file: &Exports<'_>) -> Option<Self> {
        // A program that has CPython linked in may have no symbols, but from 3.10 on has this section.
        let section = file.section(".PyRuntime");
        (section.is_some() || file.find(INTERPRETER).is_some()).then_some(())?;
        let state = section
            .clone()
            .or_else(|| file.find("_PyRuntime"))
            .map(|it| it.start);
        let description = state.and_then(|it| file.bytes::<112>(it));
        let description = description.filter(|it| it.starts_with(DESCRIPTION));
        let described = |index| word(&description?, index);
        // `Py_Version` came with 3.11. Only 3.10 has both of the other two.
        let number = described(1).or_else(|| file.constant("Py_Version"));
        let is_3_10 = file.find("Py_NewRef").and(file.find("PyFrame_BlockSetup"));
        let number = number.or(is_3_10.map(|_| 0x030a << 16));
        let (major, minor) = number.map_or((0, 0), |it| (it >> 24 & 0xff, it >> 16 & 0xff));
        let is_free_threaded =
            described(2).map_or(file.find("_Py_DecRefShared").is_some(), |it| it != 0);
        let name = match (number, is_free_threaded) {
            (None, _) if section.is_some() => "CPython".into(),
            (None, _) => "CPython before 3.10".into(),
            (_, true) => format!("free-threaded CPython {major}.{minor}"),
            (_, false) => format!("CPython {major}.{minor}"),
        };
        let [head, next, threads, sys_dict] = match minor {
            10 => [32, 0, 8, 872].map(Some),
            11 => [40, 0, 16, 904].map(Some),
            12 => [40, 0, 72, 352].map(Some),
            13 => [5, 8, 9, 12].map(described),
            _ => [5, 8, 9, 13].map(described),
        };
        let interpreters = || {
            Some(Interpreters {
                head: state?.checked_add(head?)?,
                next: next?.try_into().ok()?,
                threads: threads?.try_into().ok()?,
            })
        };
        Some(Self {
            name,
            version: PyVersion::of(minor, is_free_threaded).filter(|_| major == 3),
            is_unstated: number.is_none() && section.is_some(),
            interpreters: interpreters(),
            sys_dict: sys_dict.unwrap_or(0),
        })
    }

    /// The same in a process that adds `bias` to the file's addresses.
    pub fn moved_by(mut self, bias: u64) -> Self {
        (self.interpreters.iter_mut()).for_each(|it| it.head = it.head.wrapping_add(bias));
        self
    }
}

//! What CODE frames say of addresses that are in no file.

use rustc_hash::FxHashMap;
use unspool_capture::{Code, JitNames, Role, RuntimeFunction};
use unspool_symtab::{Dots, demangle};

use crate::found::{Distinction, FoundFrame};
use crate::process::latest;
use crate::{FunctionKind, Numbered, Numbering, ProcessId, lossy};

/// Functions with a line each, by their numbers.
#[derive(Default)]
pub(crate) struct CodeLabels<'a> {
    all: Numbered<(RuntimeFunction<'a>, u32)>,
    made_up: FxHashMap<u64, u32>,
    /// By time.
    generated: FxHashMap<(ProcessId, u64), Vec<(i64, u32)>>,
    /// When any of a process's addresses got a meaning.
    changes: FxHashMap<ProcessId, Vec<i64>>,
}

impl<'a> CodeLabels<'a> {
    /// Takes the frames in order of time.
    pub fn add(&mut self, process: ProcessId, time: i64, code: &Code<'a>) {
        for (address, line) in code.places() {
            let number = self.all.number((code.function, line));
            if address >= JitNames::FIRST_ADDRESS {
                self.made_up.insert(address, number);
                continue;
            }
            let meanings = self.generated.entry((process, address)).or_default();
            meanings.push((time, number));
            let changes = self.changes.entry(process).or_default();
            changes.extend(Some(time).filter(|time| changes.last() != Some(time)));
        }
    }

    pub fn of_made_up(&self, address: u64) -> Option<u32> {
        self.made_up.get(&address).copied()
    }

    pub fn of_generated(&self, process: ProcessId, address: u64, time: i64) -> Option<u32> {
        latest(self.generated.get(&(process, address))?, time).copied()
    }

    pub fn epoch(&self, process: ProcessId, time: i64) -> usize {
        let changes = self.changes.get(&process);
        changes.map_or(0, |all| all.partition_point(|&it| it <= time))
    }

    /// Whether a JIT has named any of a process's code.
    pub fn has_any(&self, process: ProcessId) -> bool {
        self.changes.contains_key(&process)
    }

    pub fn get(&self, number: u64) -> (RuntimeFunction<'a>, u32) {
        self.all[number as usize]
    }
}

/// The frame for a line of a function, with its sort and what stands for its library.
pub(crate) fn frame(
    function: RuntimeFunction<'_>,
    line: u32,
) -> (FoundFrame, FunctionKind, String) {
    let kind = match function.role {
        Role::Language | Role::Enclosing => FunctionKind::Language,
        Role::Stub => FunctionKind::Stub,
        Role::Task => FunctionKind::Task,
        Role::Seam => FunctionKind::Seam,
        Role::Gap => FunctionKind::Gap,
        _ => FunctionKind::Jit,
    };
    let name = match kind {
        FunctionKind::Jit => demangle(function.name, Dots::AreScopes),
        _ => String::from_utf8_lossy(function.name),
    };
    let file = lossy(function.file);
    let identity = Distinction {
        defined: Some((file.clone(), function.first_line.into())),
        ..Distinction::default()
    };
    let found = FoundFrame {
        name: if name.is_empty() { "[unknown]" } else { &name }.into(),
        source: (!file.is_empty()).then(|| (file.clone(), line)),
        identity: (kind == FunctionKind::Language).then(|| identity.into()),
        is_part: false,
    };
    (found, kind, file)
}

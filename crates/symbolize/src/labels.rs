//! What CODE frames say of addresses that are in no file.

use rustc_hash::FxHashMap;
use unspool_capture::{Code, Function, JitNames, Role};
use unspool_symtab::{Dots, demangle};

use crate::found::{Found, Identity};
use crate::process::latest;
use crate::{Kind, Numbered, ProcessId, lossy};

/// Functions with a line each, by their numbers.
#[derive(Default)]
pub(crate) struct CodeLabels<'a> {
    all: Numbered<(Function<'a>, u32)>,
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
            let number = self.all.insert_full((code.function, line)).0 as u32;
            if address >= JitNames::FIRST_ADDRESS {
                self.made_up.insert(address, number);
                continue;
            }
            self.generated
                .entry((process, address))
                .or_default()
                .push((time, number));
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

    pub fn get(&self, number: u64) -> (Function<'a>, u32) {
        self.all[number as usize]
    }
}

/// The frame for a line of a function, with its sort and what stands for its library.
pub(crate) fn frame(function: Function<'_>, line: u32) -> (Found, Kind, String) {
    let (kind, name) = match function.role {
        Role::Language => (Kind::Language, lossy(function.name)),
        Role::Stub => (Kind::Stub, lossy(function.name)),
        Role::Gap => (Kind::Gap, lossy(function.name)),
        _ => (
            Kind::Jit,
            demangle(function.name, Dots::AreScopes).into_owned(),
        ),
    };
    let file = lossy(function.file);
    let identity = Identity {
        defined: Some((file.clone(), function.first_line.into())),
        ..Identity::default()
    };
    let found = Found {
        name: if name.is_empty() {
            "[unknown]".into()
        } else {
            name
        },
        source: (!file.is_empty()).then(|| (file.clone(), line)),
        identity: (kind == Kind::Language).then(|| identity.into()),
    };
    (found, kind, file)
}

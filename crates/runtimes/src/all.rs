//! The list of runtimes.

use std::fs::File;
use std::os::unix::fs::FileExt;

use unspool_bpf::hints::RuntimeSet;
use unspool_bpf::probe::Probe;
use unspool_unwind::Segment;

use crate::exports::{Exports, bias};
use crate::runtime::{BoxedInspector, Runtime, Session, Starter};

/// Every runtime.
pub const ALL: &[Runtime] = &[
    crate::python::CPYTHON,
    crate::hotspot::HOTSPOT,
    crate::v8::V8,
    crate::go::GO,
    crate::ruby::RUBY,
    crate::php::PHP,
    crate::dotnet::DOTNET,
];

/// Their parts of the BPF programs.
pub fn probes() -> Vec<Probe> {
    ALL.iter().map(|it| it.probe).collect()
}

/// Those with a [launcher](Runtime::launcher).
pub fn with_deferred_probes() -> RuntimeSet {
    let bit = |(it, index): (&Runtime, _)| RuntimeSet::from(it.launcher.is_some()) << index;
    ALL.iter().zip(0..).map(bit).sum()
}

/// Whether a file is named like a runtime's [library](Runtime::library).
pub fn is_library(path: &[u8]) -> bool {
    let mut names = ALL.iter().filter_map(|it| it.library);
    names.any(|it| is_named(path, it))
}

/// Whether a file is named like a runtime's [launcher](Runtime::launcher).
pub fn is_launcher(path: &[u8]) -> bool {
    let mut names = ALL.iter().filter_map(|it| it.launcher);
    names.any(|it| is_named(path, it))
}

/// Distributions add versions and variants to a name, as in `php-fpm8.2`.
fn is_named(path: &[u8], name: &str) -> bool {
    let file_name = path.rsplit(|&byte| byte == b'/').next();
    memchr::memmem::find(file_name.unwrap_or_default(), name.as_bytes()).is_some()
}

/// An ELF file that is a runtime's.
pub struct Recognised {
    /// The set of that runtime alone.
    pub runtime: RuntimeSet,
    /// See [`Runtime::language`].
    pub language: &'static str,
    /// See [`Runtime::has_tasks`].
    pub has_tasks: bool,
    segments: Vec<Segment>,
    starter: Starter,
}

impl Recognised {
    /// None if the file is of no runtime.
    pub fn of(file: &File) -> Option<Self> {
        let exports = Exports::of(file)?;
        ALL.iter().zip(0..).find_map(|(it, index)| {
            Some(Self {
                starter: (it.recognise)(&exports)?,
                runtime: 1 << index,
                language: it.language,
                has_tasks: it.has_tasks,
                segments: exports.segments.clone(),
            })
        })
    }

    /// Starts a session with a process that has the file's code at `offset` mapped at `start`.
    pub fn start(&self, start: u64, offset: u64) -> Option<Box<dyn Session>> {
        bias(&self.segments, start, offset).map(&self.starter)
    }
}

/// Starts an inspector on the memory of a process that has `file` mapped as for [`Recognised::start`].
pub fn inspect<'a>(
    file: &'a File,
    (start, offset): (u64, u64),
    memory: &'a dyn FileExt,
) -> Option<BoxedInspector<'a>> {
    let file = Exports::of(file)?;
    let bias = bias(&file.segments, start, offset)?;
    ALL.iter().find_map(|it| it.inspect?(&file, bias, memory))
}

//! The list of runtimes.

use std::fs::File;

use unspool_bpf::hints::RuntimeSet;
use unspool_bpf::probe::Probe;

use crate::exports::{Exports, Segments};
use crate::runtime::{Runtime, Starter};
use crate::session::Session;

/// Every runtime.
pub const ALL: &[Runtime] = &[crate::python::CPYTHON, crate::hotspot::HOTSPOT];

/// Their parts of the BPF programs.
pub fn probes() -> Vec<Probe> {
    ALL.iter().map(|it| it.probe).collect()
}

/// Those whose frames an inspector finds without the probe too, though fewer.
pub fn with_inspectors() -> RuntimeSet {
    let bit = |(it, index): (&Runtime, _)| RuntimeSet::from(it.inspect.is_some()) << index;
    ALL.iter().zip(0..).map(bit).sum()
}

/// An ELF file that is a runtime's.
pub struct Recognised {
    /// The set of that runtime alone.
    pub runtime: RuntimeSet,
    segments: Segments,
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
                segments: exports.segments(),
            })
        })
    }

    /// Starts a session with a process that has the file's code at `offset` mapped at `start`.
    pub fn start(&self, start: u64, offset: u64) -> Option<Box<dyn Session>> {
        self.segments.bias(start, offset).map(&self.starter)
    }
}

//! What a copy is to hold, and what it does.

use std::collections::BTreeSet;

use super::scrub::Scrubber;

/// What is to be kept after all.
#[derive(Default)]
pub struct Wishes {
    /// Only these processes, as a [`Filter`](crate::Filter) takes them. Without any, a capture must be of one program.
    pub processes: Vec<String>,
    /// Whole command lines.
    pub arguments: bool,
    /// The program's logs, and the messages of its marks.
    pub messages: bool,
    /// Where the kernel's code is.
    pub kernel_addresses: bool,
    /// What is to go from paths and names, unless they are to stay as they are.
    pub scrubber: Option<Scrubber>,
}

/// What a shared capture holds.
#[derive(Default)]
pub struct Contents {
    /// Samples, waits, allocations and calls.
    pub stacks: u64,
    /// Those of other processes, which it lacks.
    pub left_out: u64,
    /// The names or command lines of its processes.
    pub processes: BTreeSet<String>,
    /// The names of its threads.
    pub threads: BTreeSet<String>,
    /// The names of its marks.
    pub marks: BTreeSet<String>,
    /// The paths of programs and libraries.
    pub libraries: BTreeSet<String>,
    /// The paths of source files.
    pub sources: BTreeSet<String>,
    /// How many functions it names.
    pub functions: usize,
    /// What the user should know about names that are missing.
    pub warnings: Vec<String>,
}

//! Where events come from. Each folder is one source, but for `preload` and `probes`, which two of them share.

mod allocations;
mod calls;
mod clock;
mod counter;
mod cpu_load;
mod heap;
mod marks;
mod preload;
mod probes;
mod scheduler;
mod source;
mod spans;
mod tasks;
mod usage;
mod waits;

pub(crate) use source::{Inputs, Source, Transition};

/// Each says for itself whether a recording has it. The first to claim a sample of the rings gets it,
/// so those that only look at samples come first.
pub(crate) const ALL: &[source::Open] = &[
    heap::open,
    spans::open,
    marks::open,
    waits::open,
    tasks::open,
    clock::open,
    counter::open,
    allocations::open,
    calls::open,
    cpu_load::open,
    usage::open,
    scheduler::open,
];

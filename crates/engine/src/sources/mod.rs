//! Where events come from. Each folder but `preload`, which two of them share, is one source.

mod allocations;
mod calls;
mod clock;
mod counter;
mod cpu_load;
mod marks;
mod preload;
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

//! Where events come from. Each folder but `preload`, which two of them share, is one source.

mod allocations;
mod calls;
mod clock;
mod counter;
mod cpu_load;
mod preload;
mod source;
mod tasks;
mod waits;

pub(crate) use source::{Inputs, Source, Transition};

/// Each says for itself whether a recording has it. The first to claim a sample of the rings gets it.
pub(crate) const ALL: &[source::Open] = &[
    waits::open,
    tasks::open,
    clock::open,
    counter::open,
    allocations::open,
    calls::open,
    cpu_load::open,
];

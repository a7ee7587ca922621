//! What becomes of events: frames of the capture, the code to be named, and the totals.

mod accounts;
mod all;
mod buffer;
mod frames;
mod held;
mod names;
mod sampled;
mod spans;
mod tasks;

pub(crate) use all::Sinks;
pub(crate) use buffer::Buffer;
pub use names::KernelSymbols;
pub(crate) use names::{Hits, KernelHits, ProcessSymbols, Spool};
pub(crate) use sampled::Sampled;
pub(crate) use spans::SpanSink;
pub(crate) use tasks::{EveryTask, SampledTasks, TaskSink};

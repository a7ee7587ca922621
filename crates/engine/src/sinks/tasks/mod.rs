//! The two ways in which a capture tells of processes and threads.

mod every;
mod sampled;
mod sink;

pub(crate) use every::EveryTask;
pub(crate) use sampled::SampledTasks;
pub(crate) use sink::TaskSink;

//! Bundling the names of the code that was hit, so that a capture stands alone.

mod functions;
mod generated;
mod namer;

pub(crate) use generated::{name_ended_jits, name_running_jits};
pub(crate) use namer::Namer;

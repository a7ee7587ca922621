//! The kernel's rings. They bring the records of tasks, by which all sources keep time, and the
//! samples of those sources that are perf events.

mod events;
mod loss;
mod pace;
mod reader;

pub use events::EventSet;
pub(crate) use pace::Pace;
pub(crate) use reader::Rings;

//! Tasks: what a runtime runs on its threads by itself, such as goroutines and the tasks of asyncio.
//!
//! The kernel knows nothing of their waits. So an inspector looks at all of a process's tasks now and
//! then, and says what has changed. What it sees in one pass stands for the time until the next.

mod news;
mod table;
mod tracker;

pub(crate) use news::{MAX_DISTINCT, MAX_WAITING, News, TaskFrame};
pub use news::{Pass, QUESTION};
pub use table::{TaskTable, TaskWait};
pub(crate) use tracker::{TaskInspector, TaskReader, Tracker};

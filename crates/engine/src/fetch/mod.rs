//! Getting what an event needs from `/proc` and from files, through the host.

mod fetcher;
mod files;
mod procfs;
mod runtimes;
mod tasks;

pub(crate) use fetcher::Fetcher;
pub(crate) use runtimes::Jits;
pub(crate) use runtimes::{ask_inspector, read_dump};

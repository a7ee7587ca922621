//! The process table: what each process has mapped and is called, as of the present event.

mod change;
mod mappings;
mod memory;
mod mounts;
mod process;
mod procfs;
mod runtimes;
mod spans;
mod table;
mod upcoming;

pub(crate) use change::{Details, ProcessChange};
pub(crate) use mappings::{Mapping, MappingKind};
pub(crate) use memory::{Content, Memory, Placement, Since};
pub(crate) use mounts::{LastMounts, MountView};
pub(crate) use process::{Identity, Life, Process};
pub(crate) use procfs::{Question, Snapshot};
pub(crate) use runtimes::{Instance, Jit, MAX_INSTANCES, OpenDump};
pub(crate) use table::ProcessTable;

//! The privileged side of a recording: it starts an unwinder, watches it, and opens files for it.
//!
//! The unwinder reads what profiled programs control, so nothing that it says is believed. Of an
//! ELF file this crate reads only what kind it is, and of a capture none.
//!
//! Internal to Unspool: its interface may change in any release.

mod budget;
mod cgroups;
mod files;
mod handover;
mod hotplug;
mod inspectors;
mod launch;
mod look;
pub mod maps;
mod plan;
mod probes;
mod proc;
mod program;
pub mod protocol;
mod roots;
mod runtime_files;
mod scope;
mod server;
mod supervisor;
mod vdso32;

pub use handover::Handover;
pub use inspectors::{CENSUS, INSPECT};
pub use launch::{Launch, LaunchError, OTHER_RELEASE, RELEASE, launch};
pub use plan::{Plan, Rights};
pub use probes::Prober;
pub use proc::container_owner;
pub use program::UnwinderProgram;
pub use scope::{Requester, Scope};
pub use server::{CHANNELS, FileServer};
pub use supervisor::{HANG_TIMEOUT, Outcome, Stopper, Supervisor};

/// How far the unwinder and its broker raise their priority, where they may. Rings do not wait for
/// a reader that shares its CPU with hundreds of busy processes.
pub const PRIORITY_STEPS: i32 = 10;

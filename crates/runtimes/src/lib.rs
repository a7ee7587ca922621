//! What is particular to each language's runtime, behind one interface.
//!
//! A [`Runtime`] has a probe, which runs in the kernel at each sample and notes its frames. It
//! recognises its file, and then has a [`Session`] with each process that runs it. A session gives
//! frames to the [`Interleaver`], which puts them among the native ones. It does no I/O: it returns a
//! [`Query`], and the sample is tried again. [`jit`] serves any runtime that writes perf's files.
//!
//! All input is controlled by the profiled program.
//!
//! Internal to Unspool: its interface may change in any release.

mod all;
mod bytes;
mod c_library;
mod catalog;
pub mod chunks;
mod dotnet;
mod exports;
mod go;
pub mod hotspot;
mod interleaver;
pub mod jit;
mod memory;
pub mod php;
mod polling;
pub mod python;
mod recent;
pub mod ruby;
mod runtime;
#[cfg(test)]
mod seeded;
pub mod tasks;
pub mod v8;
mod vm;

pub use all::{ALL, Recognised, inspect, is_launcher, is_library, probes, with_deferred_probes};
pub use c_library::specifics_of;
pub use catalog::Catalog;
pub use exports::Exports;
pub use interleaver::Interleaver;
pub use runtime::{
    Cause, Inspector, MAX_ANSWER, MAX_QUESTION, Notes, Query, Rest, Runtime, Session, Walked,
};

//! Names the addresses in a capture, on the machine that made it or on another.
//!
//! [`Index`] learns from a capture which process had what mapped, and when. [`Sites`] turns each
//! sample's addresses into places in files, so that each place is looked up once however many
//! processes and samples share it. [`Names::resolve`] then finds the files and names the places.
//!
//! A name comes from the first of: a file or debug file that matches the mapping, the names by
//! file that Unspool bundles, a JIT's map, Sysprof's `__symbols__`. With none of them it is
//! `file+0xoffset`. A file that does not match gives a warning and no name.
//!
//! Every file comes through [`Files`], so all the parsing can be done by a process that cannot open one.
//!
//! Internal to Unspool: its interface may change in any release.

mod address_space;
mod bundled;
mod bytes;
mod clock;
mod debuginfod;
mod dwarf;
mod elf_file;
mod file_names;
mod files;
mod finder;
mod found;
mod index;
mod jit;
mod kernel;
mod kind;
mod labels;
mod listing;
mod mounts;
mod names;
mod namesakes;
mod options;
mod own_files;
mod process;
mod resolver;
mod root;
mod sites;
mod sources;

use bytes::{as_path, base_name, hex, lossy};
pub use debuginfod::{Debuginfod, Download, proxy_for};
pub use files::{Artifact, Files, Order, Wish};
pub use finder::NoLines;
pub use index::{Index, Module};
pub use jit::bundle_jit_maps;
pub use kind::Kind;
pub use listing::{Instruction, Scope, list};
pub use mounts::{Mount, parse_mountinfo};
pub use names::{Frame, Function, Names};
pub use namesakes::tell_places_apart;
pub use options::{Detail, Options};
pub use own_files::OwnFiles;
pub use process::{COMM_LEN, Process, ProcessId};
pub use sites::{Address, Site, Sites, addresses};
pub use sources::{Sources, Text};

/// A set that numbers its members in the order in which they came.
pub type Numbered<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

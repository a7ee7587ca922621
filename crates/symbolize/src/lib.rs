//! Names the addresses in a capture, on the machine that made it or on another.
//!
//! [`CaptureIndex`] learns from a capture which process had what mapped, and when. [`Sites`] turns each
//! sample's addresses into places in files, so that each place is looked up once however many
//! processes and samples share it. [`Names::resolve`] then finds the files and names the places.
//!
//! A name comes from the first of: a file or debug file that matches the mapping, the names by
//! file that Unspool bundles, a JIT's map, Sysprof's `__symbols__`. With none of them it is
//! `file+0xoffset`. A file that does not match gives a warning and no name.
//!
//! Every file comes through [`FileSource`], so all the parsing can be done by a process that cannot open one.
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
mod known_lines;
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

use std::ops::Range;

use bytes::{as_path, base_name, hex, lossy};
pub use debuginfod::{Debuginfod, Download, proxy_for};
pub use files::{Artifact, FileSource, Order, Wish};
pub use finder::NoLines;
pub use index::{CaptureIndex, Module};
pub use jit::bundle_jit_maps;
pub use kind::FunctionKind;
pub use known_lines::KnownLines;
pub use listing::{InlineScope, Instruction, list};
pub use mounts::{Mount, parse_mountinfo};
pub use names::{Function, Names, SourceFrame};
pub use namesakes::tell_places_apart;
pub use options::{Detail, NameOptions};
pub use own_files::OwnFiles;
pub use process::{COMM_LEN, ProcessId};
pub use sites::{Address, Site, Sites, addresses};
pub use sources::{Sources, Text};

/// A set that numbers its members in the order in which they came.
pub type Numbered<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

/// For a [`Numbered`].
pub trait Numbering<T> {
    /// The number of a member, which is added if it is new.
    fn number(&mut self, member: T) -> u32;
}

impl<T: std::hash::Hash + Eq> Numbering<T> for Numbered<T> {
    fn number(&mut self, member: T) -> u32 {
        self.insert_full(member).0 as u32
    }
}

/// The last of those at the start of a sorted list that pass a test.
fn last_of<T>(sorted: &[T], passes: impl FnMut(&T) -> bool) -> Option<&T> {
    sorted[..sorted.partition_point(passes)].last()
}

/// From the last of some sorted points that is not above `value` to the next, within `all`.
fn gap<T: Copy + Ord>(points: &[T], value: T, all: Range<T>) -> Range<T> {
    let (below, above) = points.split_at(points.partition_point(|&it| it <= value));
    *below.last().unwrap_or(&all.start)..*above.first().unwrap_or(&all.end)
}

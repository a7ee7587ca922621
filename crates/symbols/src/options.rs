//! What a caller asks of the search for names.

use std::path::PathBuf;

use crate::Debuginfod;

/// How much to find out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Only the names that the capture carries. No file is opened.
    Bundled,
    /// Functions, from symbol tables.
    Functions,
    /// Inlined functions, files and lines too, from DWARF.
    #[default]
    Lines,
}

/// Where to look for names.
#[derive(Default)]
pub struct Options {
    /// How much to find out.
    pub detail: Detail,
    /// More folders with programs or debug files.
    pub debug_dirs: Vec<PathBuf>,
    /// Servers to ask for what is not on this machine.
    pub debuginfod: Option<Debuginfod>,
}

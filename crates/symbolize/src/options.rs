//! What a caller asks of the search for names.

use std::path::PathBuf;
use std::sync::Arc;

use crate::{FileSource, OwnFiles};

/// How much to find out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// The names that the capture carries, and debug files for the functions that it has none for.
    Quick,
    /// Functions, from symbol tables.
    Functions,
    /// As `Quick`, but with the inlined functions and lines of a file that has its own DWARF.
    /// A distribution's debug files are compressed, and take a tenth of a second each.
    OwnLines,
    /// Inlined functions, files and lines too, from DWARF.
    #[default]
    Lines,
}

/// Where to look for names.
#[derive(Clone)]
pub struct NameOptions {
    /// How much to find out.
    pub detail: Detail,
    /// More folders with programs or debug files.
    pub debug_dirs: Vec<PathBuf>,
    /// What opens and downloads them.
    pub files: Arc<dyn FileSource + Send>,
}

impl NameOptions {
    /// Only the names that a capture carries, for one of many in a row. Reading debug files each time would cost more than all else.
    pub fn without_files() -> Self {
        Self {
            detail: Detail::Quick,
            debug_dirs: Vec::new(),
            files: Arc::new(crate::files::NoFiles),
        }
    }
}

impl Default for NameOptions {
    fn default() -> Self {
        Self {
            detail: Detail::default(),
            debug_dirs: Vec::new(),
            files: Arc::new(OwnFiles::default()),
        }
    }
}

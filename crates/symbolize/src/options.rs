//! What a caller asks of the search for names.

use std::path::PathBuf;
use std::sync::Arc;

use crate::{FileSource, KnownLines, OwnFiles};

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
    /// For one of many captures in a row. A file without lines is then not sought again, nor is its debug file.
    pub known_lines: Option<Arc<KnownLines>>,
}

impl NameOptions {
    /// Only the names that a capture carries, for one of many in a row. Reading debug files each time would cost more than all else.
    pub fn without_files() -> Self {
        Self {
            detail: Detail::Quick,
            files: Arc::new(crate::files::NoFiles),
            ..Self::default()
        }
    }
}

impl Default for NameOptions {
    fn default() -> Self {
        Self {
            detail: Detail::default(),
            debug_dirs: Vec::new(),
            files: Arc::new(OwnFiles::default()),
            known_lines: None,
        }
    }
}
